"""Tasks that a (scripted) model does."""

import re

import pytest
from langchain.agents.middleware import before_model
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from planloom import Limits, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD, TOOLS, Spy, call, given, results, statuses, tasks

CITIES = {"type": "object", "properties": {"cities": {"type": "array"}}, "required": ["cities"]}


def agent_for(script, tools=TOOLS, **options):
    model = ScriptedModel(executor=script)
    return create_plan_agent(None, tools, models={"executor": model}, **options), model


def test_an_open_step_sees_the_goal_and_its_dependencies_and_loops(run):
    agent, model = agent_for([tool_call("multiply", a=3, b=2), "Six."])
    steps = given(
        call("sum", "add", a=1, b=2),
        call("other", "echo", value="unrelated"),
        {"id": "s", "description": "Double ${sum}"},
    )
    out = run(agent, steps | {"messages": "The big goal"})
    assert results(out)["s"] == "Six."
    assert all(text in model.calls[0].text for text in ("The big goal", "Double 3.0"))
    assert "unrelated" not in model.calls[0].text
    assert model.calls[1].messages[-1].text == "6.0"
    assert (tasks(out)["s"]["usage"]["model_calls"], tasks(out)["s"]["usage"]["tool_calls"]) == (2, 1)


@pytest.mark.parametrize(
    "reply",
    [tool_call("add", a=2, b=3), '{"a": 2, "b": 3}', '{"name": "add", "arguments": {"a": 2, "b": 3}}'],
)
def test_a_tool_without_args_takes_one_call_and_gives_the_tools_value(run, reply):
    agent, model = agent_for([reply])
    assert results(run(agent, given({"id": "s", "subject": "Add two and three", "tool": "add"}))) == {"s": 5}
    assert model.calls[0].tools == ["add"]


def test_a_one_tool_step_is_asked_again_until_the_call_is_right(run):
    spy = Spy()
    agent, model = agent_for(
        [tool_call("multiply", a=1, b=1), tool_call("add", a=1), tool_call("add", a=1, b=1)], spy.tools
    )
    assert results(run(agent, given({"id": "s", "subject": "Add", "tool": "add"}))) == {"s": 2}
    assert "lacks the required argument 'b'" in model.calls[2].text
    assert spy.names == ["add"]


def test_output_turns_prose_into_arguments_for_later_tasks(run):
    agent, model = agent_for([{"towns": []}, 'Here:\n```json\n{"cities": ["Lyon", "Oslo"]}\n```'])
    extract = {"id": "x", "description": "List the cities in ${text}", "tools": [], "output": CITIES}
    out = run(
        agent,
        given(
            call("text", "echo", value="Lyon, Oslo. " * 50),
            extract,
            call("first", "echo", value="${x.cities[0]}"),
        ),
    )
    assert results(out)["first"] == "Lyon"
    assert model.calls[0].tools == []
    assert model.calls[0].text.count("Lyon, Oslo.") == 50
    assert "'cities' is a required property" in model.calls[1].text


def test_a_step_cannot_call_a_tool_that_it_was_not_given(run):
    spy = Spy()
    agent, model = agent_for([tool_call("divide", a=1, b=1), tool_call("add", a=1, b=1), "Two."], spy.tools)
    out = run(agent, given({"id": "s", "subject": "Add", "tools": ["add"]}))
    assert (results(out), spy.names) == ({"s": "Two."}, ["add"])
    assert "unknown tool 'divide'" in model.calls[1].text


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (["FAILED: there is no such city"], "there is no such city"),
        ([tool_call("fail"), "I am sorry, but all is well."], "every tool call in the step failed"),
        (["", "", ""], "the reply is empty"),
        ([AIMessage("The total is 45", response_metadata={"finish_reason": "length"})] * 3, "cut off"),
        (lambda _: tool_call("echo"), "max_step_calls=4"),
    ],
)
def test_a_step_that_does_not_get_there_fails(run, script, error):
    agent, _ = agent_for(script, limits=Limits(max_step_calls=4))
    out = run(agent, given({"id": "s", "subject": "Try"}, call("next", "echo", value="${s}")))
    assert statuses(out) == {"s": "failed", "next": "skipped"}
    assert error in tasks(out)["s"]["error"]


