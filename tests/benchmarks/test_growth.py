"""Stored bytes and prompts as the work grows. Nothing here is timed."""

import pytest

from benchmarks import jobs
from benchmarks.sections import scale, startup, threads, workflows
from planloom import Limits


@pytest.mark.parametrize("shape", ["chain", "fan"])
def test_ten_times_the_tasks_store_at_most_twelve_times_the_bytes(shape):
    few, many = scale.footprint(shape, 20), scale.footprint(shape, 200)
    assert 200 * 1024 < many.stored <= 12 * few.stored
    assert many.stored < scale.CHAIN_BYTES * 200 / 1000


@pytest.mark.parametrize(("measure", "size"), [(threads.reviewed_chain, 6), (threads.conversation, 3)])
def test_ten_times_the_reviews_or_turns_store_at_most_fifteen_times_the_bytes(measure, size):
    few, many = measure(size), measure(size * 10)
    assert few.stored < many.stored <= 15 * few.stored


@pytest.mark.parametrize("statement", ["x = work(x)", "x = x + 1"])
def test_each_statement_of_the_timed_chains_is_one_task(statement):
    assert scale.chain_seconds(statement, 5) > 0  # It raises on another count of tasks, or a wrong value.


def test_prompts_stop_growing_with_the_plan():
    limits = Limits(results_budget=4000)
    full, longer = (threads.reviewed_chain(size, limits=limits) for size in (36, 54))
    assert longer.model_calls == 54 + 2
    assert longer.largest_prompt <= min(full.largest_prompt * 1.05, threads.prompt_bound(limits))


def test_prompts_stop_growing_with_the_thread():
    # Long requests fill the conversation's share of a prompt in a few turns.
    turns = [jobs.chain(3, str(number).rjust(900, "K")) for number in range(16)]
    limits = Limits(results_budget=4000, conversation_budget=4000)
    full, longer = (threads.one_thread(turns[:count], limits=limits) for count in (8, 16))
    assert longer.largest_prompt <= full.largest_prompt * 1.05


def test_two_hundred_concurrent_runs_are_right_and_unmixed():
    right, _ = threads.crowd(200)
    assert right == 200


def test_help_loads_neither_langchain_nor_langgraph():
    modules = startup.modules_loaded()
    assert "planloom.cli" in modules
    assert startup.heavy(modules) == []


DIAMOND = workflows.Workflow(
    "diamond",
    {"a": 1.0, "short": 1.0, "long": 4.0, "other": 2.0, "z": 1.0},
    {"a": [], "short": ["a"], "long": ["a"], "other": ["a"], "z": ["short", "long", "other"]},
)


def test_the_ideal_schedule_starts_the_longest_path_first():
    assert DIAMOND.critical_path == 6
    assert [DIAMOND.ideal(slots) for slots in (1, 2, 3)] == [9, 6, 6]
    assert DIAMOND.scaled_to(3).seconds["long"] == 2


@pytest.mark.parametrize("way", ["ainvoke", "invoke", "waves", "slots"])
def test_a_replay_runs_each_task_once_and_in_order(way):
    # `replay` raises if a task is missing, repeated or early. Sleeps never end early, so this is no race.
    assert workflows.replay(DIAMOND.scaled_to(0.03), way) >= 0.029
