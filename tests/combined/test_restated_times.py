"""`now()` in a program that restates one which failed."""

import datetime
import itertools

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import echo, fail

LOOKED = "ANSWER: Looked."
START = datetime.datetime(2030, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "CET"))


def post(*replies, **options):
    """An agent whose clock moves on by a minute at each reading, and what it has sent."""
    sent, minutes = [], itertools.count()

    def send(text: str):
        sent.append(text)

    def clock():
        return START + datetime.timedelta(minutes=next(minutes))

    options |= {"clock": clock, "checkpointer": InMemorySaver(), "store": InMemoryStore()}
    agent, _, spy = scripted(*replies, functions=[send, echo, fail], **options)
    return agent, sent, spy


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (["send(now().isoformat())"], 1),
        (["at = now()", "text = f'{at:%H:%M %Z}'", "send(text)"], 1),
        (["send(str(now()))", "send(str(now()))"], 2),
        (["def stamp():", "    return str(datetime.datetime.now())", "send(stamp())"], 1),
        (["[send(f'{n} {now()}') for n in [1, 2]]"], 2),
        (["for n in [1, 2]:", "    send(str(now()))"], 2),
        (
            [
                "rows = []",
                "for n in [1, 2]:",
                "    rows.append(str(now()))",
                "    echo(n)",
                "send(str(rows))",
            ],
            1,
        ),
    ],
)
def test_a_call_that_is_stamped_with_the_time_is_not_made_again(run, lines, count):
    again = program("first = 1 + len('x')", *lines, "fail('again')")
    agent, sent, _ = post(program(*lines, "fail()"), again, program(*lines, "echo()"), LOOKED)
    assert (run(agent, GOAL)["status"], len(sent)) == ("completed", count)


@pytest.mark.parametrize("head", ["if True:", "for n in [1]:"])
@pytest.mark.parametrize("gains_a_try", [True, False])
def test_nor_is_one_that_gains_or_loses_a_try(run, head, gains_a_try):
    bare = [head, "    send(str(now()))"]
    tried = [head, "    try:", "        send(str(now()))", "    except ValueError:", "        pass"]
    first, second = (bare, tried) if gains_a_try else (tried, bare)
    agent, sent, _ = post(program(*first, "fail()"), program(*second, "echo()"), LOOKED)
    assert (run(agent, GOAL)["status"], len(sent)) == ("completed", 1)


@pytest.mark.parametrize("failing", ["fail(f'late at {now()}')", "raise ValueError(f'{echo(1)} at {now()}')"])
def test_nor_is_one_that_got_the_time_from_a_caught_error(run, failing):
    lines = ["try:", f"    {failing}", "except Exception as error:", "    send(str(error))"]
    agent, sent, _ = post(program(*lines, "fail()"), program(*lines, "echo()"), LOOKED)
    assert (run(agent, GOAL)["status"], len(sent)) == ("completed", 1)


def test_nor_is_one_that_a_person_failed_after_an_unknown_outcome(run):
    tries = []

    def charge(at: str):
        tries.append(at)
        raise TimeoutError

    replies = program("charge(str(now()))"), program("paid = 1", "charge(str(now()))"), "UNABLE: No."
    options = {"checkpointer": InMemorySaver(), "store": InMemoryStore(), "at_most_once": ["charge"]}
    agent, _, _ = scripted(*replies, functions=[charge], **options)
    run(agent, GOAL)
    assert (run.resume(agent, False)["status"], len(tries)) == ("failed", 1)


def test_a_refusal_holds_for_the_restated_call(run):
    replies = program("send(str(now()))"), program("echo(1)", "send(str(now()))"), "UNABLE: No."
    agent, sent, _ = post(*replies, interrupt_on={"send": True})
    run(agent, GOAL)
    out = run.resume(agent, {"decisions": [{"type": "reject", "message": "Not that."}]})
    assert (out["status"], sent) == ("rejected", [])


def test_a_deadline_for_polling_is_new(run):
    polls = [
        "end = now() + datetime.timedelta(minutes=3)",
        "while now() < end:",
        "    echo(1)",
        "    sleep(0)",
    ]
    agent, _, _ = post(program(*polls, "fail()"), program(*polls, "answer(f'{now() - end}')"), LOOKED)
    rounds = [len(t["children"]) for t in run(agent, GOAL)["tasks_context"]["tasks"] if t["block"]]
    ends = [t["result"] for t in run(agent, None)["tasks_context"]["tasks"] if t["binds"] == ["end"]]
    assert rounds == [3, 3] and ends[0] != ends[1]


def test_so_is_a_time_that_no_call_was_made_with(run):
    agent, sent, _ = post(
        program("at = now()", "fail()", "send(str(at))"), program("at = now()", "send(str(at))"), LOOKED
    )
    times = [
        t["calls"][0]["time"] for t in run(agent, GOAL)["tasks_context"]["tasks"] if t["binds"] == ["at"]
    ]
    assert times[0] != times[1] and sent[0][11:16] == times[1][11:16]


def test_and_the_time_of_a_stage(run):
    agent, sent, _ = post(program("send(str(now()))"), program("send(str(now()))"), LOOKED)
    run(agent, GOAL)
    assert len(set(sent)) == 2
