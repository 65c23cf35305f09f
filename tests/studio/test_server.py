"""What Studio does, done through `langgraph_sdk` against the real server. The model is scripted."""

import pytest

from tests.support.harness import SATISFIED, call, given, plan, results, statuses
from tests.support.openai_server import unauthorized

GRAPH = "planloom"
NODES = {"planner", "executor", "reviewer", "replanner", "summarizer"}
ASKS = {"approve_plan": True}
SUMS = given(call("t1", "calculator", expression="2 + 3"), call("t2", "calculator", expression="${t1} * 10"))


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


def assistant(client, **settings):
    return client.assistants.create(GRAPH, context=settings)["assistant_id"]


def nodes(drawing):
    return {node["id"] for node in drawing["nodes"]} - {"__start__", "__end__"}


def said(out):
    return out["messages"][-1]["content"]


def error_of(client, thread, name, **options):
    [error] = [part.data for part in client.runs.stream(thread, name, **options) if part.event == "error"]
    return error["message"]


def test_the_graph_has_five_nodes_and_labelled_edges(client):
    drawing = client.assistants.get_graph(assistant(client))
    assert nodes(drawing) == NODES
    assert {
        (edge["source"], edge["data"], edge["target"]) for edge in drawing["edges"] if edge.get("conditional")
    } == {
        *((source, "run tasks", "executor") for source in ("planner", "reviewer", "replanner")),
        *((source, "write the answer", "summarizer") for source in ("planner", "reviewer", "replanner")),
        ("reviewer", "revise the plan", "replanner"),
    }
    assert nodes(client.assistants.get_graph(assistant(client, **ASKS))) == NODES | {"approval"}


def test_the_forms_are_simple(client):
    schemas = client.assistants.get_schemas(assistant(client))
    assert list(schemas["input_schema"]["properties"]) == ["messages", "tasks_context", "inputs"]
    assert not schemas["input_schema"].get("required")
    assert {"messages", "status", "todos"} <= schemas["output_schema"]["properties"].keys()
    assert {"messages", "tasks_context"} <= schemas["state_schema"]["properties"].keys()
    settings = schemas["context_schema"]["properties"]
    assert {"model", "approve_plan", "max_plan_revisions", "max_tokens"} <= settings.keys()
    assert settings["review"]["enum"] == ["auto", "end", "each", "failures"]


def test_templates_run_with_no_model_over_several_turns(client, thread, model_server):
    before = len(model_server.requests)
    turns = ["What is 15% of 240?", "比较各地区的销售额", "Show sales in a region", "North", "Write a poem"]
    outs = [
        client.runs.wait(thread, GRAPH, input={"messages": [{"type": "human", "content": text}]})
        for text in turns
    ]
    assert [out["status"] for out in outs] == ["completed", "completed", "needs_input", "completed", "failed"]
    assert said(outs[0]) == "15% of 240 is 36."
    spoken = [one for one in outs[-1]["messages"] if one["type"] != "tool" and not one.get("tool_calls")]
    assert [message["type"] for message in spoken] == ["human", "ai"] * 5
    assert len(model_server.requests) == before


def test_a_run_needs_no_thread(client):
    assert results(client.runs.wait(None, GRAPH, input=SUMS)) == {"t1": 5, "t2": 50}


def test_a_run_streams_its_nodes_tasks_and_answer(client, thread):
    parts = list(
        client.runs.stream(thread, GRAPH, input=SUMS, stream_mode=["updates", "custom", "messages-tuple"])
    )
    data = {
        kind: [part.data for part in parts if part.event == kind]
        for kind in ("updates", "custom", "messages")
    }
    assert [node for update in data["updates"] for node in update] == [
        "planner",
        "executor",
        "reviewer",
        "summarizer",
    ]
    assert [event["id"] for event in data["custom"] if event.get("status") == "completed"] == ["t1", "t2"]
    state = client.threads.get_state(thread)["values"]
    streamed = [message for message, _ in data["messages"]]
    assert "".join(one["content"] for one in streamed if one["type"] != "tool") == said(state)
    assert [
        one["content"] if one["type"] == "tool" else one["tool_call_chunks"][0]["name"]
        for one in streamed
        if one["type"] == "tool" or any(part["name"] for part in one.get("tool_call_chunks", ()))
    ] == ["calculator", "5", "calculator", "50"]
    assert {one["id"] for one in streamed} == {one["id"] for one in state["messages"]}
    assert results(state) == {"t1": 5, "t2": 50}


@pytest.mark.parametrize(
    ("reply", "status"), [("yes", "completed"), ({"decisions": [{"type": "reject"}]}, "rejected")]
)
def test_a_plan_waits_for_approval(client, thread, reply, status):
    careful = assistant(client, **ASKS)
    client.runs.wait(thread, careful, input=SUMS)
    state = client.threads.get_state(thread)
    assert (state["next"], results(state["values"])) == (["approval"], {})
    assert state["interrupts"][0]["value"]["action_requests"][0]["name"] == "approve_plan"
    assert client.runs.wait(thread, careful, command={"resume": reply})["status"] == status


def test_a_pause_can_be_answered_after_approval_is_switched_off(client, thread):
    client.runs.wait(thread, GRAPH, input=SUMS, context=ASKS)
    out = client.runs.wait(thread, GRAPH, command={"resume": "no"}, context={"approve_plan": False})
    assert (out["status"], results(out)) == ("rejected", {})


def test_an_edited_plan_is_the_one_that_runs(client, thread):
    client.runs.wait(thread, GRAPH, input=SUMS, interrupt_before=["executor"])
    client.threads.update_state(thread, given({"id": "t1", "args": {"expression": "7"}}))
    assert results(client.runs.wait(thread, GRAPH)) == {"t1": 7, "t2": 70}


