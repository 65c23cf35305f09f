"""Keeps an answer from a question that it was not given for.

LangGraph knows a question only by its turn in its task, and gives an answer with no id to whoever asks first. Code
that starts afresh on resume may by then be asking something else.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.types import _interrupt_id, interrupt

from planloom.adapter.run_config import as_current

_SCRATCHPAD = "__pregel_scratchpad"
_BY_ID = "__pregel_resume_map"


def drop_repeated_answer() -> None:
    """Keep an answer to the running task's first question, if it is delivered again, from a later question.

    Relies on: such an answer is put at the end of the scratchpad's `resume` before the task starts.
    """
    run = get_config()["configurable"]
    if not (by_id := run.get(_BY_ID)) or len(answers := run[_SCRATCHPAD].resume) < 2:
        return
    first_id, last_id = (_interrupt_id(run["checkpoint_ns"], at) for at in (0, len(answers) - 1))
    if first_id in by_id and last_id not in by_id:
        answers.pop()
        # A second look must not drop a real answer too.
        run[_BY_ID] = {key: answer for key, answer in by_id.items() if key != first_id}


def answer_to(question: Any) -> tuple[Any, str]:
    """What `interrupt()` gives, and the id under which that answer was asked for.

    Relies on: `interrupt()` takes the answer at the index from `interrupt_counter()`, which gave the question its id.
    """
    config = get_config()
    run = config["configurable"]
    index = run[_SCRATCHPAD].interrupt_counter()
    if index == len(run[_SCRATCHPAD].resume) - 1:
        drop_repeated_answer()
    with as_current(_with_scratchpad(config, interrupt_counter=iter([index]).__next__)):
        return interrupt(question), _interrupt_id(run["checkpoint_ns"], index)


def answers_after(pause_id: str, newest: Mapping[str, Any]) -> dict[str, Any]:
    """By id, the answers to the running task's later questions. `newest` has those that it may not have taken yet.

    Relies on: the scratchpad's `resume` has the task's answers in the order of its questions.
    """
    run = get_config()["configurable"]
    taken = run[_SCRATCHPAD].resume
    ids = [_interrupt_id(run["checkpoint_ns"], at) for at in range(len(taken) + 1)]
    answers = {**dict(zip(ids, taken, strict=False)), **newest}
    return {key: answers[key] for key in ids[ids.index(pause_id) + 1 :] if key in answers}


def answers_for(pause_ids: Sequence[str]) -> dict[str, Any]:
    """By id, what this run was resumed with for the questions that were open, whether or not they are asked again.

    Relies on: the answers that have ids are handed down in the config, under `__pregel_resume_map`.
    """
    run = get_config()["configurable"]
    if by_id := run.get(_BY_ID):
        return {key: by_id[key] for key in pause_ids if key in by_id}
    bare = run[_SCRATCHPAD].get_null_resume(False)
    return {pause_ids[0]: bare} if bare is not None and len(pause_ids) == 1 else {}


def with_bare_answer_for(config: RunnableConfig, may_have_it: Callable[[Any], bool]) -> RunnableConfig:
    """The running task's config, under which an answer with no id goes only to a question that `may_have_it`.

    Relies on: `interrupt(value)` gets such an answer from `get_null_resume` of each scratchpad above it.
    """
    take = config["configurable"][_SCRATCHPAD].get_null_resume

    def get_null_resume(consume: bool = False) -> Any:
        if take(False) is None:
            return None
        frame = inspect.currentframe()  # LangGraph does not pass the question.
        while frame is not None and frame.f_code is not interrupt.__code__:
            frame = frame.f_back
        return take(consume) if frame is None or may_have_it(frame.f_locals["value"]) else None

    return _with_scratchpad(config, get_null_resume=get_null_resume)


def step_answered_above(config: RunnableConfig) -> str | None:
    """The checkpoint of the outermost graph, if that is a parent of the node's own and had an answer with no id."""
    run = config.get("configurable", {})
    steps = run.get("checkpoint_map", {})
    has_one = len(steps) > 1 and run[_SCRATCHPAD].get_null_resume(False) is not None
    return steps.get("") if has_one else None


def _with_scratchpad(config: RunnableConfig, **changes: Any) -> RunnableConfig:
    run = config["configurable"]
    return {**config, "configurable": run | {_SCRATCHPAD: dataclasses.replace(run[_SCRATCHPAD], **changes)}}
