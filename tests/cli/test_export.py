"""Runs that a scripted model planned are exported, and the files are run with no model."""

import json
from pathlib import Path

import pytest
import yaml
from langchain_core.messages import AIMessage
from langgraph.types import Command

from planloom import create_plan_agent, load_plan
from planloom.cli.database import open_database
from planloom.testing import ScriptedModel
from tests.programs.test_jobs import RECORDED_ON, asked, in_any_order, replaying
from tests.support.harness import call, read_jsonl

TOOLS = """
from pathlib import Path

from langchain_core.tools import tool

def act(text: str) -> str:
    if text == "shaky" and not Path("shaken").exists():
        Path("shaken").touch()
        raise ValueError("not now")
    if text.startswith("bad"):
        raise ValueError("no good")
    with Path("calls.txt").open("a") as log:
        print(text, file=log)
    return text.upper()

@tool
def look(text: str) -> str:
    "Only reads."
    if text.startswith("bad"):
        raise ValueError("no good")
    return text.upper()

look.metadata = {"side_effects": False}

@tool
def send(text: str) -> str:
    "Is known to have side effects."
    return act(text)

send.metadata = {"side_effects": True}
tools = [act, look, send]
"""
REVISE = {"satisfied": False, "needs_revision": True, "reason": "Not yet."}


def program(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


@pytest.fixture
def record(folder):
    """Runs each request in turn on the thread `job`, with a model that gives these replies."""
    (folder / "tools.py").write_text(TOOLS)
    exec(TOOLS, module := {})

    def run(replies, *requests, **options):
        model = ScriptedModel(replies)
        with open_database(None, create=True) as database:
            agent = create_plan_agent(model, module["tools"], checkpointer=database.checkpointer, **options)
            for request in requests or [{"messages": "Do it"}]:
                out = agent.invoke(request, {"configurable": {"thread_id": "job"}})
        model.assert_finished()
        return out

    return run


@pytest.fixture
def again(planloom, calls):
    """Exports `job`, runs the file, and gives the run with the calls that it made."""

    def run(*flags, name="out.yaml"):
        exported = planloom("export", "job", "-o", name)
        assert exported.code == 0, exported.err
        Path("calls.txt").unlink(missing_ok=True)
        result = planloom("run", "--plan", name, "--tools", "tools.py", "--json", *flags)
        assert result.code == 0, result.err
        assert result.json["usage"]["model_calls"] == 0
        return result.json, calls()

    return run


def refusal(planloom):
    result = planloom("export", "job", "-o", "out.yaml")
    assert (result.code, Path("out.yaml").exists()) == (2, False)
    return result.err


def test_a_plan_file_comes_back_with_its_inputs_and_answer(planloom):
    first = planloom(
        "run", "--plan", "examples/sales_report.yaml", "--thread", "job", "--input", "quarter=2026-04-01"
    )
    Path("out.yaml").write_text(planloom("export", "job").out)
    assert planloom("run", "--plan", "out.yaml").out == first.out
    assert planloom("run", "--plan", "out.yaml", "--input", "quarter=2026-01-01").out != first.out


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("out.yaml", ["no", "a\n b \n", "$${x}", "长 ü", "~", 1e-07, {"1": None}]),
        ("out.yaml", ["1e3", "0o17"]),
        ("out.yaml", "\x1b[2J\u202e\x85"),
        ("out.json", ["no", "\u202e", 1e-07]),
    ],
)
def test_values_come_back_the_same(planloom, plan, again, name, value):
    planloom(*plan(("a", "note", {"text": "x"}), inputs={"v": value}))
    assert again(name=name)[0]["inputs"] == {"v": value}
    assert "\x1b" not in planloom("export", "job").out


def test_a_revised_plan_drops_the_failure_and_keeps_the_order(record, again, planloom):
    first = {"tasks": [call("a", "act", text="one"), call("b", "act", text="bad ${a}")]}
    record([first, REVISE, {"tasks": [call("c", "act", text="two")]}, "ANSWER: Done."], plan_format="json")
    assert again()[1] == ["one", "two"]
    assert yaml.safe_load(Path("out.yaml").read_text())["tasks"][1] == call("c", "act", text="two") | {
        "blocked_by": ["a"]
    }
    assert "left out: b" in planloom("export", "job").err


def test_a_redo_in_a_revised_plan_makes_no_cycle(record, again, planloom):
    later = {"tasks": [call("b", "act", text="two"), call("c", "act", text="${b}")]}
    record([{"tasks": [call("a", "act", text="one")]}, REVISE, later, "ANSWER: Done."], plan_format="json")
    assert planloom("redo", "job", "c", "--tools", "tools.py").code == 0
    assert again()[1] == ["one", "two", "TWO"]


