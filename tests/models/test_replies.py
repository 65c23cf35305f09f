"""Messy replies, each kind of them. The cases here are made up and model-labelled."""

import json
from random import Random

import pytest
from hypothesis import given as for_any
from hypothesis import settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from planloom import create_plan_agent
from planloom.errors import PlanError
from planloom.providers.structured import read_value
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    SATISFIED,
    TOOLS,
    Spy,
    add,
    answer,
    call,
    ending,
    given,
    multiply,
    plan,
    read_jsonl,
    results,
)

GOAL = {"messages": "Work it out"}
T1, T2 = call("t1", "add", a=2, b=450), call("t2", "multiply", a="${t1}", b=3)
GOOD = json.dumps(plan(T1, T2))
DRAFT = json.dumps(plan(call("t1", "multiply", a=9, b=9)))
CALLS = [("add", {"a": 2, "b": 450}), ("multiply", {"a": 452, "b": 3})]
NOTHING = plan(answer="Nothing to do.")


def ended(content, **metadata):
    return AIMessage(content, response_metadata=metadata)


def planned_from(reply, run):
    """The calls made from this one reply, and what the model was told if it was asked again."""
    spy = Spy(add, multiply)
    model = ScriptedModel(planner=[reply, NOTHING], summarizer=["Done."])
    out = run(create_plan_agent(model, spy.tools, review="failures"), GOAL)
    assert ending(out) == ("completed", None)
    asked = [made for made in model.calls if made.node == "planner"]
    return spy.calls, asked[1].messages[-1].text if len(asked) > 1 else None


def test_the_outside_replies(data_dir, run):
    rows = read_jsonl(data_dir / "model_replies.jsonl")
    assert len(rows) == 31
    for row in rows:
        calls, reask = planned_from(ended(row["content"], finish_reason=row["finish_reason"]), run)
        assert calls == [tuple(made) for made in row["expect"].get("calls", [])], row["name"]
        assert (reask is not None) == ("reask" in row["expect"]), row["name"]


