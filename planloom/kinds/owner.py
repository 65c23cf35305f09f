"""Hands a task to its `owner`: a role, or any agent that takes and returns `messages`."""

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.exceptions import ModelError
from langchain_core.runnables.config import RunnableConfig, merge_configs
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.types import Interrupt

from planloom.adapter.answers import with_bare_answer_for
from planloom.adapter.tool_nodes import answers_by_langchain_agent
from planloom.adapter.wrappers import checkpointer_of, may_start_afresh
from planloom.execution.at_most_once import as_raised
from planloom.execution.attempts import inner_config
from planloom.execution.batch import Batch
from planloom.execution.marks import StoreError
from planloom.execution.outcome import Outcome, describe, failed, status_of
from planloom.execution.owner_code import OwnCodeCalls
from planloom.execution.owner_guard import OwnerGuard
from planloom.execution.owner_nodes import GuardedNodes
from planloom.execution.owner_notes import OwnerNotes
from planloom.execution.policy import Allow, Call, CallDeniedError, decide
from planloom.execution.saved import BATCH_LABEL
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import ATTEMPT, earlier_attempts, owner_calls
from planloom.kinds.base import Kind, description_faults
from planloom.kinds.briefs import brief, note_on_cut_data
from planloom.kinds.model_step import ModelStep
from planloom.kinds.owner_replies import read_reply
from planloom.kinds.owner_usage import UsageCounter
from planloom.models import prompts
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import merged
from planloom.providers import structured
from planloom.providers.failures import rejection
from planloom.runtime.driver import TimedOutError
from planloom.runtime.meter import BudgetSpentError, add_usage
from planloom.tasks.records import Patch, TaskRecord, with_calls_started, with_earlier_tries
from planloom.tasks.secrets import redact, redact_error
from planloom.tasks.values import as_json, clean_text


class Owner(Kind):
    """An `owner` that is none of the agent's `agents` is only a label, and the task is a model step."""

    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        return description_faults(task, rules, needs_model=task["owner"] not in rules.owners)

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        if task["owner"] not in batch.settings.agents:
            return await ModelStep().run(batch, scope, task, fingerprint)
        verdict = decide(batch, Call(scope, task, task["owner"], {}, target="owner"))
        return await _delegate(batch, scope, task) if isinstance(verdict, Allow) else verdict.outcome()


