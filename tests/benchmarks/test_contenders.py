"""Calls and tokens on the simulated model, and that the harness refuses work that was not done."""

import asyncio
import dataclasses

import pytest

from benchmarks import jobs
from benchmarks.contenders import CONTENDERS, CREATE_AGENT, PLANLOOM, PLANLOOM_JSON, ours
from benchmarks.model import Request
from benchmarks.sections import early, repeats
from benchmarks.trial import WrongResultError, attempt
from planloom import Limits

OTHERS = {contender.name: contender for contender in CONTENDERS if contender.kind != "planloom"}


def trial_of(contender, job):
    if not contender.is_installed:
        pytest.skip(f"{contender.package} is absent; install the peers dependency group")
    return asyncio.run(attempt(contender.build(job.tools), job))


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("create_agent", 5),
        ("deepagents", 5),
        ("deepagents, code mode", 2),
        ("AgentScope", 5),
        ("Step-by-step baseline", 9),
        ("Wave baseline", 2),
    ],
)
def test_each_rival_does_the_research_job_in_its_fewest_turns(name, calls):
    trial = trial_of(OTHERS[name], jobs.research(0))
    assert (trial.model_calls, len(trial.tool_calls)) == (calls, 32)


@pytest.mark.parametrize("peer", ["create_agent", "deepagents", "AgentScope"])
def test_research_takes_a_fifth_of_a_loops_input_tokens(peer):
    job = jobs.research(0)
    planned, theirs = trial_of(PLANLOOM, job), trial_of(OTHERS[peer], job)
    assert [role for role, _ in planned.prompts] == ["planner", "reviewer"]
    assert planned.facts_shown == 8
    assert planned.input_tokens * 5 <= theirs.input_tokens


@pytest.mark.parametrize("peer", ["create_agent", "deepagents", "AgentScope"])
def test_research_in_json_takes_a_third_of_a_peers_input_tokens_or_a_fifth_unreviewed(peer):
    job = jobs.research(0)
    theirs = trial_of(OTHERS[peer], job)
    reviewed = trial_of(PLANLOOM_JSON, job)
    unreviewed = asyncio.run(attempt(ours.planloom(job.tools, plan_format="json", review="failures"), job))
    assert [role for role, _ in reviewed.prompts] == ["planner", "reviewer", "summarizer"]
    assert [role for role, _ in unreviewed.prompts] == ["planner", "summarizer"]
    assert reviewed.facts_shown == unreviewed.facts_shown == 8
    assert reviewed.input_tokens * 3 <= theirs.input_tokens
    assert unreviewed.input_tokens * 5 <= theirs.input_tokens
    assert reviewed.output_tokens < theirs.output_tokens


def test_peers_are_charged_alike_but_for_their_own_tools():
    job = jobs.chain(3)
    plain = trial_of(CREATE_AGENT, job)
    for name in ("deepagents", "AgentScope"):
        other = trial_of(OTHERS[name], job)
        extra = [theirs - base for (_, theirs), (_, base) in zip(other.prompts, plain.prompts, strict=True)]
        assert min(extra) > 0
        assert max(extra) - min(extra) <= 2  # Rounding.
        assert other.output_tokens == plain.output_tokens


@pytest.mark.parametrize("job", [jobs.chain(1), jobs.chain(2), jobs.fan(16)])
def test_a_small_job_takes_no_more_model_calls_than_a_loop(job):
    assert trial_of(PLANLOOM, job).model_calls == 2 <= trial_of(CREATE_AGENT, job).model_calls


def test_a_loop_reads_less_in_a_job_of_one_step():
    planned, looped = (trial_of(contender, jobs.chain(1)) for contender in (PLANLOOM, CREATE_AGENT))
    assert looped.input_tokens < planned.input_tokens


def test_a_streamed_program_costs_what_a_whole_one_does():
    agents = early.agents()
    streamed, whole = (
        asyncio.run(attempt(agents[way], jobs.searches(0))) for way in (early.EARLY, early.LATE)
    )
    assert (streamed.prompts, streamed.output_tokens) == (whole.prompts, whole.output_tokens)


def test_word_problems_take_fewer_calls_than_create_agent(data_dir):
    sample = jobs.gold(data_dir / "gold_plans.jsonl")[::20]
    assert {trial_of(PLANLOOM, job).model_calls for job in sample} == {2}
    assert sum(trial_of(CREATE_AGENT, job).model_calls for job in sample) > 3 * len(sample)


def test_a_repeated_request_needs_no_planning_call():
    trials = asyncio.run(repeats.second_requests(timed=False))
    assert {name: repeats.planning_calls(trial) for name, trial in trials.items()} == {
        "The default planner": 1,
        "`TemplatePlanner`": 0,
        "`PlanMemory`": 0,
    }


def test_a_summary_of_shortened_results_does_not_count():
    job = jobs.research(0)
    agent = ours.planloom(job.tools, limits=Limits(results_budget=16_000))
    with pytest.raises(WrongResultError, match="lacks results"):
        asyncio.run(attempt(agent, job))


def test_the_right_answer_without_the_right_calls_does_not_count():
    job = jobs.chain(2)
    with pytest.raises(WrongResultError, match="not the right ones"):
        trial_of(PLANLOOM, dataclasses.replace(job, program=f'lookup("K9")\n{job.program}'))


def test_tokens_cover_text_tool_calls_and_schemas():
    said = {"role": "user", "content": "x" * 40}
    called = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"ab": 123}'}}]}
    schema = {"function": {"name": "y" * 28}}
    assert Request("agent", [said]).tokens == 10 + 3
    assert Request("agent", [said, called]).tokens == 18 + 6
    assert Request("agent", [said], [schema]).tokens == 20 + 3