def test_items_that_a_retry_took_over_run_once(record, again):
    def over(*items):
        return {"tasks": [call("all", "act", text="${item}") | {"for_each": list(items)}]}

    record([over("one", "bad"), REVISE, over("one", "two"), "ANSWER: Done."], plan_format="json")
    assert sorted(again()[1]) == ["one", "two"]


def test_a_repair_that_leaves_out_calls_that_were_made_is_refused(record, planloom):
    first = {"tasks": [call("all", "act", text="${item}") | {"for_each": ["one", "bad"]}]}
    record([first, REVISE, {"tasks": [call("c", "act", text="two")]}, "ANSWER: Done."], plan_format="json")
    assert "'all/0'" in refusal(planloom)


SHAKY = call("a", "act", text="shaky") | {"on_error": "continue"}
SHAKY_ITEM = SHAKY | {"args": {"text": "${item}"}, "for_each": ["shaky"]}
USER = call("b", "act", text="got ${a}")
GROUP = {"id": "g", "subtasks": [SHAKY, USER]}


@pytest.mark.parametrize(
    ("tasks", "last"),
    [([SHAKY, USER], "got SHAKY"), ([GROUP], "got SHAKY"), ([SHAKY_ITEM, USER], 'got ["SHAKY"]')],
    ids=["flat", "group", "loop"],
)
def test_work_on_a_null_that_was_done_again_is_left_out(record, again, tasks, last):
    record([{"tasks": tasks}, REVISE, {"tasks": tasks}, "ANSWER: Done."], plan_format="json")
    assert again()[1] == ["shaky", last]


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [([GROUP], [SHAKY, USER], "'g/b'"), ([SHAKY_ITEM], [SHAKY | {"id": "c"}], "'a/0'")],
)
def test_parts_that_other_tasks_made_up_for_are_refused(record, planloom, first, second, path):
    record([{"tasks": first}, REVISE, {"tasks": second}, "ANSWER: Done."], plan_format="json")
    assert path in refusal(planloom)


def test_a_loop_of_which_one_item_was_done_again_is_not_left_out(record, planloom):
    source = SHAKY_ITEM | {"for_each": ["shaky", "fine"]}
    loop = call("b", "act", text="got ${item}") | {"for_each": "${a}"}
    second = [source, call("c", "act", text="got ${a[0]}")]
    record([{"tasks": [source, loop]}, REVISE, {"tasks": second}, "ANSWER: Done."], plan_format="json")
    assert "'b/0'" in refusal(planloom)


def test_what_waited_for_work_that_is_left_out_keeps_its_place(record, again):
    user, last = USER | {"blocked_by": ["first"]}, call("last", "act", text="bye") | {"blocked_by": ["b"]}
    first = [call("first", "act", text="hello"), SHAKY, user, last]
    record([{"tasks": first}, REVISE, {"tasks": [SHAKY, user]}, "ANSWER: Done."], plan_format="json")
    again()
    written = {task["id"]: task for task in yaml.safe_load(Path("out.yaml").read_text())["tasks"]}
    assert written["last"]["blocked_by"] == ["first"]


def test_subtasks_that_a_model_planned_are_written_out(record, again):
    inner = {"tasks": [call("a", "act", text="one"), call("b", "act", text="${a}!")]}
    record([{"tasks": [{"id": "t", "description": "Go", "subtasks": "plan"}]}, inner, "ANSWER: Done."])
    assert again()[1] == ["one", "ONE!"]


def test_subtasks_that_were_planned_for_each_item_are_refused(record, planloom):
    task = {"id": "t", "description": "Go ${item}", "subtasks": "plan", "for_each": [1]}
    record([{"tasks": [task]}, {"tasks": [call("a", "act", text="one")]}, "ANSWER: Done."])
    assert "planned for each item" in refusal(planloom)


def test_a_persons_arguments_are_kept_and_so_are_the_guards(planloom, plan, again):
    planloom(*plan(("a", "note", {"text": "one"}), answer="Wrote one."), "--ask-before", "note")
    assert "has not ended" in refusal(planloom)
    planloom("resume", "job", "--edit", '{"text": "${two}"}')
    run, made = again()
    assert (made, "Wrote one" in run["answer"]) == (["${two}"], False)
    assert "--plan FILE --tools tools.py --ask-before note" in planloom("export", "job").err