def test_a_transport_error_reaches_the_caller_and_the_step_goes_on_where_it_was(run):
    spy = Spy()
    script = [tool_call("add", a=1, b=1), ConnectionError("the server is away"), "Two."]
    agent, model = agent_for(script, spy.tools, checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        run(
            agent,
            given(
                call("first", "echo"),
                {"id": "s", "subject": "Add", "blocked_by": ["first"]},
                call("last", "echo", value="${s}"),
            ),
        )
    out = run(agent, None)
    assert (results(out)["last"], spy.names, len(model.calls)) == ("Two.", ["echo", "add", "echo"], 3)
    assert (out["usage"]["model_calls"], out["usage"]["tool_calls"]) == (2, 3)


def test_a_finished_step_keeps_a_short_record_of_its_calls(run):
    agent, _ = agent_for([tool_call("fail"), tool_call("echo", value="x" * 5000), "Done."])
    broke, echoed = tasks(run(agent, given({"id": "s", "subject": "Try"})))["s"]["calls"]
    assert (broke["tool"], broke["status"], broke["error"]) == ("fail", "failed", "RuntimeError: it broke")
    start = "x" * 200 + "…[cut, 5000 chars in all]"
    assert (echoed["args"], echoed["status"], echoed["result"]) == ({"value": start}, "completed", start)


@pytest.mark.parametrize("name", ["sum", "multiply"], ids=["misnamed", "not offered"])
def test_a_call_that_was_not_made_is_not_a_steps_output(run, name):
    agent, model = agent_for([tool_call(name, a=1, b=2), tool_call("add", a=1, b=2), {"total": 3}])
    out = run(agent, given({"id": "s", "subject": "Add", "tools": ["add"], "output": {"type": "object"}}))
    assert results(out) == {"s": {"total": 3}}
    assert f"unknown tool {name!r}" in model.calls[1].text


@pytest.mark.parametrize(
    "dropped",
    [
        AIMessage("", invalid_tool_calls=[{"name": "add", "args": "{a: 1, b: 2}", "id": "1", "error": None}]),
        AIMessage(
            "",
            tool_calls=[{"name": "add", "args": {"a": 1, "b": 2}, "id": "1"}],
            response_metadata={"finish_reason": "length"},
        ),
    ],
    ids=["not JSON", "cut off"],
)
@pytest.mark.parametrize("output", [None, {"type": "object"}])
def test_a_step_whose_only_call_was_dropped_fails_unless_it_calls_again(run, dropped, output):
    step = given({"id": "s", "subject": "Add", "output": output})
    out = run(agent_for([dropped, {"a": 1, "b": 2}])[0], step)
    assert statuses(out) == {"s": "failed"}
    assert "add was not called" in tasks(out)["s"]["error"]
    out = run(agent_for([dropped, tool_call("add", a=1, b=2), {"total": 3}])[0], step)
    assert statuses(out) == {"s": "completed"}


def test_nor_are_its_arguments_if_they_come_again_as_text(run):
    agent, _ = agent_for([tool_call("sum", a=1, b=2), {"a": 1, "b": 2}])
    out = run(agent, given({"id": "s", "subject": "Add", "tools": ["add"], "output": {"type": "object"}}))
    assert "unknown tool 'sum'" in tasks(out)["s"]["error"]


def test_a_call_that_fits_no_tool_may_be_a_steps_output(run):
    agent, _ = agent_for([tool_call("json", cities=["Oslo"])])
    out = run(agent, given({"id": "s", "subject": "List", "tools": ["add"], "output": CITIES}))
    assert results(out) == {"s": {"cities": ["Oslo"]}}


@pytest.mark.parametrize(
    ("output", "script"),
    [
        (CITIES, ['{"cities": []}\n\nFAILED: no map', "FAILED: no map"]),
        (CITIES, ['I looked.\nFAILED: no map, so I cannot say {"cities": []}', "FAILED: no map"]),
        ({"type": ["string", "null"]}, ['"FAILED: no map"']),
    ],
)
def test_giving_up_is_not_lost_in_reading_an_output(run, output, script):
    out = run(agent_for(script)[0], given({"id": "s", "subject": "List", "output": output}))
    assert (out["status"], tasks(out)["s"]["error"]) == ("failed", "no map")


LONG = "".join(f"{number:04}," for number in range(500))


def read_to_the_end(made):
    if way_on := re.search(r'read_on\(name="(\w+)", start=(\d+)\)', made.messages[-1].text):
        return tool_call("read_on", name=way_on[1], start=int(way_on[2]))
    return {"cities": []}


@pytest.mark.parametrize("is_own_call", [True, False])
def test_a_step_reads_on_in_a_value_that_was_cut(run, is_own_call):
    script = [tool_call("echo", value=LONG)] * is_own_call + [read_to_the_end] * 3
    agent, model = agent_for(script, limits=Limits(results_budget=1000))
    step = {"id": "s", "subject": "Read", "output": CITIES}
    source = [] if is_own_call else [call("a", "echo", value=LONG)]
    out = run(agent, given(*source, step if is_own_call else step | {"blocked_by": ["a"], "tools": []}))
    pages = [re.search(r"[\d,]{400,}", message.text) for message in model.calls[-1].messages]
    assert "".join(page[0] for page in pages if page) == LONG
    assert (out["status"], out["usage"]["tool_calls"]) == ("completed", 1)
    assert ("read_on" in model.calls[0].tools) != is_own_call
    assert not out.get("left_out")


@pytest.mark.parametrize(
    ("args", "error"),
    [({"name": "r9", "start": 0}, "no cut value"), ({"name": "r1", "start": -1}, "0 to 2499")],
)
def test_a_slip_in_reading_on_is_explained(run, args, error):
    script = [tool_call("echo", value=LONG), tool_call("read_on", **args), "Done."]
    agent, model = agent_for(script, limits=Limits(results_budget=1000))
    out = run(agent, given({"id": "s", "subject": "Read"}))
    assert (out["status"], [(cut["task"], cut["size"]) for cut in out["left_out"]]) == (
        "completed",
        [("s", 2500)],
    )
    assert error in model.calls[-1].messages[-1].text


PICTURE = {"type": "image", "base64": "QUJD" * 500, "mime_type": "image/png"}


def screenshot():
    return [PICTURE]


@pytest.mark.parametrize("source", ["request", "dependency", "own call"])
def test_a_picture_reaches_a_step_as_a_block(run, source):
    agent, model = agent_for([tool_call("screenshot")] * (source == "own call") + ["A cat."], [screenshot])
    step = {"id": "s", "subject": "Describe"}
    listed = [call("a", "screenshot"), step | {"blocked_by": ["a"]}] if source == "dependency" else [step]
    content = [{"type": "text", "text": "What is it?"}, *[PICTURE] * (source == "request")]
    run(agent, given(*listed) | {"messages": [HumanMessage(content)]})
    last = model.calls[-1]
    assert (last.messages[-1].type, last.messages[-1].content[1:]) == ("human", [PICTURE])
    assert "QUJD" not in last.text


def test_a_paused_step_saves_no_copy_of_a_picture_and_still_has_it(run):
    agent, model = agent_for(
        [tool_call("echo"), "A cat."],
        middleware=[before_model(lambda state, runtime: None)],
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    run(agent, given({"id": "s", "subject": "Describe"}) | {"messages": [HumanMessage([PICTURE])]})
    assert "QUJD" not in repr(agent.get_state(THREAD).values["tasks_context"])
    run.resume(agent, True)
    assert model.calls[-1].messages[1].content[1:] == [PICTURE]
