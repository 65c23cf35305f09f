"""What `planloom.adapter.answers` relies on in LangGraph."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from planloom.adapter.answers import answer_to, answers_for, with_bare_answer_for
from tests.support.harness import THREAD


def test_an_answer_is_known_by_the_id_of_its_question():
    @entrypoint(checkpointer=InMemorySaver())
    def asks(_):
        return [answer_to("Who?"), answer_to("Who else?")]

    [first] = asks.invoke(1, THREAD)["__interrupt__"]
    for _ in range(2):  # A repeat does not answer the next question.
        [second] = asks.invoke(Command(resume={first.id: "Bob"}), THREAD)["__interrupt__"]
    assert asks.invoke(Command(resume={second.id: "Ann"}), THREAD) == [("Bob", first.id), ("Ann", second.id)]


def test_a_bare_answer_can_be_kept_from_a_question_in_a_subgraph():
    wanted = []
    inner = StateGraph(MessagesState).add_node("ask", lambda _: {"messages": [interrupt("Who?")]})
    graph = inner.add_edge(START, "ask").compile(checkpointer=False)

    @entrypoint(checkpointer=InMemorySaver())
    def asks(_):
        config = with_bare_answer_for(get_config(), wanted.__contains__)
        return graph.invoke({"messages": []}, config)["messages"][-1].text

    asks.invoke(1, THREAD)
    assert "__interrupt__" in asks.invoke(Command(resume="Bob"), THREAD)
    wanted.append("Who?")
    assert asks.invoke(Command(resume="Ann"), THREAD) == "Ann"


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_can_be_read_without_asking_again(by_id):
    open_ids = []

    @entrypoint(checkpointer=InMemorySaver())
    def asks(_):
        return answers_for(open_ids) or interrupt("Who?")

    [pause] = asks.invoke(1, THREAD)["__interrupt__"]
    open_ids.append(pause.id)
    assert asks.invoke(Command(resume={pause.id: "Bob"} if by_id else "Bob"), THREAD) == {pause.id: "Bob"}
