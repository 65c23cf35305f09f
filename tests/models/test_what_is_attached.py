"""A prompt says truly which files it carries, and which result a program picked. The model is scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program


def shot(number: int) -> bytes:
    return b"\x89PNG\r\n\x1a\n" + bytes([number])


def upload(data: str) -> str:
    return "stored"


def images_in(made):
    return sum(block["type"] == "image" for message in made.messages for block in message.content_blocks)


@pytest.mark.parametrize(("first", "attached"), [("upload(shot(1))", 0), ("shot(1)", 1)])
def test_a_file_that_only_passed_between_tools_is_not_sent_in_later_turns(run, first, attached):
    model = ScriptedModel([program(first, "answer('Done')"), "ANSWER: Hello."])
    agent = create_plan_agent(model, [shot, upload], checkpointer=InMemorySaver())
    run(agent, GOAL)
    run(agent, {"messages": "Hello"})
    assert images_in(model.calls[-1]) == model.calls[-1].text.count("png, attached]") == attached


def test_a_later_turn_can_still_print_it(run):
    first = program("picture = shot(1)", "upload(picture)", "answer('Done')")
    model = ScriptedModel([first, program("print(picture)"), "ANSWER: A dot."])
    agent = create_plan_agent(model, [shot, upload], checkpointer=InMemorySaver())
    run(agent, GOAL)
    run(agent, {"messages": "What did it show?"})
    assert images_in(model.calls[-1]) == 1


def test_images_past_the_limit_are_reported_as_left_out(run):
    model = ScriptedModel([program("for number in range(23):", "    shot(number)"), "ANSWER: Dots."])
    out = run(create_plan_agent(model, [shot]), GOAL)
    text = model.calls[-1].text
    assert images_in(model.calls[-1]) == text.count("png, attached]") == 20
    assert text.count("png, not attached]") == len(out["left_out"]) == 3


def test_a_printed_choice_between_long_results_names_its_call(run):
    def offer(shop: str) -> dict:
        return {"price": len(shop), "terms": "Long terms. " * 9}

    choice = "print(a if a['price'] < b['price'] else b)"
    model = ScriptedModel([program("a = offer('far')", "b = offer('by')", choice), "ANSWER: The second."])
    run(create_plan_agent(model, [offer]), GOAL)
    assert 'printed -> "<result of offer(shop=\\"by\\")>"' in model.calls[-1].text


def test_two_pictures_with_one_caption_are_no_repeat(run):
    numbers = iter([1, 2])

    def screen() -> dict:
        return {"caption": "The whole screen. " * 9, "picture": shot(next(numbers))}

    model = ScriptedModel([program("screen()", "screen()"), "ANSWER: It changed."])
    run(create_plan_agent(model, [screen]), GOAL)
    assert images_in(model.calls[-1]) == model.calls[-1].text.count("png, attached]") == 2


def test_a_result_that_comes_back_after_another_is_shown_again(run):
    states = iter(["up", "down", "up", "up"])

    def status() -> str:
        return f"{next(states)}: " + "Long report. " * 9

    model = ScriptedModel([program(*["status()"] * 4), "ANSWER: Up."])
    run(create_plan_agent(model, [status]), GOAL)
    assert (model.calls[-1].text.count("up: Long"), model.calls[-1].text.count("<result above>")) == (2, 1)