async def _delegate(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    path = scope.path(task)
    form = structured.asks_for(task["output"]) if task["output"] is not None else None
    request = prompts.join(prompts.HOW_TO_GIVE_UP, brief(batch, scope, task), form)
    owner = task["owner"] or ""
    calls = await owner_calls(batch, path, owner)
    before = await earlier_attempts(batch, path)
    guard = OwnerGuard(batch, path, owner, calls, before)
    paused = before[-1].get("paused", ()) if before else ()
    counter, started = UsageCounter(batch.session.meter, paused, calls.notes), None
    try:
        async with batch.slot(scope.urgency(task)):
            started = batch.started(path, task)
            outcome = await _ask(batch, path, task, request, guard, counter)
    except GraphDrained:
        # After Ctrl-C or a failed save, nothing may be left to save it.
        if started is not None and batch.session.runtime.drain_requested:
            await _save_attempt(batch, path, guard, counter, started)
        raise
    except Exception as error:  # A pause, or a model's transport error.
        if not isinstance(error, GraphBubbleUp):
            guard.calls.break_off()
        pauses = error.args[0] if isinstance(error, GraphInterrupt) else ()
        is_afresh = may_start_afresh(batch.settings.agents[owner])
        await _save_attempt(batch, path, guard, counter, started, pauses, is_afresh=is_afresh)
        raise
    attempts = await _save_attempt(batch, path, guard, counter, started)
    done = [attempt.get("patch", {}) for attempt in attempts]
    if "patch" not in outcome and _may_have_acted(batch.settings.agents[owner], done):  # A budget stopped it.
        outcome |= failed(f"it was started, and did not end: {outcome['stop']['detail']}", "stopped")
    if "patch" in outcome:
        outcome = _with_what_was_done(outcome, task, [_lost(calls.notes, done), *done])
        outcome["patch"]["started_at"] = started
    if status_of(outcome) == "completed":
        outcome["patch"] |= note_on_cut_data(batch, path, owner)
    spent = add_usage(*(attempt.get("spent", {}) for attempt in attempts))
    return outcome | Outcome(spent=counter.with_a_lost_call(spent))


def _may_have_acted(agent: Any, attempts: Sequence[Patch]) -> bool:
    """Only a `create_agent` is known to act through tools alone. A role's actions, for one, go unseen."""
    return not answers_by_langchain_agent(agent) or any("begun" in attempt for attempt in attempts)


def _lost(notes: OwnerNotes, attempts: Sequence[Patch]) -> Patch:
    """What is known of the attempts that never ended. A call that ran again at its site counts once."""

    def by_site(calls: Iterable[Patch]) -> dict[tuple[str, str], Patch]:
        return {(made["site"], made["entry"]["keys"][0]): made for made in calls}

    noted = by_site(notes.earlier("owner_calls"))
    saved = by_site(made for attempt in attempts for made in attempt.get("owner_calls", ()))
    return {
        "owner_calls": [made for site, made in noted.items() if site not in saved],
        "failed_calls": notes.earlier("failed_calls"),
        "decided": notes.earlier("decided"),
    }


def _with_what_was_done(outcome: Outcome, task: TaskRecord, attempts: Sequence[Patch]) -> Outcome:
    def of_all(field: str) -> list[Any]:
        return [each for attempt in attempts for each in attempt.get(field, ())]

    if denied := of_all("denied"):  # It stands, though the owner has paused since and has forgotten it.
        outcome |= failed(*denied[-1])
    patch = outcome["patch"]
    if status_of(outcome) == "failed":
        begun = [redact(clean_text(call)) for call in of_all("begun")]
        patch["error"] = with_calls_started(with_earlier_tries(task, patch["error"]), begun)
    if decided := {as_json(each): each for each in of_all("decided")}:
        outcome["requests"] = list(decided.values())
    if made := [*of_all("failed_calls"), *(each["entry"] for each in of_all("owner_calls"))]:
        outcome["patch"]["calls"] = merged(task["calls"], made)
    return outcome


async def _ask(
    batch: Batch, path: str, task: TaskRecord, request: str, guard: OwnerGuard, counter: UsageCounter
) -> Outcome:
    meter, agent = batch.session.meter, batch.settings.agents[task["owner"] or ""]
    watchers: RunnableConfig = {"callbacks": [guard, counter, OwnCodeCalls(guard)]}
    config = merge_configs(inner_config(batch, {"planloom_task": path}), watchers)
    config = with_bare_answer_for(config, guard.questions.may_have_a_bare_answer)
    own = getattr(agent, "config", None)
    if isinstance(own, Mapping) and (own_limit := own.get("recursion_limit")):
        config["recursion_limit"] = min(own_limit, config.get("recursion_limit", own_limit))
    # A function may hide a graph that remembers, but also one that has paused and must resume.
    may_remember = checkpointer_of(agent) is True or (guard.is_first_attempt and may_start_afresh(agent))
    if may_remember and (checkpoints := batch.session.checkpoints):
        config = await checkpoints.resuming_only(config, BATCH_LABEL)
    try:
        try:
            with GuardedNodes(guard).watching() as watched:
                given = {"messages": [guard.request(request)]}
                reply = await batch.driver.method(
                    watched, "invoke", given, config, timeout=meter.seconds_left()
                )
        except TimedOutError:
            meter.check_time()
            raise
        except Exception:
            if batch.driver.is_async:
                await guard.running.finish(meter.seconds_left())
            raise
        finally:
            guard.running.cancel()
            guard.calls.notes.close()
            missed = guard.keep_missed_refusals()
        if isinstance(reply, Mapping) and isinstance(reply.get("messages"), list):
            reply = {**reply, "messages": guard.of_this_request(reply["messages"])}
            guard.recall_denials(reply["messages"])
        if counter.has_last_reply_failed and answers_by_langchain_agent(agent):
            # ModelRetryMiddleware, for one, words its last error as a reply.
            outcome = failed(f"the model of {task['owner']} failed: {describe(counter.model_errors[-1])}")
        else:
            outcome = read_reply(agent, reply, task, batch.settings.limits.max_result_size)
    except BudgetSpentError as error:
        return Outcome(stop=error.stop)
    except StoreError as error:
        raise as_raised(error) from None
    except ParentCommand:
        outcome = failed(f"{task['owner']} tried to hand over to its parent graph, which an owner cannot do")
    except GraphInterrupt:
        if missed is None:
            raise
        outcome = missed.outcome()
    except GraphBubbleUp:
        raise
    except CallDeniedError as error:
        outcome = failed(error)
    except (Exception, SystemExit) as error:
        if batch.saves and error in batch.saves.read_errors:
            raise  # The owner can go on from its checkpoints once the database answers.
        outcome = failed(error)
        if isinstance(error, ModelError) or error in counter.model_errors or is_invalid_resume(error):
            redact_error(error)
            if (rejected := rejection(error)) is not None:
                outcome = failed(rejected)
            # `with_fallbacks` raises its first try's error, even if a refusal has ended its last.
            elif guard.denied is None or is_invalid_resume(error):
                raise  # A model's transport error leaves the run resumable, here as anywhere.
    if guard.denied is not None:
        outcome = guard.denied.outcome()
    if counter.stop is None:
        return outcome
    # The owner caught the error and answered all the same, from work that was cut short.
    return (Outcome() if status_of(outcome) == "completed" else outcome) | Outcome(stop=counter.stop)


async def _save_attempt(
    batch: Batch,
    path: str,
    guard: OwnerGuard,
    counter: UsageCounter,
    started: float | None,
    pauses: Sequence[Interrupt] = (),
    *,
    is_afresh: bool = False,
) -> list[Outcome]:
    """Save what this attempt took and did, and give the same for every attempt so far.

    An owner that resumes makes only its remaining calls, so the earlier ones would be forgotten.
    LangGraph answers a saved call with its first result: the first place that takes this entry is the next free one.
    `pauses` are the attempt's questions. An owner that `is_afresh` may ask them under new ids when it resumes.
    """
    times = {"started_at": started, "finished_at": time.time()}
    done: dict[str, list[Any]] = {
        "begun": [*guard.calls.actions, *counter.calls],
        "paused": counter.paused,
        "decided": [*guard.refusals, *guard.edits],
        "denied": [[denied.reason, denied.cause]] if (denied := guard.denied or guard.rejected) else [],
        "owner_calls": guard.calls.made,
        "failed_calls": guard.calls.described,
        "unstable_ids": [pause.id for pause in pauses if is_afresh],
        **guard.questions.to_save(pauses),
    }
    patch: Patch = times | {field: list(found) for field, found in done.items() if found}
    entry = Outcome(patch=patch, spent=counter.spent, leaf=True, digest=uuid.uuid4().hex)

    async def write() -> Outcome:
        return entry

    attempts = []
    for place in itertools.count():
        saved = await batch.driver.wait(await batch.spawn(f"{path}{ATTEMPT}{place}", "", write))
        attempts.append(saved)
        if saved.get("digest") == entry["digest"]:
            break
    return attempts
