"""What models are shown when they plan in JSON. `tests/stages` has the prompts for programs."""

import functools
import json
import re

import pytest
from langchain_core.messages import SystemMessage
from langchain_core.tools import StructuredTool

from planloom import Limits, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    TOOLS,
    answer,
    call,
    ending,
    given,
    plan,
    read_jsonl,
    results,
)

json_agent = functools.partial(create_plan_agent, plan_format="json")

GOAL = "Will it rain at {home}, or cost ${x}?"


def find_city(name: str) -> dict:
    """Look a city up."""
    return {"lat": 45.8}


def forecast(lat: float) -> str:
    """Tomorrow's weather."""
    return f"rain at {lat}"


def examples_in(made):
    """The JSON objects in a system message, as a model would copy them."""
    text = made.messages[0].text
    return [
        json.JSONDecoder().raw_decode(text, at.start())[0] for at in re.finditer(r'\{"(tasks|reason)"', text)
    ]


def copy_the_example(made):
    return examples_in(made)[0]


@pytest.fixture(scope="module")
def tour():
    """A run that renders every prompt, and answers each with its own example where it has one."""
    first = plan(
        {"id": "part", "description": "Look", "subtasks": "plan"}, {"id": "step", "description": "Say"}
    )
    model = ScriptedModel(
        planner=[first, copy_the_example],
        executor=["Said."],
        reviewer=[REVISE, copy_the_example],
        replanner=[copy_the_example],
        summarizer=["Rain."],
    )
    out = json_agent(model, [find_city, forecast]).invoke({"messages": GOAL})
    model.assert_finished()
    return model.calls, out


def test_the_examples_in_nested_plans_revisions_and_reviews_run(tour):
    _, out = tour
    assert ending(out) == ("completed", None)
    assert results(out)["part"] == results(out)["t2"] == "rain at 45.8"


@pytest.mark.parametrize(
    ("index", "status", "text"),
    [(0, "completed", "Rain."), (1, "completed", "..."), (2, "needs_input", "...")],
)
def test_each_example_in_the_planners_prompt_runs(index, status, text):
    model = ScriptedModel([lambda made: examples_in(made)[index], SATISFIED, "Rain."])
    out = json_agent(model, [find_city, forecast]).invoke({"messages": GOAL})
    assert (out["status"], answer(out)) == (status, text)


@pytest.mark.parametrize(("index", "status"), [(1, "failed"), (2, "needs_input")])
def test_the_replanners_ways_out_work(index, status):
    model = ScriptedModel([REVISE, lambda made: examples_in(made)[index], "It broke."])
    assert json_agent(model, TOOLS).invoke(given(call("t1", "fail")))["status"] == status


def test_the_options_in_the_planners_prompt_run_as_written(tour):
    shown = re.findall(
        r'"(?:blocked_by|for_each|when|on_error|review)":(?:\{.*?\d\}|\[.*?\]|".*?"|true)', tour[0][0].text
    )
    options = json.loads(f"{{{','.join(shown)}}}")
    assert len(options) == 5
    source = call("t1", "echo", value={"names": ["a", "b"], "total": 101})
    model = ScriptedModel([plan(source, call("t2", "echo", value="${item}") | options), SATISFIED, "Done."])
    assert results(json_agent(model, TOOLS).invoke({"messages": GOAL}))["t2"] == ["a", "b"]


def test_every_prompt_has_the_goal_and_the_date_after_a_short_fixed_part(tour):
    sizes = {"planner": 1800, "replanner": 1690, "reviewer": 560, "summarizer": 250, "executor": 210}
    assert {made.node for made in tour[0]} == sizes.keys()
    for made in tour[0]:
        system, request = made.messages
        assert isinstance(system, SystemMessage)
        assert GOAL in request.text and "Today is" in request.text
        assert GOAL not in system.text and "Today is" not in system.text
        assert len(system.text.partition("\n\nTools:")[0]) <= sizes[made.node]


