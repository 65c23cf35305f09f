import json

import pytest

from planloom import InputError
from planloom.planners.templates import TemplatePlanner, load_templates
from tests.support.harness import echo

YAML = """\
name: say
patterns:
  - say {word}
slots:
  word: {choices: [no, 010, 天]}
tasks:
  - id: t1
    tool: echo
    args: {value: "${inputs.word}"}
"""
ONE = {
    "name": "say",
    "patterns": ["say {word}"],
    "slots": {"word": ["no", "010", "天"]},
    "tasks": [{"id": "t1", "tool": "echo", "args": {"value": "${inputs.word}"}}],
}
RESPELT = {"Intent": "say", "Pattern": "say {word}", "SLOTS": ONE["slots"], "steps": ONE["tasks"]}
NAMELESS = {key: value for key, value in ONE.items() if key != "name"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML.encode()),
        ("a.yml", YAML.replace("\n", "\r\n").encode("utf-16")),
        ("a.json", json.dumps([ONE]).encode("utf-8-sig")),
        ("a.json", json.dumps({"version": 1, "Templates": [RESPELT]}).encode()),
        ("a.json", json.dumps({"templates": {"say": NAMELESS}}).encode()),
        ("say.json", json.dumps(NAMELESS).encode()),
        ("a.py", f"templates = [{ONE!r}]".encode()),
    ],
)
def test_every_form_gives_the_same_template(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [template.name for template in load_templates(tmp_path / name)] == ["say"]
    planner = TemplatePlanner(tmp_path / name)
    for word in ("no", "010", "天"):
        made = planner.create_plan(f"say {word}", [echo], {})
        assert (made.inputs, made.tasks) == ({"word": word}, ONE["tasks"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patterns:", "paterns:", "2:1: template 'say': unknown key 'paterns'; did you mean 'patterns'?"),
        ("{choices:", "{choises:", "5:10: template 'say': slot 'word': unknown key 'choises'; did you mean"),
        ("{choices: [no, 010, 天]}", "numbr", "5:3: template 'say': slot 'word': unknown type 'numbr'"),
        ("{choices: [no, 010, 天]}", "{type: number, default: few}", "its default 'few' is not a number"),
        ("{choices: [no, 010, 天]}", "{regex: '('}", "'regex' is not a regular expression"),
        ("{choices: [no, 010, 天]}", "{choices: []}", "'choices' must list"),
        (
            "say {word}",
            "say {wrod}",
            "3:5: template 'say': nothing uses the slot {wrod}; did you mean 'word'?",
        ),
        ("say {word}", "say [{word}", "3:5: template 'say': the pattern 'say [{word}': '[' is never closed"),
        ("say {word}", "say {word} | tell {word}", "'|' is out of place"),
        ("say {word}", "say ${inputs.word}", "a pattern's slot is written {name}"),
        ("say {word}", "say: it", "'patterns' takes text"),
        (
            "inputs.word",
            "inputs.ward",
            "9:5: template 'say': task 't1': ${inputs.ward} needs the input 'ward'",
        ),
        ("tool:", "tol:", "8:5: template 'say': task 't1': unknown key 'tol'"),
        ("name: say", "name: say\nanswer: {en: '${t2}'}", "2:1: template 'say': the answer: ${t2} refers to"),
        ("name: say", "name: say\nanswer: {fr: Oui}", "unknown key 'fr'"),
        ("name: say", "name: say\nexamples: [shout no]", "'shout no' matches none of its patterns"),
        ("name: say", "name: say\nversion: 2", "'version' is 2; this release reads 1"),
    ],
)
def test_a_fault_is_given_with_its_place(tmp_path, old, new, message):
    (tmp_path / "a.yaml").write_text(YAML.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=r"a\.yaml:\d+:\d+: ") as caught:
        load_templates(tmp_path / "a.yaml")
    assert message in str(caught.value)


def test_text_cannot_be_spliced_into_sql():
    task = {"tool": "query_table", "args": {"sql": "FROM 'a.csv' WHERE name = '${inputs.name}'"}}
    with pytest.raises(InputError, match="would become part of the sql; pass it as a parameter"):
        TemplatePlanner({"name": "find", "patterns": "find {name}", "tasks": [task]})


def test_a_folder_gives_its_data_files_and_runs_no_python(tmp_path):
    (tmp_path / "b.yaml").write_text(YAML, encoding="utf-8")
    (tmp_path / "a.json").write_text(json.dumps(ONE | {"name": "first"}))
    (tmp_path / "._a.json").write_bytes(b"\0\5")
    (tmp_path / "tools.py").write_text("raise SystemExit")
    assert [template.name for template in load_templates(tmp_path)] == ["first", "say"]
    (tmp_path / "c.json").write_text(json.dumps(ONE))
    with pytest.raises(
        InputError, match=r"Two templates are named 'say' \(.*b\.yaml:1:1 and .*c\.json:1:1\)"
    ):
        load_templates(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.py", "tools = []", "no list named 'templates'"),
        ("a.py", "1 / 0", "raised ZeroDivisionError"),
        ("a.yaml", "templates: []", "lists no templates"),
        ("a.yaml", "just words", "a template is an object"),
        ("a.yaml", None, "no such file or folder"),
        ("", None, "holds no .yaml or .json file"),
    ],
)
def test_a_file_with_no_templates_says_so(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_templates(tmp_path / name)
