"""The filter that keeps reasoning and commentary out of a streamed answer."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import after_model, wrap_model_call
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableLambda

from planloom import create_agent, create_plan_agent
from planloom.providers.reasoning import VisibleText
from planloom.providers.replies import final_text
from planloom.providers.streams import StreamWatch, visible_text
from planloom.testing import ScriptedModel
from tests.support import harness

PIECES = [
    *("<think>", "</think>", "<THINKING>", "[THINK]", "[/THINK]", "<|channel|>", "analysis", "final"),
    *("<|message|>", '{"a": "', '"}', "{b: ", "}", "'", "`", "\n```py\n", "\n```\n", "<", "[1]", " ", "word"),
    *("\n", "ANSWER", ":"),
]


def assert_only_the_thought_is_dropped(thought, text):
    agent = create_plan_agent(ScriptedModel([thought + text]), [], review="failures")
    out = agent.invoke(harness.given({"id": "a", "description": "Explain the tag"}, answer="${a}"))
    assert harness.results(out) == {"a": text}
    stream = VisibleText(starts_in_thought=bool(thought))
    assert all(text.startswith(stream.feed(letter)) for letter in thought + text)
    assert stream.finish() == text


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(1, 9))
def test_a_stream_shows_only_the_start_of_the_final_text(text, size):
    stream = VisibleText()
    shown = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    shown.append(stream.finish())
    assert shown[-1] == final_text(AIMessage(text))
    if not stream.started_in_thought:
        assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(shown))


def test_text_is_shown_as_it_comes():
    stream = VisibleText()
    chunks = ["<thi", "nk>Is it {n: 5, ...}?</th", "ink>\n\nIt", " is 4 <", " 5."]
    assert [stream.feed(chunk) for chunk in chunks] == ["", "", "It", "It is 4", "It is 4 < 5."]


def test_a_tag_in_a_code_block_is_code():
    program = '```python\nanswer(re.sub("<think>.*</think>", "", page))\n```'
    assert final_text(AIMessage(f"<think>Strip it.</think>{program}")) == program
    assert final_text(AIMessage(f"```python\ndraft(\n</think>\n{program}")) == program


@pytest.mark.parametrize(
    "thought", ["", "<think>Hm.</think>", "Should it name the <thinking> tag?\n</think>\n"]
)
@pytest.mark.parametrize(
    "text",
    [
        "Reason in <thinking> tags first. Never give a refund over $50.",
        'Put it between "<reasoning>" and "</reasoning>", like this:\n<reasoning>\nWhy\n</reasoning>',
        "先在<thinking>标签里推理，再回答。",
    ],
)
def test_a_tag_that_is_a_word_of_a_sentence_is_kept(run, thought, text):
    agent = create_plan_agent(ScriptedModel([thought + text]), [], review="failures")
    out = run(agent, harness.given({"id": "a", "description": "Write a system prompt"}, answer="${a}"))
    assert harness.results(out) == {"a": text}


@pytest.mark.parametrize(
    "text", ["4", "Use <think> tags:\n<think>\nWhy\n</think>\nSo", "Write it as <think>\nWhy\n</think>\nSo"]
)
def test_a_thought_that_the_template_opened_may_name_its_own_tag(run, text):
    reply = f"I reason in <think> tags. Maybe 5. No.\n</think>\n\n{text}"
    agent = create_plan_agent(ScriptedModel([reply]), [], review="failures")
    out = run(agent, harness.given({"id": "a", "description": "Work it out"}, answer="${a}"))
    assert harness.results(out) == {"a": text}
    stream = VisibleText(starts_in_thought=True)
    assert all(text.startswith(stream.feed(letter)) for letter in reply)
    assert stream.finish() == text


@pytest.mark.parametrize(
    "reply", ["Yes. <think>Or no?</think>", "Yes.\n<think>Or no?", "Yes. Or<|channel|>analysis no?"]
)
def test_a_thought_may_follow_text(reply):
    assert "no?" not in final_text(AIMessage(reply))


@pytest.mark.parametrize("phase", [{"phase": "commentary"}, {"extras": {"phase": "commentary"}}])
def test_commentary_is_dropped_though_only_its_first_chunk_says_so(phase):
    blocks = [
        {"text": "", "index": 0, **phase},
        {"text": "Let me see.", "index": 0},
        {"text": "42", "index": 1},
    ]
    chunks = [AIMessageChunk([{"type": "text", **block}]) for block in blocks]
    stream = VisibleText()
    assert [stream.feed(chunk) for chunk in chunks] == ["", "", "42"]
    assert final_text(chunks[0] + chunks[1:]) == "42"


def test_a_model_whose_template_opens_the_thought_is_remembered():
    model = ScriptedModel([])
    StreamWatch().checked(model.with_retry(), AIMessage("Hm.</think>A plan"))
    stream = visible_text(model)
    assert [stream.feed(chunk) for chunk in ("Maybe 5.", "</think>It", " is 4.")] == ["", "It", "It is 4."]
    unthinking = visible_text(model)
    assert (unthinking.feed("It is 4."), unthinking.finish()) == ("", "It is 4.")
    assert visible_text(ScriptedModel([])).feed("It") == "It"


@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>", "Is it the </think> tag?\n</think>\n\n"])
@pytest.mark.parametrize(
    "text",
    [
        "Drop all before </think> and keep the rest.",
        "The closing tag is </think>.",
        'Call `reply.split("</think>")` first.',
        'There are two. "</think>" is the second.',
        "Tags:\n- `</think>`\n- end: `[/THINK]`",
        '["</think>", "<think>"]',
        "模型用 </think> 结束推理。",
        "模型用“</think>”结束推理。",
        "用「</think>」结束。",
        'It writes "</think>." Then it answers.',
        "When it is done, </think> ends the thought.",
        "It writes </think>; then it answers.",
    ],
)
def test_a_closing_tag_that_is_talked_about_drops_nothing(thought, text):
    assert_only_the_thought_is_dropped(thought, text)


@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>", "是“<think>”吗？\n</think>\n\n"])
@pytest.mark.parametrize(
    "text",
    [
        "模型用“<think>”和“</think>”包裹推理。",
        "推理以「<think>」开始，之后是答案。",
        'Tags:\n- "<think>" opens it\n- "</think>" closes it',
        "Es nutzt „<think>“ dafür.",
        "推理以「<think>」开始，例如：\n<think>\n原因\n</think>\n答案",
    ],
)
def test_an_opening_tag_in_quotes_drops_nothing(thought, text):
    assert_only_the_thought_is_dropped(thought, text)


@pytest.mark.parametrize(
    "thought",
    [
        "5?\n</think>\n\n",
        "5? No.</think>",
        "5? No. </think> ",
        "Not 5</think>",
        'Not "5"</think>',
        "不是5。</think>",
    ],
)
def test_a_closing_tag_after_a_thought_drops_it(thought):
    assert final_text(AIMessage(f"{thought}It is 4.")) == "It is 4."


@pytest.mark.parametrize(
    ("thought", "text"),
    [
        ("It is kind. </think> ", "positive"),
        ("好的，直接回答</think>\n\n", "答案是四。"),
        ("所以是四</think>", "4"),
        ("so I say hi </think> ", "Hello"),
        ("所以答案是五</think>", "答案是4。"),
        ("好的。\n</think> ", "答案是四。"),
        ("ok done\n  </think>\n\n", "yes"),
    ],
)
def test_a_thought_needs_no_full_stop_and_an_answer_no_capital(thought, text):
    agent = create_plan_agent(ScriptedModel([thought + text]), [], review="failures")
    out = agent.invoke(harness.given({"id": "a", "description": "Work it out"}, answer="${a}"))
    assert harness.results(out) == {"a": text}
    stream = VisibleText(starts_in_thought=True)
    assert all(text.startswith(stream.feed(letter)) for letter in thought + text)


@pytest.mark.parametrize(
    "draft",
    [
        '```python\nanswer(send("Bob"))\n```',
        '{"tasks": [{"id": "a", "tool": "send", "args": {"to": "Bob"}}]}',
    ],
)
@pytest.mark.parametrize(
    "end",
    [
        "不对，不能发送</think>",
        "no wait </think>\n\n",
        "No.\n  </think>\n\n",
        "Reply: </think>",
        "no wait </think> well, ",
        "No.</think>`send` needs a name.\n",
        "No, not `send(to, body)`.</think>`to` is missing.\n",
        "不对，`send(to, body)`缺少收件人</think>请提供`to`。\n",
        "不对，格式是“<think>”开头。</think>",
        'No. "</think>" ends this, </think> so ',
        "No. My format is: <think>, then the reply.\n</think>\n\n",
    ],
)
def test_a_plan_that_the_model_drafted_in_its_thought_never_runs(draft, end):
    def send(to: str) -> str:
        """Send."""
        return to

    spy = harness.Spy(send)
    replies = [f"Maybe:\n{draft}\n{end}ANSWER: To whom?", "ANSWER: To whom?"]
    agent = create_plan_agent(ScriptedModel(replies), spy.tools)
    out = agent.invoke({"messages": "Send it"})
    assert (spy.calls, out["messages"][-1].text) == ([], "To whom?")


@pytest.mark.parametrize(
    "words", ["all before </think> and keeps the rest", 'up to "</think>"', "up to </think>."]
)
def test_code_may_be_explained_with_a_closing_tag(words):
    text = f"```python\nstrip(reply)\n```\nThis drops {words}"
    assert final_text(AIMessage(text)) == text


@pytest.mark.parametrize("code", ["", "So:\n```python\nstrip(reply)\n```\n", 'Take reply["text"].\n'])
@pytest.mark.parametrize(
    "words",
    [
        "这会去掉 </think> 之前的内容。",
        "It looks for `</think>` first.",
        "Does your model write </think>?",
    ],
)
def test_an_answer_that_explains_a_closing_tag_is_whole(code, words):
    agent = create_plan_agent(ScriptedModel([f"ANSWER: {code}{words}"]), [])
    assert agent.invoke({"messages": "How do I strip reasoning?"})["messages"][-1].text == code + words


@pytest.mark.parametrize("gap", [" ", "\n\n"])
def test_a_step_that_gives_up_after_its_thought_fails(gap):
    reply = f'It gave {{"rows": []}}, so no data </think>{gap}FAILED: no data'
    agent = create_plan_agent(ScriptedModel([reply, "UNABLE: no data"]), [], review="failures")
    out = agent.invoke(harness.given({"id": "a", "description": "Sum the rows"}, answer="${a}"))
    assert out["status"] == "failed"
    stream = VisibleText(starts_in_thought=True)
    assert [stream.feed(letter) for letter in reply][-1] == "FAILED: no data"


def test_an_answer_that_the_model_drafted_does_not_pass_for_its_program():
    program = '```python\nanswer(send("Bob"))\n```'
    assert final_text(AIMessage(f"ANSWER: Sent.\n不对，必须先发送</think>{program}")) == program


@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>", "Hm.\n</think>\n\n"])
@pytest.mark.parametrize(
    "example",
    [
        "- <think> opens the reasoning\n- </think> closes it",
        "| <think> | opens |\n| </think> | closes |",
        "User: 2+2?\nAssistant: <think>Add them.\nThat is 4.</think> 4",
        "```python\nstrip(reply)\n```\n<think>Add them.\nThat is 4.</think> 4",
    ],
)
def test_an_example_after_a_mention_may_span_lines(thought, example):
    text = f"Reason in <think> tags.\n{example}"
    assert_only_the_thought_is_dropped(thought, text)


def test_a_program_may_be_explained_with_a_closing_tag_in_backticks():
    model = ScriptedModel(['```python\nanswer("Done")\n```\nNeither `f(a, b)` nor `</think>` is needed.'])
    assert create_plan_agent(model, []).invoke({"messages": "Go"})["messages"][-1].text == "Done"


THOUGHTS_ABOUT_TAGS = [
    "There is no log. <think> tags cannot be counted.\n</think>\n\n",
    "用户问“<think>”出现几次，但没有数据。</think>",
    "I must count <think> tags but there is no log.</think>",
    "They ask about <think> tags. <think> comes first.\nThere is no log.\n</think>\n\n",
    "They ask about <think> tags.\n<think> is what R1 writes.\n</think>  \r\n  \r\n",
    "It looks like <think>this</think> in a reply.\n</think>",
    "They ask about <thinking>\nbut there is no log </thinking> ",
    "An entry looks like:\n<think>\nWhy\n</think>\nI must count <think> tags but cannot.</think>",
    "<reasoning>\nAn entry:\n<reasoning>\nWhy\n</reasoning>\nI must count <reasoning> tags.\n</reasoning>\n",
]


@pytest.mark.parametrize("thought", THOUGHTS_ABOUT_TAGS)
def test_a_step_that_gives_up_after_a_thought_about_tags_fails(thought):
    model = ScriptedModel([f"{thought}FAILED: no data", "UNABLE: no data"])
    agent = create_plan_agent(model, [], review="failures")
    out = agent.invoke(harness.given({"id": "a", "description": "Count the tags"}, answer="${a}"))
    assert (out["status"], harness.tasks(out)["a"]["error"]) == ("failed", "no data")


@pytest.mark.parametrize("thought", THOUGHTS_ABOUT_TAGS)
@pytest.mark.parametrize("reply", ["ANSWER: No", "## **ANSWER:** No", '```Python\nanswer("No")\n```'])
def test_an_answer_that_a_thought_about_tags_drafted_never_stands(thought, reply):
    model = ScriptedModel([f"ANSWER: Yes\n{thought}{reply}", reply])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


@pytest.mark.parametrize("thought", ["", "<think>\nHm.\n</think>\n\n", "Hm.\n</think>\n\n"])
@pytest.mark.parametrize(
    "example",
    [
        'It writes <think> tags:\n<think>\nSend it.\n</think>\n```python\nanswer("Sent")\n```',
        "Reason in <reasoning> tags.\nQ: 2+2?\n<reasoning>Add.</reasoning>\nANSWER: 4\nNever refund.",
    ],
)
def test_an_example_that_looks_like_a_thought_and_a_reply_is_asked_for_again(thought, example):
    quoted = re.sub(r"</?\w+>", r"`\g<0>`", example)
    model = ScriptedModel([f"{thought}ANSWER: {example}", f"{thought}ANSWER: {quoted}"])
    out = create_plan_agent(model, []).invoke({"messages": "Write a system prompt"})
    assert out["messages"][-1].text == quoted
    assert "put the tags that you talk about in backticks" in model.calls[-1].text


@pytest.mark.parametrize("thought", THOUGHTS_ABOUT_TAGS)
@pytest.mark.parametrize(
    "reply",
    [
        "I looked.\nANSWER: No",
        'Here is the program:\n```python\nanswer("No")\n```',
        '{"tasks": [], "answer": "No"}',
        '```json\n{"tasks": [], "answer": "No"}\n```',
    ],
)
def test_a_drafted_answer_does_not_stand_before_json_or_an_introduced_reply(thought, reply):
    model = ScriptedModel([f"ANSWER: Yes\n{thought}{reply}", reply])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


@pytest.mark.parametrize(
    "code", ["Drop `<think>...</think>` first.", '```python\nre.sub("<think>.*</think>", "", reply)\n```']
)
def test_an_answer_may_show_a_closing_tag_in_code_before_more_code(code):
    text = f"Like this.\n{code}\nThen:\n```python\nprint(reply)\n```"
    agent = create_plan_agent(ScriptedModel([f"ANSWER: {text}"]), [])
    assert agent.invoke({"messages": "How do I strip reasoning?"})["messages"][-1].text == text


@pytest.mark.parametrize("draft", ['```python\nanswer("Yes")\n```', '{"answer": "Yes"}', "ANSWER: Yes"])
@pytest.mark.parametrize(
    "rest",
    [
        "Wait.\n<think> is not in the log.\n</think>\n\nANSWER: No",
        "Wait.\nThe tag: <think>. It is absent.</think>ANSWER: No",
    ],
)
def test_an_opening_tag_does_not_hide_the_end_of_a_thought_with_a_draft(draft, rest):
    model = ScriptedModel([f"{draft}\n{rest}", "ANSWER: No"])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


def test_a_drafted_program_does_not_run_before_a_final_channel_that_begins_with_code():
    reply = '```python\nanswer("Yes")\n```\nNo.<|channel|>final<|message|>`log` is missing.'
    model = ScriptedModel([reply, "ANSWER: No"])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


@pytest.mark.parametrize("draft", ["ANSWER: Sent.", "UNABLE: no tool", "QUESTION: To whom?"])
@pytest.mark.parametrize("rest", ["I will send it now.", 'answer(send("Bob"))'])
def test_a_marker_inside_a_kept_thought_does_not_stand(draft, rest):
    model = ScriptedModel([f"Sure.\n<think>\n{draft}\nNo, not yet.\n</think>\n{rest}", "ANSWER: No"])
    out = create_plan_agent(model, []).invoke({"messages": "Send it"})
    assert (out["status"], out["messages"][-1].text) == ("completed", "No")


@pytest.mark.parametrize(
    "thought",
    [
        "No. I reason in <think> tags, then write one ```python block.</think>",
        "<think> is absent. I need a ```python block.</think>Using `answer`. ",
        "<think> is absent.\n```python\nanswer(\n</think>\n",
    ],
)
def test_a_stray_fence_does_not_hide_the_end_of_a_thought(thought):
    program = '```python\nanswer("No")\n```'
    model = ScriptedModel([f"ANSWER: Yes\n{thought}Here it is:\n{program}", program])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


@pytest.mark.parametrize("like_create_agent", [False, True])
@pytest.mark.parametrize("words", ["no data", 'I may not run this:\n```python\nanswer("Sent")\n```'])
def test_a_brace_in_a_kept_thought_does_not_hide_the_marker_after_it(like_create_agent, words):
    reply = f"Sure.\n<think>\nIt gave {{}}.\n</think>\nI looked.\nUNABLE: {words}"
    model = ScriptedModel([reply, "UNABLE: no data"])
    out = create_plan_agent(model, [], like_create_agent=like_create_agent).invoke({"messages": "Send it"})
    assert (out["status"], out["messages"][-1].text) == ("failed", "no data")


@pytest.mark.parametrize("tags", ["<think> and </think>", "<think>...</think>"])
def test_a_marker_does_not_stand_inside_a_thought_that_names_both_tags(tags):
    reply = f"I reason in {tags} tags.\nANSWER: Sent.\nNo, not yet.</think>I will send it now."
    model = ScriptedModel([reply, "UNABLE: no tool"])
    assert create_plan_agent(model, []).invoke({"messages": "Send it"})["status"] == "failed"


def test_the_prose_between_two_blocks_that_open_in_mid_line_is_not_code():
    program = '```python\nanswer("No")\n```'
    reply = f"ANSWER: Yes\nI use <think> tags. Try: ```python\ncount()\n```\nNo.</think>Here: {program}"
    model = ScriptedModel([reply, program])
    assert create_plan_agent(model, []).invoke({"messages": "Is there a tag?"})["messages"][-1].text == "No"


def test_a_thought_with_muddled_fences_still_ends():
    thought = "ANSWER: Sent.\n<think>\nTry: ```python\nsend()\n```\nNo.\n</think>\nSo: ```python\nf()\n```\n"
    model = ScriptedModel([thought, "UNABLE: No address."])
    assert create_plan_agent(model, []).invoke({"messages": "Send it"})["status"] == "failed"


@pytest.mark.parametrize("start", ["I have only {}.\n", "Is <think> `open? {}</think>I saw `x.\n"])
def test_a_program_that_follows_a_marker_is_only_shown(start):
    reply = f'{start}UNABLE: With an address it would be:\n```python\nanswer("Sent")\n```'
    model = ScriptedModel([reply, "UNABLE: No address."])
    assert create_plan_agent(model, []).invoke({"messages": "Send it"})["status"] == "failed"


@pytest.mark.parametrize(
    "thought",
    [
        '<think>\nThe log has {"tag": "</think>"}.\n```python\nanswer("Sent")\n```\nNo, wait',
        'Let me see.\n<think>\nThe log has {"tag": "</think>"}.\n```python\nanswer("Sent")\n```\nNo, wait',
        "<think>\n```\n</think>\nANSWER: Sent.\n```\nNo, wait",
        'Hm.\n<think>\n```json\n{"tag": "</think>"}\n```\n```python\nanswer("Sent")\n```\nNo, wait',
        "Hm.\n<thinking>\n```\n</thinking>\nANSWER: Sent.\n```\nNo, wait",
    ],
)
def test_a_tag_in_data_does_not_end_a_thought_that_breaks_off(thought):
    model = ScriptedModel([thought, "UNABLE: No address."])
    assert create_plan_agent(model, []).invoke({"messages": "Send it"})["status"] == "failed"


@pytest.mark.parametrize("draft", ["ANSWER: Sent.", '```python\nanswer("Sent.")\n```'])
@pytest.mark.parametrize(
    "rest", ["<think>\nNo, wait", '<thinking>\n```json\n{"tag": "</thinking>"}\n```\nNo']
)
@pytest.mark.parametrize("how", ["plainly", "with a call", "under a hook", "under a hook that rewrites"])
def test_what_comes_before_a_thought_that_breaks_off_is_no_success(draft, rest, how):
    calls = [{"name": "echo", "args": {"value": 1}, "id": "1"}] if how == "with a call" else []
    model = ScriptedModel([AIMessage(f"{draft}\n{rest}", tool_calls=calls), "UNABLE: No address."])
    agent = create_plan_agent(model, [])
    if how == "under a hook":
        agent = create_agent(model, [], middleware=[wrap_model_call(lambda asked, handler: handler(asked))])
    if how == "under a hook that rewrites":

        @after_model
        def withhold(state, runtime):
            return {"messages": [AIMessage("Withheld.", id=state["messages"][-1].id)]}

        agent = create_agent(model, [], middleware=[withhold])
    assert agent.invoke({"messages": "Send it"})["status"] == "failed"


@pytest.mark.parametrize("thought", ["", "<think>Try ```python\nsave(\nNo.</think>\n"])
@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ('```python\nsave("""{}""")\n```', "Use:\n```\n<thinking>steps</thinking>\n```\nEnd"),
        ('```python\nsave("""{}""")\n```', "```json\n1\n```\n<reasoning>why</reasoning>\n```json\n2\n```"),
        ('```python\nsave("""{}""")\n```', "Use:\n```\nsteps\n</think>\n```\nEnd"),
        ("Sure: ```python\nsave({!r})\n```", "Use:<thinking>steps</thinking>"),
        ("```python\r\nsave({!r})\r\n```", "Use:<thinking>steps</thinking>"),
        ("```python\nsave({!r})```", "Use:<thinking>steps</thinking>"),
        ("1. Save it.\n   ```python\n   save({!r})\n   ```", "Use:<thinking>steps</thinking>"),
    ],
)
def test_a_tag_in_a_string_of_a_program_reaches_the_tool(thought, layout, text):
    saved = []

    def save(text: str) -> None:
        """Save a prompt."""
        saved.append(text)

    reply = thought + layout.format(text)
    out = create_agent(ScriptedModel([reply, "ANSWER: Saved."]), [save]).invoke({"messages": "Save it"})
    assert (out["status"], saved) == ("completed", [text])
    stream = VisibleText()
    assert all(layout.format(text).startswith(stream.feed(letter)) for letter in reply)


@pytest.mark.parametrize(
    "kind", ["server_tool_use", "web_search_call", "server_tool_call", "executable_code"]
)
@pytest.mark.parametrize(
    ("marker", "status"), [("ANSWER", "completed"), ("QUESTION", "needs_input"), ("UNABLE", "failed")]
)
def test_a_marker_counts_after_a_providers_own_tool(kind, marker, status):
    remark, *cited = ({"type": "text", "text": text} for text in ("I'll search.", f"{marker}: Two", " words"))
    blocks = [remark, {"type": kind, "id": "1", "name": "web_search"}, *cited]
    out = create_agent(ScriptedModel([AIMessage(blocks)]), []).invoke({"messages": "Find it"})
    assert (out["status"], out["messages"][-1].text) == (status, "Two words")
    stream = VisibleText()
    assert [stream.feed(AIMessageChunk([block])) for block in blocks][-1] == final_text(AIMessage(blocks))


@pytest.mark.parametrize("owner", [{}, {"owner": "finder"}])
def test_giving_up_counts_after_a_providers_own_tool(owner):
    remark, end = ({"type": "text", "text": text} for text in ("I'll search.", "FAILED: none found"))
    reply = AIMessage([remark, {"type": "server_tool_use", "id": "1", "name": "web_search"}, end])
    agents = {"finder": RunnableLambda(lambda _: {"messages": [reply]})}
    agent = create_plan_agent(None, models={"executor": ScriptedModel([reply])}, agents=agents)
    out = agent.invoke(harness.given({"id": "t1", "description": "Find it"} | owner))
    assert (out["status"], harness.tasks(out)["t1"]["error"]) == ("failed", "none found")