@pytest.mark.parametrize(
    "listed",
    [{"program": "note('one')"}, {"tasks": [call("a", "note", text="${item}") | {"for_each": ["one"]}]}],
)
def test_an_edit_that_a_plan_cannot_say_is_refused(planloom, listed):
    Path("plan.json").write_text(json.dumps(listed))
    planloom("run", "--plan", "plan.json", "--tools", "tools.py", "--thread", "job", "--ask-before", "note")
    assert planloom("resume", "job", "--edit", '{"text": "two"}').code == 0
    assert "a person changed" in refusal(planloom)


def test_a_result_of_an_earlier_turn_becomes_an_input(planloom, plan, again):
    planloom(*plan(("a", "note", {"text": "one"})))
    planloom(*plan(("b", "note", {"text": "${a} more"}), answer="${a}, ${b}"))
    run, made = again()
    assert (made, run["answer"]) == (["one more"], "one, one more")
    assert again("--input", "a=two")[1] == ["two more"]


def test_stages_are_joined(record, again, planloom):
    stages = [program("a = act(inputs['word'])", "print(a)"), program("b = act(a + '!')", "answer(b)")]
    record(stages, {"messages": "Do it", "inputs": {"word": "one"}})
    run, made = again("--input", "word=two")
    assert (made, run["answer"], run["goal"]) == (["two", "TWO!"], "TWO!", "Do it")
    assert "stays as written" in planloom("export", "job").out


@pytest.mark.parametrize(
    "repair",
    [
        ["b = act(a + end)", "answer(b)"],
        ["end = '!'", "a = act('one')", "b = act(a + end)", "answer(b)"],
    ],
    ids=["goes on", "begins again"],
)
def test_a_repaired_program_makes_each_call_once(record, again, calls, repair):
    record([program("end = '!'", "a = act('one')", "b = act('bad')", "act('never')"), program(*repair)])
    assert calls() == ["one", "ONE!"]
    run, made = again()
    assert (made, run["answer"]) == (["one", "ONE!"], "ONE!")


@pytest.mark.parametrize(
    "rest", ["words.append('two')", "words = words + ['two']", "for w in ['two']:\n    words.append(look(w))"]
)
def test_a_computation_that_went_ahead_of_a_failure_is_not_applied_twice(record, again, calls, rest):
    first = program("words = [look('one')]", "b = look('bad')", rest, "print(b, words)")
    record([first, program(rest, "answer(act(' '.join(words).upper()))")])
    assert calls() == again()[1] == ["ONE TWO"]


@pytest.mark.parametrize("change", ["a = 'two'", "a = a + '!'"])
def test_a_repair_that_uses_what_came_of_such_a_computation_is_refused(record, planloom, change):
    first = program("a = look('one')", "b = look('bad')", change, "c = look(a)", "print(b, c)")
    record([first, program("answer(act(a + c))")])
    assert "came after a failure" in refusal(planloom)


@pytest.mark.parametrize("check", ["look(inputs['word']) != 'ONE'", "inputs['word'] != 'one'"])
def test_a_check_that_passed_before_a_repair_still_guards_it(record, again, check):
    first = program(f"if {check}:", "    answer('Not allowed.')", "act('bad')")
    record([first, program("answer(act(inputs['word']))")], {"messages": "Do it", "inputs": {"word": "one"}})
    assert again()[1] == ["one"]
    run, made = again("--input", "word=two")
    assert (made, run["answer"]) == ([], "Not allowed.")


def test_a_repair_that_begins_again_reads_once(record, again):
    record([program("a = look('one')", "act('bad')"), program("a = look('one')", "answer(act(a))")])
    assert again()[0]["usage"]["tool_calls"] == 2


def test_reads_are_kept_when_only_the_answer_failed(record, again):
    record([program("a = look('one')", "answer(a['x'])"), "ANSWER: Done."])
    assert again()[0]["answer"] == "ONE"


HALF_A_LOOP = (
    "z = look('z')",
    "out = []",
    "for w in ['a', 'bad', 'c']:",
    "    r = look(w)",
    "    out.append(r)",
    "print(out)",
)


def test_a_repair_that_goes_on_from_half_a_loop_is_refused(record, planloom, calls):
    record([program(*HALF_A_LOOP), program("out.append(look('c'))", "answer(act(z + ''.join(out)))")])
    assert calls() == ["ZAC"]
    assert "a failed statement left behind" in refusal(planloom)