def test_a_plan_that_is_edited_while_it_waits_still_needs_approval(client, thread):
    careful = assistant(client, **ASKS)
    client.runs.wait(thread, careful, input=SUMS)
    client.threads.update_state(thread, given({"id": "t1", "args": {"expression": "7"}}))
    [pause] = client.runs.wait(thread, careful)["__interrupt__"]
    assert pause["value"]["action_requests"][0]["args"]["tasks"][0]["args"] == {"expression": "7"}
    assert results(client.runs.wait(thread, careful, command={"resume": True})) == {"t1": 7, "t2": 70}


def test_a_fork_runs_its_own_plan_and_leaves_the_first_run(client, thread):
    client.runs.wait(thread, GRAPH, input=SUMS)
    history = client.threads.get_history(thread)
    [planned] = [state for state in history if state["next"] == ["executor"]]
    edit = given({"id": "t1", "args": {"expression": "7"}})
    fork = client.threads.update_state(thread, edit, checkpoint=planned["checkpoint"])
    out = client.runs.wait(thread, GRAPH, checkpoint=fork["checkpoint"])
    assert (results(out), len(out["messages"])) == ({"t1": 7, "t2": 70}, 5)
    assert results(client.threads.get_state(thread, history[0]["checkpoint"])["values"]) == {
        "t1": 5,
        "t2": 50,
    }
    assert results(client.runs.wait(thread, GRAPH, checkpoint=planned["checkpoint"])) == {"t1": 5, "t2": 50}


@pytest.mark.parametrize("as_config", [False, True])
def test_limits_are_settings_and_empty_fields_are_none(client, thread, as_config):
    settings = {"max_tool_calls": 1, "model": "", "max_tokens": ""}
    options = {"config": {"configurable": settings}} if as_config else {"context": settings}
    out = client.runs.wait(thread, GRAPH, input=SUMS, **options)
    assert (out["stop_reason"], statuses(out)) == ("max_tool_calls", {"t1": "completed", "t2": "skipped"})


@pytest.mark.parametrize(("review", "reviews"), [("end", [SATISFIED]), ("failures", [])])
def test_the_chosen_model_plans_what_no_template_fits(client, thread, model_server, review, reviews):
    model_server.script += [plan(call("t1", "calculator", expression="6 * 7")), *reviews, "It is 42."]
    settings = {"model": "openai:scripted", "review": review}
    out = client.runs.wait(thread, GRAPH, input={"messages": "Six sevens?"}, context=settings)
    assert (out["status"], said(out), results(out)) == ("completed", "It is 42.", {"t1": 42})
    assert model_server.script == []


def test_the_chosen_model_can_write_a_program(client, thread, model_server):
    model_server.script += ['```python\nn = calculator("6 * 7")\nanswer(f"It is {n}.")\n```']
    settings = {"model": "openai:scripted"}
    out = client.runs.wait(thread, GRAPH, input={"messages": "Six sevens?"}, context=settings)
    assert (out["status"], said(out), model_server.script) == ("completed", "It is 42.", [])


def test_a_bad_model_fails_its_run_and_nothing_else(client, thread):
    broken = assistant(client, model="nonsense")
    assert "The model 'nonsense' cannot be set up" in error_of(client, thread, broken, input=SUMS)
    assert nodes(client.assistants.get_graph(broken)) == NODES
    assert client.assistants.get_schemas(broken)["context_schema"]
    assert client.threads.get_state(thread)["next"] == []
    assert client.runs.wait(thread, GRAPH, input=SUMS)["status"] == "completed"


def test_a_refused_key_is_named_and_the_run_resumes(client, thread, model_server):
    model_server.script += [unauthorized(), plan(answer="Hello.")]
    named = assistant(client, model="openai:scripted")
    error = error_of(client, thread, named, input={"messages": "Hi"})
    assert "401 - Incorrect API key" in error
    assert said(client.runs.wait(thread, named)) == "Hello."


def test_bad_input_is_explained(client, thread):
    assert "did you mean 'calculator'" in error_of(
        client, thread, GRAPH, input=given(call("t1", "calculater"))
    )
    assert "no goal and no plan" in error_of(
        client, thread, GRAPH, input={"messages": [], "tasks_context": {}}
    )


def test_todos_show_what_is_in_progress(client, thread):
    parts = client.runs.stream(thread, GRAPH, input=SUMS, stream_mode="values")
    lists = [
        [todo["status"] for todo in part.data.get("todos", ())] for part in parts if part.event == "values"
    ]
    assert ["in_progress", "pending"] in lists
    assert lists[-1] == ["completed", "completed"]


def test_an_app_written_for_langchain_is_served(client, thread, model_server):
    model_server.script += ["```python\nprint(refund(7, find_order(7)['price']))\n```", "ANSWER: Refunded."]
    options = {"context": {"name": "Ann"}}
    request = {
        "messages": [{"role": "user", "content": "Refund order 7 for ann@example.com"}],
        "refunded": [1],
    }
    [pause] = client.runs.wait(thread, "support", input=request, **options)["__interrupt__"]
    assert pause["value"]["action_requests"][0]["args"] == {"number": 7, "amount": 40}
    out = client.runs.wait(
        thread, "support", command={"resume": {"decisions": [{"type": "approve"}]}}, **options
    )
    assert [message["type"] for message in out["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert (said(out), out["refunded"]) == ("Refunded.", [1, 7])
    assert "ann@" not in str(model_server.requests[-2:])
