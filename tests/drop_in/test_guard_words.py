"""A guard's own words are the answer of each turn that it ends."""

from langchain.agents.middleware import before_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_agent
from planloom.testing import ScriptedModel


def test_a_guard_may_end_two_turns_in_the_same_words(run):
    @before_agent(can_jump_to=["end"])
    def guard(state, runtime):
        return {"jump_to": "end", "messages": [AIMessage("No.")]}

    agent = create_agent(ScriptedModel(), middleware=[guard], checkpointer=InMemorySaver())
    run(agent, {"messages": "Please"})
    assert [one.text for one in run(agent, {"messages": "Do"})["messages"]] == ["Please", "No.", "Do", "No."]
