"""Where plain words count as the answer, a model that gives up or asks in them is heard. The model is scripted."""

import pytest
from langchain.agents.middleware import after_model, before_model
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from planloom import create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import add, answer, ending

LOOK = program("print(add(1, 2))")
GIVING_UP = [
    'It gave {"stock": 0}.\nUNABLE: None is left.',
    "It gave:\n```\nstock 0\n```\nUNABLE: None is left.",
    "**UNABLE: None is left.**",
    "UNABLE : Il n'en reste aucun.",
    "UNABLE\uff1a没有库存。",
    "__UNABLE:__ None is left.",
    "## UNABLE\nNone is left.",
    "**UNABLE**\n\nNone is left.",
    "UNABLE - None is left.",
    "I looked twice. UNABLE: None is left.",
    "I looked.\n`UNABLE:` None is left.",
    "It gave ```[0,\n0]```\nUNABLE: None is left.\n```\nlog\n```",
    "It gave:\n```\nstock 0\n```.\nUNABLE: None is left.\n```\nlog\n```",
    "It gave:\n````\n```\n````\nUNABLE: None is left.",
    "It gave:\n````\nstock 0\n```\nUNABLE: None is left.",
    "It gave: ```\nstock 0```\nUNABLE: None is left.\n```\nlog\n```",
    "It gave ```0```\nUNABLE: None is left.\n```\nlog\n```",
    "The draft:\n```markdown\n```sh\nls\n```\n```\nUNABLE: None is left.\n```json\n{}\n```",
    "It gave ``` 0 ```.\nUNABLE: None is left.\n```\nlog\n```",
    "It gave:\n```\nstock 0\n```Sorry\nUNABLE: None is left.\n```\nlog\n```",
    "I ran:\n```\ngrep '```' page\n```\nUNABLE: None is left.\n```\nlog\n```",
]


def reviewed_by(reply, *middleware):
    return create_agent(ScriptedModel([LOOK, reply]), [add], middleware=middleware)


def summarized_by(reply):
    models = {"summarizer": ScriptedModel([reply])}
    return create_plan_agent(ScriptedModel([LOOK, "ANSWER: Three."]), [add], models=models)


@pytest.mark.parametrize("build", [reviewed_by, summarized_by])
@pytest.mark.parametrize(
    "reply",
    [
        *GIVING_UP,
        "Unable: None is left.",
        "`UNABLE:` None is left.",
        "Unable: None is left.\nANSWER: Three.",
        "ANSWER: Three were sent.\nUNABLE: None is left.",
    ],
)
def test_giving_up_counts_after_quoted_data_and_in_bold(run, build, reply):
    out = run(build(reply), GOAL)
    assert ending(out) == ("partial", "review_unsatisfied")
    assert answer(out).startswith(reply.removeprefix("ANSWER: "))


@pytest.mark.parametrize("reply", GIVING_UP)
def test_giving_up_outlasts_a_hook_that_rewords_it(run, reply):
    @after_model
    def reword(state, runtime):
        last = state["messages"][-1]
        return {"messages": [AIMessage("Sorry.", id=last.id)]} if last.text else None

    out = run(reviewed_by(reply, reword), GOAL)
    assert (answer(out), out["status"]) == ("Sorry.", "partial")


@pytest.mark.parametrize("build", [reviewed_by, summarized_by])
@pytest.mark.parametrize(
    "reply",
    [
        "The log says:\n```\nUNABLE: no disk\n```",
        "The log says UNABLE: no disk.",
        "The log ends there. UNABLE is its last word.",
        'The log says "Check done. UNABLE: no disk".',
        "The log says:\n> Check done. UNABLE: no disk",
        "| id | note |\n| 1 | Tried. UNABLE: no disk |",
        "The value is `Status.UNABLE`",
        "A pilot may reply:\n1. WILCO\n2. UNABLE",
        "Your quiz:\n1. QUESTION: What is 1 + 2?\n2. QUESTION: What is 2 + 2?",
        "The ticket's category is:\n\n**QUESTION**",
        "QUESTION",
        "The page says:\n````\n```\nUNABLE: no disk\n```\n````",
        "The page says:\n```markdown\n```text\nUNABLE: no disk\n```\n```",
        "The page says:\n~~~\n```\nlog\n```\nUNABLE: no disk\n~~~",
        "The page says:\n```markdown\n```sh\nls\n```\nUNABLE: no disk\n```",
        "Use ``` to quote:\n```\nUNABLE: no disk\n```",
    ],
)
def test_a_quoted_line_gives_nothing_up(run, build, reply):
    out = run(build(reply), GOAL)
    assert (answer(out), out["status"]) == (reply, "completed")


@pytest.mark.parametrize("is_reworded", [False, True])
@pytest.mark.parametrize("reply", [reply.replace("UNABLE", "QUESTION") for reply in GIVING_UP])
def test_a_question_counts_after_quoted_data_and_in_bold(run, reply, is_reworded):
    @after_model
    def reword(state, runtime):
        last = state["messages"][-1]
        return {"messages": [AIMessage("Which?", id=last.id)]} if last.text and is_reworded else None

    out = run(reviewed_by(reply, reword), GOAL)
    assert (answer(out), out["status"]) == ("Which?" if is_reworded else reply, "needs_input")
    assert run(reviewed_by(reply), GOAL)["status"] == "needs_input"