def test_models_get_a_marked_preview_and_references_the_whole_value():
    def length(text: str) -> int:
        """Count characters."""
        return len(text)

    def page() -> str:
        """Fetch a long page."""
        return "x" * 200_000

    model = ScriptedModel([SATISFIED, "Long."])
    out = json_agent(model, [page, length]).invoke(
        given(call("t1", "page"), call("t2", "length", text="${t1}"))
    )
    assert results(out)["t2"] == 200_000
    assert all("[cut, 200002 chars in all]" in made.text and len(made.text) < 2000 for made in model.calls)


def test_the_record_explains_the_inputs_that_it_names_and_what_else_could_be_tried():
    model = ScriptedModel([{"satisfied": False, "needs_revision": False}, "It broke."])
    inputs = {"inputs": {"city": "Lyon", "cit": "unused"}}
    json_agent(model, TOOLS).invoke(
        given(call("t1", "fail", message="no"), call("t2", "echo", value="${inputs.city}")) | inputs
    )
    assert all('${inputs.city} = "Lyon"' in made.text and "unused" not in made.text for made in model.calls)
    assert "subtract" in model.calls[0].text


def declared(name, description, parameters=None):
    schema = parameters or {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    return StructuredTool(name=name, description=description, args_schema=schema, func=lambda **args: args)


def tools_shown(tools, goals, budget=12_000):
    model = ScriptedModel(lambda _: plan(answer="Seen."))
    agent = json_agent(model, tools, limits=Limits(tools_budget=budget))
    for goal in goals:
        agent.invoke({"messages": goal})
    shown = [made.messages[0].text.partition("\n\nTools:\n")[2] for made in model.calls]
    assert max(map(len, shown)) <= budget
    return [{line.partition("(")[0] for line in text.splitlines()} for text in shown]


@pytest.fixture(scope="module")
def crowd():
    wordy = "Report the quarterly warehouse stock ledger totals for regional depot"
    return [
        *(declared(f"ledger_{number}", f"{wordy} {number}.") for number in range(600)),
        declared("crm.getHTTPStatus", "Internal."),
        declared("send_sms", "Text a phone."),
        declared("tianqi", "查询城市的天气预报"),
    ]


def test_hundreds_of_tools_stay_within_the_budget_and_the_right_ones_are_shown(crowd):
    wanted = {
        "What is the http status?": "crm.getHTTPStatus",
        "明天北京天气怎么样": "tianqi",
        "Report the quarterly warehouse stock ledger for depot 417, then text my phone": "send_sms",
        "Totals for depot 417": "ledger_417",
    }
    for shown, name in zip(tools_shown(crowd, wanted, 2000), wanted.values(), strict=True):
        assert name in shown


def test_a_tool_that_was_not_shown_can_still_be_planned(crowd):
    step = {"id": "t1", "tool": "send_sms", "description": "Greet them"}
    model = ScriptedModel([plan(step), tool_call("send_sms", key="Hello"), SATISFIED, "Sent."])
    out = json_agent(model, crowd).invoke({"messages": "Warehouse ledger"})
    assert "send_sms(" not in model.calls[0].text
    assert (model.calls[1].tools, results(out)) == (["send_sms"], {"t1": {"key": "Hello"}})


def test_recall_over_the_outside_tools(data_dir):
    rows = [row for name in ("tool_calls", "nested_calls") for row in read_jsonl(data_dir / f"{name}.jsonl")]
    pool = {}
    for tool in (tool for row in rows for tool in row["tools"]):
        pool.setdefault(tool["name"], tool)
    tools = [declared(**tool) for tool in pool.values()]
    needed = [{task["tool"] for task in row["tasks"]} for row in rows]
    for budget, least in ((12_000, 0.95), (3000, 0.92)):
        shown = tools_shown(tools, [row["goal"] for row in rows], budget)
        found = [want & got for want, got in zip(needed, shown, strict=True)]
        hits, total = sum(map(len, found)), sum(map(len, needed))
        whole = sum(want == got for want, got in zip(needed, found, strict=True))
        print(
            f"{len(pool)} tools, budget {budget}: {hits}/{total} tools shown, all for {whole}/{len(rows)} goals"
        )
        assert hits / total >= least