READABLE = {
    "tilde fence": f"~~~json\n{GOOD}\n~~~",
    "unclosed fence": f"```JSON\r\n{GOOD}",
    "tags and a byte-order mark": f"\ufeff<plan>{GOOD}</plan>",
    "other JSON in the prose": f'add takes {{"a": 1, "b": 2}}, see [1] or ${{t1}}.\n{GOOD}\nIt\'s 5" long.',
    "Japanese prose": f"計画は「次」の通りです：\n{GOOD}。",
    "the same plan twice": f"{GOOD}\nAgain:\n{json.dumps(plan(T1, T2), indent=2)}",
    "a thought": f"<thinking>{DRAFT}</thinking>{GOOD}",
    "two thoughts": f"<think>{DRAFT}</think><THINK>{DRAFT[:30]}</THINK>\n{GOOD}",
    "a thought that the template opened": f"Maybe {DRAFT[:-9]} no.</think>{GOOD}",
    "a thought after the plan": f"{GOOD}\n<think>or {DRAFT}? No.</think>",
    "a thought between fences": f"<think>```json\n{DRAFT}\n```</think>```json\n{GOOD}\n```",
    "bracketed thought": f"[THINK]{DRAFT}[/THINK]{GOOD}",
    "channels": f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant<|channel|>final<|message|>{GOOD}",
    "tags as data": json.dumps(plan(T1 | {"subject": "Drop </think> and <think>"}, T2)),
    "a thinking block": AIMessage([{"type": "thinking", "thinking": DRAFT}, {"type": "text", "text": GOOD}]),
    "text in two blocks": AIMessage([{"type": "text", "text": GOOD[:50]}, GOOD[50:]]),
    "reasoning beside the content": AIMessage(GOOD, additional_kwargs={"reasoning_content": DRAFT}),
    "Python": repr(plan(T1 | {"blocked_by": None, "review": False}, T2)),
    "bare keys and comments": "{tasks: [ # two\n{id: 't1', tool: 'add', args: {a: 2, /* } */ b: 450,},},\n"
    f"// {DRAFT}\n{json.dumps(T2)},]}}",
    "a raw newline in a string": GOOD.replace('"id": "t1"', '"subject": "one\ntwo", "id": "t1"'),
    "encoded twice": json.dumps(GOOD),
    "tasks as a string": {"tasks": json.dumps([T1, T2])},
    "args as a string": plan(T1 | {"args": '{"a": 2, "b": 450}'}, T2),
    "numbers as text, ids as numbers": plan(
        call(7, "add", a="2", b="450"), call(8, "multiply", a="${7}", b=3)
    ),
    "other spellings": {"Tasks": [{"task_id": "t1", "toolName": "add", "arguments": T1["args"]}, T2]},
    "out of order": plan(T2, T1),
    "ids that start alike": plan(T1 | {"id": "t10"}, call("t1", "multiply", a="${t10}", b=3)),
    "a status of the model's own": plan(T1 | {"status": "completed", "result": 1}, T2),
    "step, tool, reason": [
        {"step": n, "tool": t, "reason": "why", "args": a} for n, (t, a) in enumerate(CALLS)
    ],
    "steps with parameters": {"steps": [{"tool": name, "parameters": args} for name, args in CALLS]},
    "wrapped in an object": {"response": plan(T1, T2)},
    "wrapped in a list": [plan(T1, T2)],
    "a tool call": tool_call("Plan", **plan(T1, T2)),
    "a tool call with a trailing comma": AIMessage(
        "", invalid_tool_calls=[{"name": "plan", "args": GOOD[:-1] + ",}", "id": "1", "error": None}]
    ),
    "a tool call left in the text": f'<tool_call>{{"name": "plan", "arguments": {GOOD}}}</tool_call>',
}

UNTRUSTED = {
    "cut in a number": (GOOD.partition("0}")[0], "cut off"),
    "cut after a task": (GOOD[: GOOD.index("}}") + 2], "cut off"),
    "whole, but at the token limit": (ended(GOOD, finish_reason="length"), "token limit"),
    "Anthropic's limit": (ended(GOOD, stop_reason="max_tokens"), "token limit"),
    "Ollama's limit": (ended(GOOD, done_reason="length"), "token limit"),
    "Gemini's limit": (ended(GOOD, finish_reason="MAX_TOKENS"), "token limit"),
    "the Responses API's limit": (
        ended(GOOD, incomplete_details={"reason": "max_output_tokens"}),
        "token limit",
    ),
    "filtered": (ended(GOOD, finish_reason="content_filter"), "stopped by the provider"),
    "only a draft": (f"<think>{DRAFT} or", "empty"),
    "a sound draft and a cut correction": (f"{DRAFT}\nSorry:\n{GOOD[:60]}", "cut off"),
    "closed too early": (f"{json.dumps(plan(T1))}, {json.dumps(T2)}]}}", "closed too early"),
    "two plans": (f"{DRAFT} or {GOOD}", "2 different"),
    "text and call disagree": (
        tool_call("plan", **plan(T1)).model_copy(update={"content": DRAFT}),
        "2 different",
    ),
    "a repeated key": (GOOD.replace('"b": 450', '"b": 1, "b": 450'), "twice"),
    "arithmetic": (GOOD.replace("450", "400 + 50"), "not valid"),
    "division that looks like a comment": (GOOD.replace("450", "900 // 2\n"), "not valid"),
    "a thousands separator": (GOOD.replace("450", "1,450"), "not valid"),
    "an ellipsis": (GOOD[:-2] + ", ...]}", "not valid"),
    "NaN": (GOOD.replace("450", "NaN"), "finite"),
    "overflow": (GOOD.replace("450", "1e999"), "finite"),
    "an unquoted reference": (GOOD.replace('"${t1}"', "${t1}"), "not valid"),
    "endless nesting": ('{"tasks":' + "[" * 100_000 + "]" * 100_000 + "}", "not valid"),
    "a cycle": (plan(call("t1", "add", a="${t2}", b=1), T2), "cycle"),
    "a repeated id": (plan(T1, T1 | {"tool": "multiply"}), "t1"),
    "an unknown reference": (plan(T1, call("t2", "add", a="${t11}", b=1)), "t11"),
    "an unknown tool": (plan(T1, call("t2", "power", a=1, b=1)), "power"),
    "a missing argument": (plan(T1, call("t2", "add", a=1)), "'b'"),
    "words for a number": (plan(T1, call("t2", "add", a="the sum", b=1)), "the sum"),
    "a call to a real tool": (tool_call("add", a=1, b=2), "no plan"),
    "blank": (" \n", "empty"),
    "a refusal": ("I can't help with that.", "no plan"),
    "no tasks and no answer": (plan(), "empty"),
    "an empty list": ("[]", "no plan"),
}