@pytest.mark.parametrize("items", ["['a', 'c']", "look('a,c').split(',')"])
def test_a_repair_that_begins_the_loop_again_is_exported(record, again, calls, items):
    loop = ("out = []", f"for w in {items}:", "    r = look(w)", "    out.append(r)")
    record([program(*HALF_A_LOOP), program(*loop, "answer(act(z + ''.join(out)))")])
    assert calls() == again()[1] == ["ZAC"]


CHANGES_TO_INPUTS = [
    "inputs['words'] = ['b']",
    "words = inputs['words']\nwords.pop()",
    "for w in ['c']:\n    inputs['words'].append(look(w))",
]
WORDS = {"messages": "Do it", "inputs": {"words": ["a", "b"]}}


@pytest.mark.parametrize("change", CHANGES_TO_INPUTS)
def test_a_stage_that_reads_inputs_which_an_earlier_one_changed_is_refused(record, planloom, calls, change):
    record([program(change, "print(look('x'))"), program("answer(act(''.join(inputs['words'])))")], WORDS)
    assert calls() == ["ab"]
    assert "changes the inputs" in refusal(planloom)


def test_inputs_that_only_their_own_stage_changes_and_reads_are_exported(record, again, calls):
    first = program(CHANGES_TO_INPUTS[1], "print(act(''.join(inputs['words'])))")
    record([first, program("answer(act('two'))")], WORDS)
    assert calls() == again()[1] == ["a", "two"]


def test_a_repair_that_would_repeat_a_call_is_refused(record, planloom):
    first = program("a = act('one')", "b = act('two')", "act('bad')")
    record([first, program("c = act('two')", "answer(act(a + c))")])
    assert "twice" in refusal(planloom)


def caught(statement):
    return program("try:", f"    {statement}", "except Exception as error:", "    print(error)")


@pytest.mark.parametrize(
    ("first", "retry"),
    [
        (caught("send('shaky')"), "send('shaky')"),
        (caught("[act(text) for text in ['one', 'shaky']]"), "act('shaky')"),
        (program("print(act('error: busy'))"), "act('error: busy')"),
    ],
    ids=["caught", "caught in a loop", "returned"],
)
def test_a_stage_that_retries_a_call_is_refused(record, planloom, first, retry):
    record([first, program(retry), "ANSWER: Done."])
    assert "twice" in refusal(planloom)


def test_a_stage_that_retries_only_a_read_is_exported(record, again):
    record([program("print(look('error: busy'))"), program("act(look('error: busy'))"), "ANSWER: Done."])
    assert again()[1] == ["ERROR: BUSY"]


ASK = "ask('Tell them', 'news', tools=[send])"
STEP = {"id": "a", "description": "Tell them", "tools": ["send"]}


def sends(text):
    return AIMessage("", tool_calls=[{"name": "send", "args": {"text": text}, "id": text}])


def test_a_repair_that_leaves_out_what_a_failed_ask_did_is_refused(record, planloom, calls):
    record([program(ASK), sends("one"), "FAILED: No.", program("answer(send('two'))")])
    assert calls() == ["one", "two"]
    assert "leave it out" in refusal(planloom)


@pytest.mark.parametrize(
    ("failing", "replies"),
    [
        (STEP, [sends("one"), "FAILED: No."]),
        (call("a", "send", text="one") | {"output": {"type": "integer"}}, []),
    ],
    ids=["step", "unfit result"],
)
def test_a_repair_that_leaves_out_what_a_failed_task_did_is_refused(
    record, planloom, calls, failing, replies
):
    repair = {"tasks": [call("b", "send", text="two")]}
    record([{"tasks": [failing]}, *replies, REVISE, repair, "ANSWER: Done."], plan_format="json")
    assert calls() == ["one", "two"]
    assert "leave it out" in refusal(planloom)


@pytest.mark.parametrize(
    "replies",
    [
        [program(ASK), sends("one"), "Told.", program("send('one')")],
        [program("send('one')"), program(ASK), sends("one"), "Told."],
        [program(ASK), sends("one"), "Told.", program(ASK), sends("one"), "Told."],
    ],
    ids=["ask first", "ask last", "two asks"],
)
def test_stages_that_share_a_call_with_an_ask_are_refused(record, planloom, calls, replies):
    record([*replies, "ANSWER: Done."])
    assert calls() == ["one"]
    assert "twice" in refusal(planloom)


