"""A failed program that is restated after a look-up, or as a JSON plan. The model is scripted."""

import itertools

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import Spy, add, call, echo, fail, plan

BROKEN = program("echo('order')", "fail()")
MENDED = program("echo('order')", "echo('tell')")
WITH_RULES = "clerk('File', [one] + [rules])"


def echoed(run, *replies, **options):
    """Nothing is known of the side effects of `echo`."""
    agent, _, spy = scripted(*replies, "ANSWER: Done.", functions=[add, echo, fail], **options)
    assert run(agent, GOAL)["status"] == "completed"
    return [args["value"] for name, args in spy.calls if name == "echo"]


def test_a_look_up_in_between_does_not_make_the_calls_new(run):
    reads = {"add": ToolOptions(side_effects=False)}
    assert echoed(run, BROKEN, program("print(add(1, 2))"), MENDED, tool_options=reads) == ["order", "tell"]


def test_a_call_that_may_have_changed_something_does(run):
    assert echoed(run, BROKEN, program("print(add(1, 2))"), MENDED) == ["order", "order", "tell"]


@pytest.mark.parametrize(
    "look", ["print(ask('Read'))", "print([ask('Read', n) for n in [1]])", "for n in [1]: print(ask('Read'))"]
)
def test_a_question_to_the_model_is_a_look_up(run, look):
    assert echoed(run, BROKEN, program(look), "Words.", MENDED) == ["order", "tell"]


def test_unless_the_model_makes_a_call_that_may_have_changed_something(run):
    asks = program("print(ask('Add', tools=[add]))"), tool_call("add", a=1, b=2), "Three."
    assert echoed(run, BROKEN, *asks, MENDED) == ["order", "order", "tell"]


def test_a_json_plan_gets_the_results_of_the_program_that_it_mends(run):
    mended = plan(call("a", "echo", value="order"), call("b", "echo", value="tell"))
    assert echoed(run, BROKEN, mended) == ["order", "tell"]


@pytest.mark.parametrize(
    ("asking", "sent"),
    [("ask('Write')", ["Hello."]), ("ask('Write', tools=[add])", ["Hello.", "Hi."])],
)
def test_a_finished_stage_that_is_restated_keeps_its_words_unless_they_may_rest_on_a_tool(run, asking, sent):
    stage = program(f"print(echo({asking}))")
    again = [program(f"print(echo({asking}), add(1, 2))"), *sent[1:]]
    options = {"echo": ToolOptions(side_effects=True)}
    assert echoed(run, stage, "Hello.", *again, tool_options=options) == sent


def test_a_call_that_a_later_stage_makes_again_is_not_given_the_same_words(run):
    stage = program("print(echo(ask('Write')))")
    assert echoed(run, stage, "Hello.", stage, "Hi.") == ["Hello.", "Hi."]


