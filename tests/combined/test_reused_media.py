"""A call that gets an earlier call's result gets the images and files that came with it."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import given

IMAGE = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}
BLOCKS = [{"type": "text", "text": "Signed"}, IMAGE]
JOB = {"id": "job", "subject": "Sign", "owner": "clerk"}
artifacts = pytest.mark.parametrize(
    "artifact", [None, {"n": 1}, {"structured_content": {"n": 1}}], ids=["none", "plain", "mcp"]
)


def signing(artifact):
    signed = []

    @tool(response_format="content_and_artifact")
    def sign(name: str):
        """Sign."""
        signed.append(name)
        return BLOCKS, artifact

    sign.metadata = {"side_effects": True}
    return sign, signed


def what_it_sees(call):
    return "An image." if IMAGE in call.messages[-1].content_blocks else "No image."


def down(_):
    raise ValueError("503")


def gives_up(_):
    return "FAILED: Lost."


def calls_then(*endings):
    """Calls the tool in each conversation, and ends each in the next of these ways."""
    left = list(endings)
    return ScriptedModel(
        lambda call: tool_call("sign", name="ann") if len(call.messages) == 1 else left.pop(0)(call)
    )


def signs_then(ending):
    return lambda call: program('sign("ann")') if len(call.messages) <= 2 else f"ANSWER: {ending(call)}"


@artifacts
@pytest.mark.parametrize("kind", ["agent", "agent with a mark", "plan agent"])
def test_an_owners_next_try_sees_the_image(run, artifact, kind):
    sign, signed = signing(artifact)
    if kind == "plan agent":
        first, second = (
            create_plan_agent(ScriptedModel(signs_then(ending)), [sign]) for ending in (down, what_it_sees)
        )
    else:
        first, second = (create_agent(calls_then(ending), [sign]) for ending in (down, what_it_sees))
    agent = create_plan_agent(
        None,
        [sign],
        agents={"clerk": first.with_fallbacks([second])},
        at_most_once=["sign"] if kind == "agent with a mark" else [],
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    [task] = run(agent, given(JOB))["tasks_context"]["tasks"]
    assert (task["result"], signed) == ("An image.", ["ann"])


@artifacts
@pytest.mark.parametrize("first", ['sign("ann")\n1 / 0', 'clerk("Sign")'], ids=["by a task", "by the owner"])
def test_an_owner_under_a_later_plan_sees_the_image(run, artifact, first):
    sign, signed = signing(artifact)
    model = calls_then(gives_up, what_it_sees) if "clerk" in first else calls_then(what_it_sees)
    plans = ScriptedModel([program(first), program('answer(clerk("Try again"))')])
    out = run(create_plan_agent(plans, [sign], agents={"clerk": create_agent(model, [sign])}), GOAL)
    assert (out["messages"][-1].text, signed) == ("An image.", ["ann"])


@artifacts
@pytest.mark.parametrize("first", ['sign("ann")\n1 / 0', 'clerk("Sign")'], ids=["by a task", "by the owner"])
def test_a_task_of_a_later_plan_has_the_image(run, artifact, first):
    sign, signed = signing(artifact)
    clerk = create_agent(calls_then(gives_up), [sign])
    plans = ScriptedModel([program(first), program('again = sign(name="ann")'), "ANSWER: Signed."])
    out = run(create_plan_agent(plans, [sign], agents={"clerk": clerk}), GOAL)
    last = [task for task in out["tasks_context"]["tasks"] if task.get("tool") == "sign"][-1]
    assert (last["content"] if artifact else last["result"], signed) == (BLOCKS, ["ann"])
