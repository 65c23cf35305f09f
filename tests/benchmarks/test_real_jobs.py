"""Recorded runs, replayed through each agent, and how they are billed."""

import pytest

from benchmarks.bill import Exchange, bill
from benchmarks.recorded import Recordings, through_create_agent, through_planloom
from benchmarks.sections.real_jobs import MOST_CALLS, bills
from benchmarks.trial import WrongResultError

PRICE = {
    "name": "price",
    "description": "Give a price.",
    "parameters": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
    "returns": {"type": "number"},
}
RUN = {
    "id": "tea",
    "suite": "shop",
    "goal": "What does tea cost?",
    "replies": ['```python\nprint(price("tea"))\n```', "ANSWER: It costs 3."],
    "asks": [],
    "calls": [{"tool": "price", "args": {"item": "tea"}, "result": 3}],
    "answer": "It costs 3.",
    "loop_replies": [{"tool_calls": [{"name": "price", "args": {"item": "Tea"}}]}, {"text": "It costs 3."}],
}
SHOP = Recordings("You run a shop.", {"shop": [PRICE]}, [RUN])


def test_both_agents_are_billed_for_the_instructions_the_tools_and_the_results():
    ours, theirs = through_planloom(SHOP, RUN), through_create_agent(SHOP, RUN)
    for replay in (ours, theirs):
        first, second = replay.exchanges
        assert all(text in first.prompt for text in ("You run a shop.", "Give a price", RUN["goal"]))
        assert second.prompt.startswith(first.prompt) and "3" in second.prompt.removeprefix(first.prompt)
    assert theirs.exchanges[0].reply == '{"name":"price","args":{"item":"Tea"}}'
    assert theirs.stand_ins == 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"answer": "It costs 4."}, "the answer was"),
        ({"calls": RUN["calls"] * 2}, "other calls"),
        ({"replies": [*RUN["replies"], "ANSWER: Again."]}, "not used"),
        ({"replies": RUN["replies"][:1]}, "beyond the recorded"),
    ],
)
def test_a_replay_that_differs_from_its_recording_does_not_count(change, fault):
    with pytest.raises(WrongResultError, match=fault):
        through_planloom(SHOP, RUN | change)


def test_only_a_long_front_that_an_earlier_prompt_shared_is_cached():
    front = "x" * 4096
    calls = [
        Exchange(front + "aaaa", "y" * 320),
        Exchange(front[1:] + "bbbbb", ""),
        Exchange(front + "cccc", ""),
    ]
    together = bill([calls])
    assert (together.input_tokens, together.cached_tokens, together.output_tokens) == (3075, 1024, 80)
    assert together.cost == pytest.approx(2051 + 102.4 + 640)
    assert together.seconds == 3 * 0.5 + 1
    assert bill([[call] for call in calls]).cached_tokens == 0


@pytest.mark.slow
def test_every_recorded_run_makes_its_calls_and_answer_with_no_further_model_call(data_dir):
    recordings = Recordings.read(data_dir / "jobs")
    replays = {run["id"]: through_planloom(recordings, run) for run in recordings.runs}
    paired = [run for run in recordings.runs if "loop_replies" in run]
    assert (len(replays), len(paired)) == (74, 25)
    ours = bills([replays[run["id"]] for run in paired])
    theirs = bills([through_create_agent(recordings, run) for run in paired])
    assert ours[0].calls <= MOST_CALLS
    assert ours[0].seconds <= 0.8 * theirs[0].seconds
    assert all(one.cost < other.cost for one, other in zip(ours, theirs, strict=True))