def invoke(agent, start):
    return agent.invoke(start)


@pytest.mark.parametrize("name", READABLE)
def test_a_reply_whose_meaning_is_plain_runs(name):
    assert planned_from(READABLE[name], invoke) == (CALLS, None)


@pytest.mark.parametrize("name", UNTRUSTED)
def test_a_reply_that_cannot_be_trusted_runs_nothing(name):
    reply, said = UNTRUSTED[name]
    calls, reask = planned_from(reply, invoke)
    assert calls == [] and said in reask


@settings(max_examples=30)
@for_any(st.integers(1, len(GOOD) - 1))
def test_no_part_of_a_plan_runs_even_with_no_finish_reason(length):
    assert planned_from(GOOD[:length], invoke)[0] == []


@settings(max_examples=30)
@for_any(
    st.lists(st.sampled_from([*"{}[],:'\"\\#\n", "//", "/*", "```", "<think>", "</think>", "None", "é"])).map(
        "".join
    ),
    st.sampled_from([json.dumps, repr]),
)
def test_no_repair_touches_the_inside_of_a_string(text, write):
    model = ScriptedModel([f"Here it is:\n{write(plan(call('t1', 'echo', value=text)))}", "Done."])
    assert results(create_plan_agent(model, TOOLS, review="failures").invoke(GOAL)) == {"t1": text}


def test_every_fault_is_named_and_three_tries_are_the_limit(run):
    bad = plan(call("t1", "power", a=1), call("t2", "add", a="${t9}"))
    model = ScriptedModel([bad, bad, bad])
    out = run(create_plan_agent(model, TOOLS), GOAL)
    assert ending(out) == ("failed", "invalid_plan") and "power" in answer(out)
    assert all(word in model.calls[1].messages[-1].text for word in ("power", "t9", "'b'"))
    assert [len(made.messages) for made in model.calls] == [2, 4, 4]  # Only the last try is sent back.


@pytest.mark.parametrize(
    "reply",
    [
        tool_call("Review", **SATISFIED),
        '<think>{"satisfied": false, "needs_revision": true}</think>```json\n{"satisfied": true}\n```',
        "Looks right. {'Satisfied': 'yes', 'needsRevision': False,}",
        {"review": SATISFIED},
    ],
)
def test_a_messy_review_is_read(reply):
    out = create_plan_agent(ScriptedModel([reply, "452"]), TOOLS).invoke(given(T1))
    assert ending(out) == ("completed", None)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Yes, satisfied.",
        '{"satisfied": true, "needs_revision": fal',
        {"satisfied": True, "needs_revision": True},
        {"satisfied": "mostly", "needs_revision": False},
        {"satisfied": None, "needs_revision": False},
        {"needs_revision": False},
        '<think>{"satisfied": true}',
        '{"satisfied": true} Or: {"satisfied": false, "needs_revision": true}',
    ],
)
def test_an_unusable_review_never_passes(reply):
    model = ScriptedModel(reviewer=[reply] * 3, summarizer=["452"])
    assert ending(create_plan_agent(model, TOOLS).invoke(given(T1))) == ("partial", "invalid_review")
    model.assert_finished()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>Is it 5?</think>\n\nIt is 452.", "It is 452."),
        ("Models wrap it in `<think>` and `</think>`. It is 452.", None),
        (AIMessage([{"type": "reasoning", "reasoning": "5?"}, {"type": "text", "text": "452"}]), "452"),
    ],
)
def test_the_answer_holds_no_reasoning_and_loses_nothing_else(reply, expected):
    out = create_plan_agent(ScriptedModel([SATISFIED, reply]), TOOLS).invoke(given(T1))
    assert answer(out) == (expected or reply)