@pytest.mark.parametrize("look", ["search({!r})", "[search(word) for word in [{!r}]]"])
@pytest.mark.parametrize(
    ("end", "word", "sent"),
    [("fail()", "a", ["Hi"]), ("fail()", "b", ["Hi", "Hello"]), ("print(1)", "a", ["Hi", "Hello"])],
    ids=["restated", "another look-up", "a later stage"],
)
def test_a_restated_ask_keeps_its_words_when_the_text_beside_its_data_changes(run, look, end, word, sent):
    times, wordings, spy = itertools.count(), iter(["Hi", "Hello"]), Spy(echo, fail, add)

    @tool(response_format="content_and_artifact")
    def search(word: str):
        """Search."""
        return f"1 row in {next(times)} ms", {"rows": [1]}

    replies = [
        program(f"found = {look.format(one)}", "echo(ask('Word it', found))", last)
        for one, last in [("a", end), (word, "add(1, 2)")]
    ]
    model = ScriptedModel([*replies, "ANSWER: Done."], executor=lambda _: next(wordings))
    options = {"search": ToolOptions(side_effects=False), "echo": ToolOptions(side_effects=True)}
    run(create_plan_agent(model, [search, *spy.tools], tool_options=options), GOAL)
    assert [args["value"] for name, args in spy.calls if name == "echo"] == sent


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("for one in found:\n fail_on(clerk('File', one))", "clerk('File', one)", 1),
        ("clerk('File', {'rows': 1})\nfail_on('it')", "clerk('File', found[0])", 1),
        ("clerk('File', found[0])\nfail_on('it')", "clerk('File', [search(n) for n in [2]][0])", 2),
        (f"rules = rulebook()\nfor one in found:\n fail_on({WITH_RULES})", WITH_RULES, 1),
        (
            f"rules = rulebook()\none = {{'rows': 1}}\nfail_on({WITH_RULES})",
            f"one = found[0]\n{WITH_RULES}",
            1,
        ),
        (f"rules = rulebook()\none = found[0]\nfail_on({WITH_RULES})", f"one = search(2)\n{WITH_RULES}", 2),
    ],
    ids=["copy", "spelled out", "another page", "partly a copy", "partly spelled out", "partly another page"],
)
def test_an_owner_is_not_asked_again_because_only_one_program_traces_its_data(run, first, second, count):
    filed = []

    @tool(response_format="content_and_artifact")
    def search(number: int):
        """Search."""
        return f"Page {number}", {"rows": 1}

    @tool(response_format="content_and_artifact")
    def rulebook():
        """Read the rules."""
        return "File by date.", {"rules": 1}

    def fail_on(text: str):
        """Fail."""
        raise ValueError(text)

    def clerk(state):
        filed.append(state)
        return {"messages": [AIMessage("Filed.")]}

    replies = [program("found = [search(n) for n in [1]]", first), program(second), "ANSWER: Done."]
    agents = {"clerk": RunnableLambda(clerk)}
    run(create_plan_agent(ScriptedModel(replies), [search, rulebook, fail_on], agents=agents), GOAL)
    assert len(filed) == count


def test_but_it_reads_the_new_text_if_no_call_was_made_on_its_words(run):
    texts, spy = iter(["old", "new"]), Spy(echo, fail)

    @tool(response_format="content_and_artifact")
    def read():
        """Read."""
        return f"{next(texts)} text", {"path": "a.md"}

    start = "echo('begin')", "page = read()", "words = ask('Word it', page)"
    replies = [program(*start, "fail()"), program(*start, "echo(words)"), "ANSWER: Done."]
    model = ScriptedModel(replies, executor=lambda asked: "New" if "new text" in asked.text else "Old")
    run(
        create_plan_agent(model, [read, *spy.tools], tool_options={"read": ToolOptions(side_effects=False)}),
        GOAL,
    )
    assert [args["value"] for name, args in spy.calls if name == "echo"] == ["begin", "New"]


@pytest.mark.parametrize(
    "post",
    [
        "clerk('Post', words)",
        "[clerk('Post', one) for one in [words]]",
        "for one in [words]: clerk('Post', one)",
    ],
)
def test_an_owner_that_was_given_its_words_counts_as_such_a_call(run, post):
    times, posted = itertools.count(), []

    @tool(response_format="content_and_artifact")
    def search():
        """Search."""
        return f"1 row in {next(times)} ms", {"rows": [1]}

    def clerk(state):
        posted.append(state["messages"][-1])
        return {"messages": [AIMessage("Posted.")]}

    start = "found = search()", "words = ask('Word it', found)", post
    replies = [program(*start, "fail()"), program(*start, "add(1, 2)"), "ANSWER: Done."]
    agent = create_plan_agent(
        ScriptedModel(replies, executor=lambda _: f"Wording {next(times)}"),
        [search, fail, add],
        agents={"clerk": RunnableLambda(clerk)},
        tool_options={"search": ToolOptions(side_effects=False)},
    )
    assert (run(agent, GOAL)["status"], len(posted)) == ("completed", 1)
