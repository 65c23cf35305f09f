"""YAML and JSON files as people save them. All data here is made up."""

import json
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from planloom.errors import InputError
from planloom.files.document import read_document

DATA = {"标题": "Café 😀", "tasks": [{"id": "t1", "args": {"a": 1, "b": "${t0}"}}], "note": "one\ntwo\n"}
YAML = """\
标题: Café 😀
tasks:
  - id: t1
    args: {a: 1, b: "${t0}"}
note: |
  one
  two
"""
JSON = json.dumps(DATA, indent=2, ensure_ascii=False)
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="plan.yaml", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(name, **options)

    return read


@pytest.fixture(params=["libyaml", "pure Python"])
def either_parser(request, monkeypatch):
    if request.param == "pure Python":
        monkeypatch.setattr(yaml, "__with_libyaml__", False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_encodings_and_line_ends_change_nothing(read, encoding, mark):
    for text, name, place in [(YAML, "plan.yaml", "4:18"), (JSON, "plan.json", "8:9")]:
        for line_end in ("\n", "\r\n", "\r"):
            document = read((mark + text.replace("\n", line_end)).encode(encoding), name)
            assert document.data == DATA
            assert document.place(("tasks", 0, "args", "b")) == f"{name}:{place}"


@pytest.mark.parametrize("name", ["plan", "plan.txt", "PLAN.YML", "plan.json.txt"])
@pytest.mark.parametrize("text", [YAML, JSON, f"// A comment\n{JSON}", f"---\n{YAML}---\n"])
def test_the_content_decides_when_the_name_does_not(read, name, text):
    assert read(text, name).data == DATA


def test_json_may_have_comments_and_trailing_commas(read):
    document = read('/* a\n"b */ {"url": "x://y/*,]", // it\'s "odd\n\t"n": [1.10, 1e3, /**/ ],\n}', "A.JSON")
    assert document.data == {"url": "x://y/*,]", "n": [1.1, 1000.0]}
    assert document.place(("n", 1)) == "A.JSON:3:14"


def test_scalars_that_only_look_typed_stay_text(read):
    words = "no on Yes y 010 1_000 12:30 0x1F 0o7 .nan .inf 2026-03-01 +49301 1.10 19.90 1e3 12e345 1.0e+999"
    texts = [*words.split(), "-0", ".5", "1.", "١٢", "0.12345678901234567890123", "9" * 5000, "=", "None"]
    assert read("".join(f"- {text}\n" for text in texts)).data == texts


def test_plain_spellings_are_typed(read):
    text = "[0, -7, 2.0, 19.9, 1e-6, 1.5e3, True, false, Null, ~, '1', !!str 1, !!float 1.10, !!int '3']"
    expected = [0, -7, 2.0, 19.9, 1e-6, 1500.0, True, False, None, None, "1", "1", 1.1, 3]
    assert repr(read(text).data) == repr(expected)


def test_keys_are_text(read):
    assert read("1: a\n1.0: b\ntrue: c\nnull:\n").data == {"1": "a", "1.0": "b", "true": "c", "null": None}


def test_typography_inside_text_is_kept(read, either_parser):
    texts = ["It’s “fine”", "“Dune” is long", "10\u00a0kg", "你好，世界：早", "Total ${t1}"]
    assert read("".join(f"- {text}\n" for text in texts)).data == texts
    assert read('é: "“quoted”"\nb: {c: , d: 1}').data == {"é": "“quoted”", "b": {"c": None, "d": 1}}


def test_anchors_and_merge_keys(read, either_parser):
    document = read("a: &a {x: [1], y: 1}\nb: &b {y: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}\nd: {<<: *b, y: 4}")
    assert document.data["c"] == {"x": [1], "y": 1, "z": 3}
    assert document.data["d"] == {"y": 4, "z": 2}
    assert document.data["c"]["x"] is not document.data["a"]["x"]
    assert document.place(("c", "x", 0)) == "plan.yaml:1:12"


@pytest.mark.parametrize(
    ("location", "in_yaml", "in_json"),
    [
        ((), "1:1", "1:1"),
        (("tasks", 0), "3:5", "4:5"),
        (("tasks", 0, "args"), "4:5", "6:7"),
        (("tasks", 0, "tool", "id"), "3:5", "4:5"),
        (("tasks", 9), "2:1", "3:3"),
        (("note", 0), "5:1", "12:3"),
    ],
)
def test_places(read, location, in_yaml, in_json):
    assert read(YAML).place(location) == f"plan.yaml:{in_yaml}"
    assert read(JSON, "plan.json").place(location) == f"plan.json:{in_json}"


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("é: 1\nargs: {a: ${t1.x}, b: 2}", "2:11", 'Quote the whole value, as in "${t1.x}"'),
        ("args: [1, Sum ${t1}]", "1:15", "needs quotes"),
        ("args: {say: Hello, world}", "1:20", "Quote text that holds a comma"),
        ("args: {a:1}", "1:8", "a colon and a space"),
        ("city: {{ city }}", "1:8", "quote it"),
        ("a:\n\tb: 1", "2:1", "Indent with spaces"),
        ("a:\n\u00a0\u00a0b: 1", "2:1", "no-break space"),
        ("- a:\u00a01", "1:3", "no-break space"),
        ("a: 1\nb:\u00a02\nc: 3", "2:1", "no-break space"),
        ("a: “t1”", "1:4", "straight quotes"),
        ("a: [‘x, y’]", "1:5", "straight quotes"),
        ("a: 1\nb：2\n", "2:1", "fullwidth colon"),
        ("a: Note: this", "1:8", "Quote text that holds a colon"),
        ('a: "open\nb: 1\n', "1:4", "Close the quotes"),
        ("a: [1, 2\n", "1:4", "Close each"),
        ("a: 1\nb: 2\n'a': 3", "3:1", "'a' is given twice (first at plan.yaml:1:1)"),
        ("a: 1\n---\nb: 2", "3:1", "second YAML document"),
        ("a: !!python/name:os.getcwd ''", "1:4", "'!!python/name:os.getcwd' is not supported"),
        ("a: !!set {b: }", "1:4", "'!!set' is not supported"),
        ("a: !!int 010", "1:4", "no !!int"),
        ("a: &a [*a]", "1:8", "names no anchor"),
        ("<<: [1]", "1:1", "Only mappings"),
        ("a: \x1b[0m", "1:4", "U+001B"),
        ("a: 'x\x85y'", "1:6", "U+0085"),
    ],
)
def test_a_slip_in_yaml_is_placed_and_explained(read, either_parser, text, place, cause):
    with pytest.raises(InputError, match=f"^plan.yaml:{place}: .*{re.escape(cause)}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ('{"a": {"b": 1,\n "\\u0062": 2}}', "2:2", "'b' is given twice (first at plan.json:1:8)"),
        ('{"a": NaN}', "1:7", "not a number"),
        ("[1e999]", "1:2", "not a number"),
        pytest.param(f"[{'9' * 5000}]", "1:2", "not a number", id="endless digits"),
        ('["\\ud83d\\ude00", "\\ud83d"]', "1:18", "half a character"),
        ("{“a”: 1}", "1:2", "straight quotes"),
        ('{\n\u00a0"a": 1}', "2:1", "no-break space"),
        ("{'a': 1}", "1:2", "double quotes"),
        ('{"a": ${t1}}', "1:7", "quotes around the reference"),
        ('{"a": "C:\\data"}', "1:10", "backslash twice"),
        ('{"a": True}', "1:7", "Write true"),
        ('{"a": [1', "1:9", "ends too soon"),
        ("[1] /* open", "1:5", "Close the comment"),
        ("{}\n{}", "2:1", "one value"),
        ("a: 1", "1:1", ".yaml"),
    ],
)
def test_a_slip_in_json_is_placed_and_explained(read, text, place, cause):
    with pytest.raises(InputError, match=f"^plan.json:{place}: .*{re.escape(cause)}"):
        read(text, "plan.json")


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n```json\n{}\n```\n", ":2:1: .*Markdown code fence"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"// nothing\n", "empty"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00", "binary"),
        ("a: 1\nb: Café".encode("cp1252"), ":2:7: .*Save the file as UTF-8"),
        ("a: 你好".encode("gbk"), ":1:4: .*Save the file as UTF-8"),
        ("a: 1".encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_files_that_hold_no_readable_text(read, name, content, cause):
    with pytest.raises(InputError, match=f"^{name}.*{cause}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.yaml", "no such file"),
        (".", "folder"),
        ("a\0b", "cannot be read"),
        ("a" * 999, "cannot be read"),
    ],
    ids=["missing", "folder", "NUL", "long"],
)
def test_paths_that_name_no_file(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_document(tmp_path / name)


def test_the_size_limit(read):
    assert read("a: 1", max_bytes=4).data == {"a": 1}
    with pytest.raises(InputError, match="limit of 4 bytes"):
        read("a: 12", max_bytes=4)
    with pytest.raises(InputError, match="more than 1,000,000 values"):
        read(f"[{'0,' * 1_000_000}0]", "plan.json")


def test_a_large_yaml_file_is_refused_at_its_first_value_past_the_limit(read):
    # The outer list is one value, and each line two: keys are not counted.
    with pytest.raises(InputError, match=r":500000:6: .*more than 1,000,000 values"):
        read("- k: v\n" * 600_000)
    assert read(f"- k: {'v' * 3_000_000}\n- [1]").data[1] == [1]


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_the_depth_limit(read, name):
    assert json.dumps(read("[" * 100 + "]" * 100, name).data) == "[" * 100 + "]" * 100
    with pytest.raises(InputError, match=r":1:101: .*more than 100 deep"):
        read("[" * 101 + "]" * 101, name)
    with pytest.raises(InputError, match="more than 100 deep"):
        read("[" * 200_000, name)


@pytest.mark.parametrize(
    ("first", "repeat", "count", "cause"),
    [
        ("x", "[@, @, @, @, @, @, @, @, @]", 30, "Aliases expand"),
        ("{k: v}", "{<<: [@, @, @, @, @, @]}", 30, "Aliases expand"),
        ("x" * 100_000, "@", 300, "Aliases expand"),
        ("x", "[@]", 2000, "more than 100 deep"),
    ],
    ids=["lists", "merges", "long text", "depth"],
)
def test_aliases_cannot_pass_the_limits(read, first, repeat, count, cause):
    lines = [f"- &a0 {first}"]
    for n in range(count):
        lines.append("- *a0" if repeat == "@" else f"- &a{n + 1} {repeat.replace('@', f'*a{n}')}")
    with pytest.raises(InputError, match=cause):
        read("\n".join(lines))


def test_ten_thousand_tasks(read):
    tasks = "".join(f"  - id: t{n}\n    tool: add\n    args: {{a: {n}, b: 1}}\n" for n in range(10_000))
    document = read(f"tasks:\n{tasks}")
    assert document.data["tasks"][-1] == {"id": "t9999", "tool": "add", "args": {"a": 9999, "b": 1}}
    assert document.place(("tasks", 9999, "args")) == "plan.yaml:30001:5"


@seeded
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda values: st.lists(values) | st.dictionaries(st.text(), values),
        max_leaves=10,
    )
)
def test_what_a_program_wrote_is_read_back(read, value):
    data = {"value": value}
    assert read(json.dumps(data), "plan.json").data == data
    assert read(yaml.safe_dump(data)).data == data


@seeded
@given(st.lists(st.sampled_from([*"[]{},:-?|>#!%'\"\\\n\t é1", ": ", "&a ", "*a", "<<", "${", "/*", "---"])))
def test_any_text_gives_json_values_or_an_input_error(read, pieces):
    for name in ("plan.yaml", "plan.json"):
        try:
            document = read("".join(pieces), name)
        except InputError as error:
            assert str(error).startswith(name)
        else:
            assert json.loads(json.dumps(document.data, allow_nan=False)) == document.data
            assert document.place((0, "a")).startswith(name)