def test_a_model_needs_nothing_but_invoke(run):
    class Bare:
        replies = iter([GOOD, json.dumps(SATISFIED), "1356"])

        def invoke(self, messages, config=None):
            return next(self.replies)

    out = run(create_plan_agent(Bare(), TOOLS), GOAL)
    assert (ending(out), answer(out), results(out)["t2"]) == (("completed", None), "1356", 1356)


@pytest.mark.parametrize(
    "groups",
    [
        [[{"n": 1}, {"n": 2}]],
        [[{"n": 1}], []],
        [[{"n": 1}], [{"n": 2}]],
        [[], [{"n": 1}]],
        [None, {"n": 1}],
        [["a", [{"n": 1}]], ["b", []]],
        ["(0, 5]", [{"n": 1}]],
    ],
)
def test_a_list_of_lists_in_prose_is_read_whole(run, groups):
    model = ScriptedModel([f"As in [1], the groups in [0, 5) are {json.dumps(groups)}."])
    step = {"id": "a", "description": "Group them", "output": {"type": "array"}}
    out = run(create_plan_agent(model, [], review="failures"), given(step, answer="${a}"))
    assert results(out) == {"a": groups}


@pytest.mark.parametrize(
    "broken",
    [
        '[[], [{"n": 1}], ...]',
        '[[] [{"n": 1}]]',
        '[[]], [{"n": 1}]]',
        '[{"n": 1}], 5]',
        '{"x"}: [{"n": 1}]}',
        '[[], [{"n": 1}], [',
        '[[], [{"n": 1}]',
        '[["a", [{"n": 1}]], ["b", [NaN]]]',
        '[[], [{"n": 1}] ...]',
        '[[], [{"n": 1}]. That is all.',
        '[("a", [{"n": 1}]), ("b", [])]',
    ],
)
def test_an_item_of_a_broken_list_does_not_pass_for_the_list(run, broken):
    model = ScriptedModel([f"The groups are {broken}", '[[], [{"n": 1}], []]'])
    step = {"id": "a", "description": "Group them", "output": {"type": "array"}}
    out = run(create_plan_agent(model, [], review="failures"), given(step, answer="${a}"))
    assert results(out) == {"a": [[], [{"n": 1}], []]}


@pytest.mark.parametrize(
    ("written", "first"),
    [
        ("['[0, 5)', [{'n': 1}]]", "[0, 5)"),
        ("['(0, 5]', [{'n': 1}]]", "(0, 5]"),
        ('[[], // none\n [{"n": 1}]]', []),
        ('[[], # none in [0, 5)\n [{"n": 1}]]', []),
    ],
)
def test_a_list_of_lists_with_single_quotes_or_comments_is_read_whole(run, written, first):
    model = ScriptedModel([f"The groups are {written}"])
    step = {"id": "a", "description": "Group them", "output": {"type": "array"}}
    out = run(create_plan_agent(model, [], review="failures"), given(step, answer="${a}"))
    assert results(out) == {"a": [first, [{"n": 1}]]}


