"""Every Python block in the README and the manual runs, and every link between pages leads somewhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import planloom

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
# A comment above a block says "not run: why", "file: name" or "exit code: number".
BLOCK = re.compile(
    r"(?:<!-- ([a-z ]+): ([^\n]+) -->\n+)?```(python|sh)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)
ENV = os.environ | {
    "PYTHONPATH": str(ROOT),
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def snippets(page):
    return [code for mark, _, language, code in blocks(page) if language == "python" and not mark]


def links(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", text)
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def shell(commands, folder):
    return subprocess.run(
        ["bash", "-ec", f"{commands}\ntrue"], cwd=folder, env=ENV, capture_output=True, text=True, input=""
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_python_blocks_parse_even_if_they_are_not_run(page):
    for _, _, language, code in blocks(page):
        if language == "python":
            compile(code, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=name_of)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_tutorial_works_as_typed(tmp_path):
    for mark, value, _, code in blocks(DOCS / "tutorial.md"):
        if mark == "file":
            (tmp_path / value).write_text(code, encoding="utf-8")
        elif mark != "not run":
            done = shell(code, tmp_path)
            assert done.returncode == int(value or 0), code + done.stderr
            printed = [" ".join(line.split()) for line in done.stdout.splitlines()]
            for promised in re.findall(r"^# (.+)$", code, re.MULTILINE):
                assert promised in printed


@pytest.mark.slow
def test_the_readmes_first_command_runs_the_program_that_it_shows(tmp_path):
    (*_, program), (*_, commands), *_ = blocks(ROOT / "README.md")
    assert planloom.load_plan(ROOT / "examples" / "late_parcel.yaml").program == program
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    done = shell(commands.splitlines()[0].removeprefix("uv run "), tmp_path)
    assert done.stdout == "It was late, so I refunded $6.50 for shipping.\n", done.stderr


@pytest.mark.slow
def test_a_scheduled_job_that_is_retried_takes_one_turn(tmp_path):
    [(*_, job)] = blocks(DOCS / "how-to" / "run-on-a-schedule.md")
    job = job.replace("$(date +%F)", "today")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    first, again = (shell(f"{job}planloom show refunds-today --json", tmp_path) for _ in range(2))
    assert first.stdout.startswith("It was late"), first.stderr
    assert again.stdout == first.stdout


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for linked, anchor in links(page):
        assert linked.exists(), linked
        if anchor and linked.suffix == ".md":
            headings = re.findall(r"^#+ (.+)$", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }


def test_the_index_lists_every_page():
    listed = {linked for linked, _ in links(DOCS / "README.md")} | {DOCS / "README.md"}
    assert set(DOCS.rglob("*.md")) - listed == set()


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (DOCS / "reference" / "api.md").read_text(encoding="utf-8")
    for name in planloom.__all__:
        assert getattr(planloom, name).__doc__
        assert f"`{name}" in reference
