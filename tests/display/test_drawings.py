"""Plans as Mermaid and as SVG."""

import copy
import itertools
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planloom import InputError, Plan, Task, TaskContext
from planloom.display.mermaid import to_mermaid
from planloom.display.svg import to_svg
from tests.display.runs import HOSTILE, call, revised

PAIR = [call("a", 1, subject="First"), call("b", "${a}")]


def drawn(tasks, kind="box"):
    groups = ElementTree.fromstring(to_svg(tasks)).findall(".//{*}g")
    return [group for group in groups if group.get("class").startswith(kind)]


def titles(tasks):
    return [box.findall(".//{*}text")[1].text for box in drawn(tasks)]


@pytest.mark.parametrize("draw", [to_mermaid, to_svg])
def test_every_form_of_a_plan_draws_the_same(draw):
    given_as = copy.deepcopy(PAIR)
    objects = [Task(**task) for task in PAIR]
    for form in (objects, Plan(objects), TaskContext(tasks=objects), {"tasks": PAIR}, iter(PAIR)):
        assert draw(form) == draw(given_as)
    assert given_as == PAIR


@pytest.mark.parametrize("draw", [to_mermaid, to_svg])
@pytest.mark.parametrize(
    ("tasks", "cause"),
    [("plan.yaml", "not str"), (None, "not NoneType"), ([{"tool": "x"}], "Task 1"), (PAIR * 2, "the id 'a'")],
)
def test_what_is_not_a_plan_is_refused(draw, tasks, cause):
    with pytest.raises(InputError, match=cause):
        draw(tasks)


def test_mermaid_has_every_kind_of_edge_and_nests_subtasks():
    tasks = [
        call("end", 1, blocks=["s"]),
        {"id": "s", "subtasks": PAIR},
        call("c", 1, when={"value": "${s}", "op": "empty"}, status="failed"),
    ]
    assert to_mermaid(tasks).splitlines() == [
        "flowchart TD",
        '    n1["end<br>echo"]',
        '    subgraph n2["s"]',
        '        n4["a · First<br>echo"]',
        '        n5["b<br>echo"]',
        "        n4 --> n5",
        "    end",
        '    n3["c<br>echo<br>when #36;#123;s#125; empty<br>failed"]',
        "    n1 --> n2",
        "    n2 -.-> n3",
        "    classDef failed fill:#fdeeee,stroke:#c22f2f,color:#1c2330",
        "    class n3 failed",
    ]


@given(
    st.lists(st.text() | st.sampled_from([HOSTILE, "direction TB", "$$", "fa:fa-x", "\\n", "_"])).map("".join)
)
def test_no_text_leaves_its_mermaid_label(text):
    _, node = to_mermaid([{"id": text, "subject": text, "tool": "t"}]).rstrip("\n").split("\n")
    label = re.fullmatch(r'    n1\["(.*)<br>t"\]', node)[1]
    assert not re.search(r"""["<>`&%*$#\\\[\]{}:;]|direction\s""", re.sub(r"#\d+;", "x", label))
    assert not re.search(r"\$\$|:fa-|\\n", re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label))


def test_svg_keeps_hostile_text_as_text():
    root = ElementTree.fromstring(
        to_svg([call(HOSTILE, 1, subject=HOSTILE + "\x00\ud800\uffff", error=HOSTILE)])
    )
    assert {node.tag.partition("}")[2] for node in root.iter()} == {"svg", "g", "rect", "text", "title"}
    assert "<script>alert(1)</script>" in root.find(".//{*}title").text


def test_svg_shows_how_each_task_ended():
    states = sorted(box.get("class").split()[1] for box in drawn(revised()[1]))
    assert states == [*["completed"] * 5, "deleted", "not_taken"]


@settings(max_examples=40)
@given(st.lists(st.sets(st.integers(0, 24), max_size=4), min_size=1, max_size=25))
def test_boxes_never_overlap_and_every_edge_is_drawn(blockers):
    tasks = [call(f"t{n}", 1, blocked_by=[f"t{m}" for m in some if m < n]) for n, some in enumerate(blockers)]
    assert len(drawn(tasks, "edge")) == sum(len(task["blocked_by"]) for task in tasks)
    boxes, page = drawn(tasks), ElementTree.fromstring(to_svg(tasks))
    width, height = (int(boxes[0].find("{*}rect").get(side)) for side in ("width", "height"))
    corners = [tuple(map(int, re.findall(r"-?\d+", box.get("transform")))) for box in boxes]
    assert len(corners) == len(tasks)
    for x, y in corners:
        assert 0 <= x <= int(page.get("width")) - width
        assert 0 <= y <= int(page.get("height")) - height
    for (x, y), (other_x, other_y) in itertools.combinations(corners, 2):
        assert abs(x - other_x) > width or abs(y - other_y) > height


def test_a_wide_plan_is_grouped_and_its_failure_stands_apart():
    middle = [call(f"t{n}", "${a}", status="failed" if n == 500 else "completed") for n in range(1000)]
    assert titles([call("a", 1), *middle]) == ["a", "999 tasks", "t500"]


def test_a_long_chain_is_grouped():
    chain = [call(f"t{n}", f"${{t{n - 1}}}" if n else 0) for n in range(1000)]
    assert titles(chain) == ["t0", "998 tasks", "t999"]


def test_an_empty_plan_a_cycle_and_a_missing_task_still_draw():
    assert "No tasks" in to_svg([])
    assert titles([call("a", "${b}"), call("b", "${a}"), call("c", "${gone}")]) == ["c", "a", "b"]