def read_as(kind, text):
    """What a model step makes of this reply, or None if it asks again."""
    try:
        return read_value(AIMessage(text), {"type": kind})
    except PlanError:
        return None


@pytest.mark.parametrize(
    "prose",
    [
        "See [Bob's note], [#1], [a (b's)](http://x.y/#z) and [[2]]: VALUE",
        "For x in (0, 5] or [5, 9): VALUE, with y in (0, 1].",
        'It opens with `{` or "[": VALUE and ends with `}`.',
        "- [x] Read {src/*.py} and ${t1}\nVALUE\n- [ ] Check :-[",
        "[TOOL_CALLS]VALUE",
        'It is "VALUE".',
        "One too many: VALUE}",
        "Doubled: {VALUE}",
    ],
)
def test_brackets_of_prose_do_not_hide_a_value(prose):
    assert read_as("object", prose.replace("VALUE", '{"n": [1]}')) == {"n": [1]}


def test_a_damaged_value_in_prose_never_yields_one_of_its_parts():
    random = Random(0)

    def value(depth):
        if depth == 0 or random.random() < 0.25:
            return random.choice([1, None, "a", "it's", "(0, 5]", "{", [], {}])
        items = [value(depth - 1) for _ in range(random.randint(1, 3))]
        return random.choice([items, dict(zip("abc", items, strict=False))])

    def parts(whole):
        for item in whole.values() if isinstance(whole, dict) else whole if isinstance(whole, list) else ():
            yield item
            yield from parts(item)

    for _ in range(1500):
        whole = [value(2), random.choice([[{"n": 1}], {"n": [{"m": 2}]}]), value(2)][: random.randint(2, 3)]
        whole = random.choice([whole, dict(zip("xyz", whole, strict=False))])
        text = random.choice([json.dumps, repr])(whole)
        prose = random.choice(["Here: %s", "As in [1], it's %s. Done.", "In [0, 5):\n```json\n%s\n```"])
        assert read_as("array" if isinstance(whole, list) else "object", prose % text) == whole
        at = random.randrange(len(text))
        rest = random.choice(["", text[at + 1 :], random.choice("[]{},:\"'x#") + text[at:]])
        damaged = prose % (text[:at] + rest)
        for kind in ("array", "object"):
            read = read_as(kind, damaged)
            assert read is None or read not in list(parts(whole)), damaged


@pytest.mark.parametrize("meant", [[], ["a"], [1, 2], [1]])
def test_a_list_that_the_model_quotes_does_not_pass_for_its_plain_answer(meant):
    model = ScriptedModel([f'Of [{{"n": 1}}], that leaves:\n{json.dumps(meant)}', json.dumps(meant)])
    step = {"id": "a", "description": "Filter them", "output": {"type": "array"}}
    out = create_plan_agent(model, [], review="failures").invoke(given(step, answer="${a}"))
    assert results(out) == {"a": meant}


@pytest.mark.parametrize(
    "words",
    [
        "结果是 [7]。",
        "that leaves [7], since one fails.",
        "it is $[7]$",
        "I see [7].",
        r"\boxed{[7]}",
        r"\[ \boxed{[7]} \]",
    ],
)
def test_nor_for_a_list_of_one_number_in_a_sentence(words):
    model = ScriptedModel([f'Of [{{"n": 7}}], {words}', "[7]"])
    step = {"id": "a", "description": "List the numbers", "output": {"type": "array"}}
    out = create_plan_agent(model, [], review="failures").invoke(given(step, answer="${a}"))
    assert results(out) == {"a": [7]}


def test_a_subscript_a_citation_or_a_checkbox_is_no_second_value():
    assert read_as("array", """- [ ] Row[] from x['a'][0], as in [1]: [{"n": 1}]""") == [{"n": 1}]
    assert read_as("array", '[{"n": 1}] [from rows[0]]') == [{"n": 1}]
