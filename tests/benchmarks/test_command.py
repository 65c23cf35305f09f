"""`python -m benchmarks`: what it writes, and where."""

from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks import chart
from benchmarks.contenders import CONTENDERS
from benchmarks.report import Report, at_most, read_region
from benchmarks.trial import WrongResultError


@pytest.fixture
def page(tmp_path, monkeypatch):
    """A copy of the manual's page, which the command writes to in its place."""
    copy = tmp_path / "performance.md"
    copy.write_text(command.DOCS_PAGE.read_text(encoding="utf-8"), encoding="utf-8")
    monkeypatch.setattr(command, "DOCS_PAGE", copy)
    monkeypatch.setenv("PLANLOOM_DATA", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)
    return copy


def regions(page):
    return {name: read_region(page.read_text(encoding="utf-8"), name) for name in command.REGIONS}


def measure(monkeypatch, section, ratio):
    report = Report([rf"A ratio of {ratio}, \1"], [at_most("Ratio", ratio, 2)])
    monkeypatch.setitem(command.SECTIONS, section, lambda options: report)
    assert command.main(["--only", section, "--write-docs"]) == 0


def test_a_section_rewrites_only_its_own_region_and_targets(page, monkeypatch):
    measure(monkeypatch, "scaling", 1.5)
    measure(monkeypatch, "overhead", 1.0)
    before = regions(page)
    measure(monkeypatch, "overhead", 2.5)
    after = regions(page)
    assert {name for name in before if before[name] != after[name]} == {"overhead", "targets"}
    assert r"A ratio of 2.5, \1" in after["overhead"]
    assert [row for row in after["targets"].splitlines() if "| Ratio |" in row] == [
        "| `overhead` | Ratio | at most 2.00× | 2.500× | **missed** |",
        "| `scaling` | Ratio | at most 2.00× | 1.500× | met |",
    ]


def test_a_smoke_test_judges_nothing_and_leaves_the_manual_alone(page, tmp_path):
    before = page.read_bytes()
    assert command.main(["--quick", "--only", "concurrency", "--only", "scaling", "--out", "out"]) == 0
    written = regions(tmp_path / "out" / "results.md")
    assert "| 20 of 20 | reported |" in written["targets"]
    assert "| chain | 200 |" in written["scaling"]
    assert page.read_bytes() == before
    with pytest.raises(SystemExit):
        command.main(["--quick", "--write-docs"])


def test_absent_data_skips_with_a_reason_and_keeps_the_manuals_figures(page, capsys):
    before = page.read_bytes()
    assert command.main(["--only", "gold", "--only", "workflows", "--write-docs"]) == 0
    assert capsys.readouterr().out.count("set PLANLOOM_DATA") >= 2
    assert page.read_bytes() == before


def test_a_wrong_result_fails_the_command_but_not_the_other_sections(page, monkeypatch, capsys):
    def wrong(options):
        raise WrongResultError("a task ran twice")

    monkeypatch.setitem(command.SECTIONS, "overhead", wrong)
    monkeypatch.setitem(command.SECTIONS, "scaling", lambda options: Report(["Still measured."]))
    assert command.main(["--only", "overhead", "--only", "scaling", "--write-docs"]) == 1
    assert "a task ran twice" in capsys.readouterr().err
    assert "Still measured." in regions(page)["scaling"]


def test_a_page_without_its_markers_is_refused_before_anything_runs(page, capsys):
    page.write_text("# Performance\n")
    assert command.main(["--write-docs"]) == 2
    assert "<!-- benchmark:targets -->" in capsys.readouterr().err
    assert page.read_text() == "# Performance\n"


def test_the_chart_names_each_contender_and_value(tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is absent; install the peers dependency group")
    path = tmp_path / "images" / "chart.svg"
    chart.draw(path, "Title", CONTENDERS[:3], {"Tokens": [1234, 500, 9000]})
    assert ElementTree.parse(path).getroot().tag.endswith("svg")
    assert all(label in path.read_text(encoding="utf-8") for label in ("create_agent", "1,234", "9,000"))
