"""The real-model runner scores rightly. Every reply here is scripted."""

import json

import pytest

from benchmarks.local_model.__main__ import main
from benchmarks.local_model.backends import Reply, split_calls, with_calls_as_text
from benchmarks.local_model.jobs import JOBS
from benchmarks.local_model.runner import MAX_MODEL_CALLS, run
from tests.support import openai_server

JOB = {job.name: job for job in JOBS}


def scripted(*replies):
    left = iter(replies)
    return lambda messages, tools: Reply(*split_calls(next(left)))


def tag(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


CANCEL = {number: tag("cancel_order", order_id=number) for number in (501, 502, 503)}


@pytest.mark.parametrize(
    ("job", "replies", "fault"),
    [
        ("one_call", [tag("get_stock", item="lamps"), "There are 37."], None),
        ("one_call", ["There are 370."], "the answer lacks '37'"),
        ("one_call", [CANCEL[501], "There are 37."], "cancelled [501], not []"),
        ("recover", [tag("get_stock", item="couch"), tag("get_stock", item="sofa"), "19"], None),
        ("filter_and_act", [CANCEL[503] + CANCEL[502], "Done."], None),
        ("filter_and_act", ["I cancelled 502 and 503."], "cancelled [], not [502, 503]"),
        ("look_up_and_act", [tag("send_email", address="osaleh@example.com", body="Shut Monday"), "."], None),
        ("look_up_and_act", [tag("send_email", address="Omar", body="Hi"), "."], "sent [('Omar', 'Hi')]"),
        (
            "branch_taken",
            [tag("send_email", address="buyer@example.com", body="Hi"), "."],
            "the email lacks 'desk'",
        ),
        ("one_call", [tag("get_stock", item="lamp")] * 9, f"not done in {MAX_MODEL_CALLS} model calls"),
    ],
)
def test_a_run_is_judged_by_its_changes_and_its_answer(job, replies, fault):
    outcome = run("create_agent", JOB[job], scripted(*replies))
    assert outcome.fault == fault
    assert len(outcome.replies) == min(len(replies), MAX_MODEL_CALLS)


@pytest.mark.parametrize("satisfied", [True, False])
def test_a_plan_that_falls_short_is_wrong_whatever_its_answer_holds(satisfied):
    plan = {"tasks": [{"id": "t1", "tool": "get_stock", "args": {"item": "lamp"}}]}
    verdict = {"reason": "So it is.", "satisfied": satisfied, "needs_revision": False}
    outcome = run("json", JOB["one_call"], scripted(json.dumps(plan), json.dumps(verdict), "37"))
    assert outcome.fault == (None if satisfied else "the status is partial")


def test_calls_are_read_from_tags_and_written_back_as_tags():
    broken = "<tool_call>get_stock(lamp)</tool_call>"
    call = {"name": "get_stock", "arguments": {"item": "lamp"}}
    assert split_calls(f"{broken}\n{tag('get_stock', item='lamp')}") == (broken, [call])
    message = {"role": "assistant", "content": "", "tool_calls": [{"function": call}]}
    assert with_calls_as_text(message)["content"] == tag("get_stock", item="lamp")


@pytest.mark.slow
def test_the_command_goes_on_after_an_outage_and_asks_nothing_twice(tmp_path, capsys):
    script = [
        openai_server.Reply(tool_calls=[openai_server.Call("get_stock", {"item": "lamp"})], usage=(500, 20)),
        openai_server.HttpError(503),
        openai_server.Reply("37", usage=(600, 3)),
    ]
    with openai_server.OpenAIServer(script) as server:
        command = ["--url", server.url, "--replies", str(tmp_path / "replies.jsonl")]
        command += ["--agent", "create_agent", "--job", "one_call"]
        with pytest.raises(SystemExit, match="503"):
            main(command)
        main(command)
    assert "| create_agent | 1 of 1 | 2 | 1,100 | 23 |" in capsys.readouterr().out