@pytest.mark.parametrize(
    "replies",
    [
        [program("send('one')")],
        [{"tasks": [call("a", "send", text="one")]}],
        [program(ASK), sends("one"), "Told."],
        [program("send('one')", "act('bad')"), program("send('one')", "act('two')")],
    ],
    ids=["program", "task", "ask", "restated"],
)
def test_a_call_that_a_person_answered_in_the_tools_place_is_refused(record, planloom, calls, replies):
    response = Command(resume={"decisions": [{"type": "respond", "message": "I told them myself."}]})
    guard = {"send": {"allowed_decisions": ["approve", "respond"]}}
    record([*replies, "ANSWER: Done."], {"messages": "Do it"}, response, interrupt_on=guard)
    assert "one" not in calls()
    assert "in the tool's place" in refusal(planloom)


def test_an_ask_that_a_repair_restates_is_exported_once(record, planloom):
    repair = program(ASK, "act('two')")
    record([program(ASK, "act('bad')"), sends("one"), "Told.", repair, "ANSWER: Done."])
    assert yaml.safe_load(planloom("export", "job").out)["program"].count("ask(") == 1


def test_an_answer_that_the_run_went_past_does_not_end_the_file(record, again):
    record([program("answer(act('error: one'))"), program("answer(act('two'))")])
    run, made = again()
    assert (made, run["answer"]) == (["error: one", "two"], "TWO")


@pytest.mark.parametrize("text", ["s + '!'", "f'{s}!'", "'{}!'.format(s)", "''.join(map(str, [s, '!']))"])
def test_a_program_takes_an_earlier_turns_variables_as_inputs(record, again, text):
    first = program("a = act('one')", "other = act('x')", "def loud(s):", f"    return {text}", "answer(a)")
    second = program("other = 1", "answer(act(loud(a)))")
    record([first, second], {"messages": "One"}, {"messages": "More"})
    run, made = again()
    assert (made, run["inputs"]) == (["ONE!"], {"a": "ONE"})


def test_a_variable_that_no_input_can_hold_is_refused(record, planloom):
    replies = [program("a = {act('one')}", "answer('ok')"), program("answer(act(str(a | {1})))")]
    record(replies, {"messages": "One"}, {"messages": "More"})
    assert "'a' from an earlier turn" in refusal(planloom)


def test_a_redone_run_is_exported_whole(record, planloom, again):
    record([program("a = act('one')", "b = act(a)", "answer(b)")])
    assert planloom("redo", "job", "b", "--tools", "tools.py").code == 0
    assert again()[1] == ["one", "ONE"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_restated_call_that_was_redone_is_exported_once(record, again, count):
    sending = ["a = act('one')", "b = act('one')"][:count]
    replies = [program(*sending, "act('bad')"), program(*sending, "answer(act('two'))")]
    record([*replies, "ANSWER: Done."], {"messages": "Do it"}, {"redo": "a_2"})
    assert again()[1] == ["one"] * count + ["two"]


def test_what_is_no_completed_plan_is_refused(planloom, plan, record):
    record(["ANSWER: Hello."])
    assert "with no plan" in refusal(planloom)
    record([{"tasks": [call("a", "act", text="one")]}, program("answer(act(a))")])
    assert "both a list of tasks and a program" in refusal(planloom)
    planloom(*plan(("z", "act", {"text": "bad"})))
    assert "it ended as failed" in refusal(planloom)
    assert "There is no run" in planloom("export", "other").err
    assert ".yaml or .json" in planloom("export", "job", "-o", "plan.py").err


def test_recorded_jobs_make_the_same_calls_from_their_files(planloom, data_dir):
    suites = json.loads((data_dir / "jobs" / "suites.json").read_text(encoding="utf-8"))["tools"]
    jobs = read_jsonl(data_dir / "jobs" / "jobs.jsonl")
    staged = [job for job in jobs if sum("```python" in reply for reply in job["replies"]) > 1]
    assert staged
    for job in staged:
        made = []
        tools = [replaying(job, spec, made) for spec in suites[job["suite"]]]
        model = ScriptedModel([*job["replies"], "ANSWER: Done."], executor=asked(job))
        with open_database(None, create=True) as database:
            agent = create_plan_agent(
                model, tools, checkpointer=database.checkpointer, clock=lambda: RECORDED_ON
            )
            agent.invoke({"messages": "Do it"}, {"configurable": {"thread_id": job["id"]}})
        exported = planloom("export", job["id"], "-o", "out.yaml")
        assert exported.code == 0, exported.err
        made.clear()
        model = ScriptedModel(executor=asked(job), reviewer=lambda _: "ANSWER: Done.")
        agent = create_plan_agent(model, tools, clock=lambda: RECORDED_ON)
        assert agent.invoke({"tasks_context": load_plan("out.yaml")})["status"] == "completed", job["id"]
        assert in_any_order(made) == in_any_order(job["calls"]), job["id"]
