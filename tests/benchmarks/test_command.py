"""`python -m benchmarks`: what it writes, and where."""

from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks import chart
from benchmarks.contenders import CONTENDERS
from benchmarks.report import Report, at_most, compared, read_region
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
    report = Report([rf"A ratio of {ratio}, \1"], headlines=[at_most("Ratio", ratio, 2)])
    monkeypatch.setitem(command.SECTIONS, section, lambda options: report)
    assert command.main(["--only", section, "--write-docs"]) == 0


def test_a_section_rewrites_only_its_own_region_and_targets(page, monkeypatch):
    measure(monkeypatch, "scaling", 1.5)
    measure(monkeypatch, "overhead", 1.0)
    before = regions(page)
    measure(monkeypatch, "overhead", 2.5)
    after = regions(page)
    assert {name for name in before if before[name] != after[name]} == {"overhead", "results"}
    assert r"A ratio of 2.5, \1" in after["overhead"]
    assert [row for row in after["results"].splitlines() if "| Ratio |" in row] == [
        "| [Cost per task](#cost-per-task) | Ratio | 2.500× | at most 2.00× | **missed** |",
        "| [Large plans](#large-plans) | Ratio | 1.500× | at most 2.00× | met |",
    ]


def test_a_miss_and_a_loss_open_the_page_and_each_figure_stands_once(page, monkeypatch):
    minor = [at_most("Small hit", 1.234, 2), at_most("Small miss", 3.456, 2)]
    monkeypatch.setitem(command.SECTIONS, "growth", lambda _: Report([], minor, [compared("Rival", 5.678)]))
    assert command.main(["--only", "growth", "--write-docs"]) == 0
    written = regions(page)
    assert "| 3.456× | at most 2.00× | **missed** |" in written["results"]
    assert "| 5.678× |  | **loss** |" in written["results"]
    assert "| 1.234× | at most 2.00× | met |" in written["growth"]
    assert [page.read_text(encoding="utf-8").count(f) for f in ("1.234", "3.456", "5.678")] == [1, 1, 1]


def test_the_manual_has_the_heading_that_each_result_links_to():
    text = command.DOCS_PAGE.read_text(encoding="utf-8")
    assert [title for title in command.TITLES.values() if f"\n## {title}\n" not in text] == []


def test_a_smoke_test_judges_nothing_and_leaves_the_manual_alone(page, tmp_path):
    before = page.read_bytes()
    assert command.main(["--quick", "--only", "concurrency", "--only", "scaling", "--out", "out"]) == 0
    written = regions(tmp_path / "out" / "results.md")
    assert "| 20 of 20 | all | reported |" in written["concurrency"]
    assert "| chain | 200 |" in written["scaling"]
    assert page.read_bytes() == before
    with pytest.raises(SystemExit):
        command.main(["--quick", "--write-docs"])


def test_absent_data_skips_with_a_reason_and_keeps_the_manuals_figures(page, capsys):
    before = page.read_bytes()
    assert command.main(["--only", "real-jobs", "--only", "gold", "--only", "workflows", "--write-docs"]) == 0
    assert capsys.readouterr().out.count("set PLANLOOM_DATA") >= 3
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
    assert "<!-- benchmark:results -->" in capsys.readouterr().err
    assert page.read_text() == "# Performance\n"


def test_the_chart_names_each_contender_and_value(tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is absent; install the peers dependency group")
    path = tmp_path / "images" / "chart.svg"
    chart.draw(path, "Title", CONTENDERS[:3], {"Tokens": [1234, 500, 9000]})
    assert ElementTree.parse(path).getroot().tag.endswith("svg")
    assert all(label in path.read_text(encoding="utf-8") for label in ("create_agent", "1,234", "9,000"))