@pytest.mark.parametrize("middleware", [[], [after_model(lambda state, runtime: None)]])
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("**ANSWER: Three.**", "completed"),
        ("**QUESTION: Which one?**", "needs_input"),
        ("**UNABLE: None is left.**", "partial"),
        ("**ANSWER: Three.**\n**UNABLE: None was sent.**", "partial"),
        ("**UNABLE: None was sent.**\nANSWER: Three.", "partial"),
    ],
)
def test_a_marker_in_a_bold_line_counts_where_plain_words_do_not(run, reply, status, middleware):
    out = run(create_plan_agent(ScriptedModel([LOOK, reply]), [add], middleware=middleware), GOAL)
    assert (out["status"], out["usage"]["model_calls"]) == (status, 2)
    assert answer(out).startswith(reply)


@pytest.mark.parametrize(
    ("reply", "status"),
    [("**QUESTION: Which one?**", "needs_input"), ("A quiz:\n**QUESTION: What is 1 + 2?**", "completed")],
)
def test_a_summarizer_asks_only_at_the_start(run, reply, status):
    out = run(summarized_by(reply), GOAL)
    assert (answer(out), out["status"]) == (reply, status)


@pytest.mark.parametrize("build", [reviewed_by, summarized_by])
@pytest.mark.parametrize(
    "reply",
    [
        "Flashcards:\n**QUESTION: What is 1 + 2?**\n**ANSWER: 3**",
        "**QUESTION: What is 1 + 2?**\n\n**ANSWER: 3**",
        "A card for {1, 2}:\nQUESTION: What is the sum?\nANSWER: 3",
    ],
)
def test_a_question_that_the_reply_answers_waits_for_nobody(run, build, reply):
    out = run(build(reply), GOAL)
    assert (answer(out), out["status"]) == (reply, "completed")


def test_a_json_plan_whose_only_answer_gives_up_falls_short(run):
    out = run(create_plan_agent(ScriptedModel([{"tasks": [], "answer": "UNABLE: None is left."}])), GOAL)
    assert out["status"] == "failed"
    assert answer(out).startswith("None is left.")


def test_its_references_are_filled_in(run):
    model = ScriptedModel([{"tasks": [], "answer": "UNABLE: Only ${inputs.stock} are left."}])
    out = run(create_plan_agent(model), GOAL | {"inputs": {"stock": 3}})
    assert (out["status"], answer(out)) == ("failed", "Only 3 are left.")


@pytest.mark.parametrize("words", ["QUESTION: Which one?", "\nQUESTION: Which one?\n"])
def test_one_that_asks_waits_for_an_answer(run, words):
    out = run(create_plan_agent(ScriptedModel([{"tasks": [], "answer": words}])), GOAL)
    assert (out["status"], answer(out)) == ("needs_input", "Which one?")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("Here are ${inputs.n}.\nQUESTION: What is 2+2?", "completed"),
        ("I have ${inputs.n}.\nUNABLE: I need 5.", "failed"),
    ],
)
def test_past_its_start_only_giving_up_counts_and_no_words_are_lost(run, words, status):
    out = run(create_plan_agent(ScriptedModel([{"tasks": [], "answer": words}])), GOAL | {"inputs": {"n": 3}})
    assert (out["status"], answer(out)) == (status, words.replace("${inputs.n}", "3"))


@pytest.mark.parametrize("middleware", [[], [after_model(lambda state, runtime: None)]])
@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>',
        '{"name": "add", "parameters": {"a": 1, "b": 2}}',
        '<invoke name="add">\n<parameter name="a">1</parameter>\n</invoke>',
        "<function=add>\n<parameter=a>1</parameter>\n</function>",
        "[add(a=1, b=2)]",
        "```\n[add(n, 2) for n in [1]]\n```",
        "Adding them.\nsums = [add(n, 2) for n in [1]]",
        "```tool_code\ntotal=add(1, 2)\n```",
        "```python add(1, 2)```",
        "```tool_code\ndefault_api.add(a=1, b=2)\n```",
    ],
)
def test_a_tool_call_that_is_left_in_the_text_is_no_answer(run, reply, middleware):
    out = run(create_agent(ScriptedModel([reply, LOOK, "Three."]), [add], middleware=middleware), GOAL)
    assert (out["status"], answer(out), out["usage"]["tool_calls"]) == ("completed", "Three.", 1)


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>',
        '<invoke name="add">\n<parameter name="a">1</parameter>\n</invoke>',
        "<function=add>\n<parameter=a>1</parameter>\n</function>",
        "default_api.add(a=1, b=2)",
    ],
)
def test_nor_is_it_a_steps_result_until_the_tool_has_been_called(run, reply):
    written = program("ask('Add them', None, tools=[add])", "answer('Added.')")
    model = ScriptedModel([written], executor=[reply, tool_call("add", a=1, b=2), reply])
    out = run(create_plan_agent(model, [add]), GOAL)
    assert (out["status"], out["usage"]["tool_calls"]) == ("completed", 1)


def test_a_step_may_quote_its_call_after_a_hook_has_summarized_it(run):
    @before_model
    def summarize(state, runtime):
        if state["messages"][-1].type == "tool":
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("You added them.")]}
        return None

    written = program("ask('Add them', None, tools=[add])", "answer('Added.')")
    call = tool_call("add", a=1, b=2)
    model = ScriptedModel([written], executor=[call, "I ran default_api.add(a=1, b=2).", call, "Three."])
    out = run(create_plan_agent(model, [add], middleware=[summarize]), GOAL)
    assert (out["status"], out["usage"]["tool_calls"]) == ("completed", 1)


def test_a_step_may_give_a_call_as_data(run):
    found = "found = ask('Read the log', None, returns={'name': str, 'arguments': dict}, tools=[add])"
    reply = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
    model = ScriptedModel([program(found, "answer(found['name'])")], executor=[reply])
    out = run(create_plan_agent(model, [add]), GOAL)
    assert (out["status"], answer(out), out["usage"]["tool_calls"]) == ("completed", "add", 0)
