"""A model step: a bounded tool-calling loop for one task.

Each model call and each tool call is saved on its own. A step that has to wait, for a person or for a call's
effects to be applied, keeps those outcomes in the task's `transcript`. A later batch replays the loop over them,
so the call that runs is exactly the call that was approved.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolCall,
    ToolMessage,
    messages_from_dict,
)

from planloom.calls.effects import changes_the_plan
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError, PlanError
from planloom.execution.batch import Batch
from planloom.execution.known_calls import start_of
from planloom.execution.outcome import Outcome, completed, failed, gathered, is_final, status_of
from planloom.execution.policy import FAILED_BY_A_PERSON, Call, deny_unavailable
from planloom.execution.scheduler import collect
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import call_tool, recall
from planloom.kinds.base import Kind, description_faults
from planloom.kinds.briefs import brief, note_on_cut_data
from planloom.kinds.parts import calls_so_far
from planloom.kinds.step_failures import StepFailures, answered_in, unanswered_calls
from planloom.kinds.step_model import StepModel
from planloom.kinds.step_view import StepView
from planloom.models import prompts
from planloom.models.asking import MAX_REASKS, UnusableReplyError, echo, reask
from planloom.models.sections import profile_of
from planloom.models.tool_view import relevant
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import CallRecord, merged
from planloom.providers import structured
from planloom.providers.replies import CALL_IN_TEXT, ending_fault, final_text, read_json, why_it_gives_up
from planloom.runtime.driver import Work
from planloom.tasks.records import Patch, TaskRecord, calls_made
from planloom.tasks.spelling import suggest
from planloom.tasks.values import as_json, digest, to_json

_CALL_AS_TEXT = (
    "a tool call that is written as text is not made; if your task is to make it, call the tool itself, and if you "
    "only report it, say it in words"
)


class ModelStep(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        return description_faults(task, rules, needs_model=True)

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        return await _Loop(batch, scope, task, fingerprint).run()


class _Loop:
    def __init__(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> None:
        self._path, self._lasting_path = scope.path(task), scope.lasting_path(task)
        self._left_over = batch.recovery.steps_calls.get(self._lasting_path, [])
        # The others are on the top-level task's record. These have no key, so only a prompt stops a repeat.
        if changes := [call for call in self._left_over if "keys" not in call]:
            task = task | {"calls": merged(changes, task["calls"])}
        self._batch, self._scope, self._task, self._fingerprint = batch, scope, task, fingerprint
        earlier = task["transcript"] if task["digest"] == fingerprint else []
        self._transcript = {entry["key"]: cast(Outcome, entry) for entry in earlier}
        self._new: list[Outcome] = []
        self._messages: list[AnyMessage] = []
        self._tools: dict[str, PreparedTool] = {}
        self._failures = StepFailures(batch, self._path, self._tools)
        self._succeeded = 0
        self._called: set[str] = set()  # A hook may take the calls out of the messages.
        self._is_one_call = task["tool"] is not None and task["output"] is None
        self._budget = batch.settings.limits.results_budget
        profile = profile_of(batch.settings.models.get("executor")) or {}
        self._view = StepView(batch, self._path, profile, can_read=not self._is_one_call)

    async def run(self) -> Outcome:
        batch, task = self._batch, self._task
        if batch.settings.models.get("executor") is None:
            return failed("it needs a model, and there is none")
        text = brief(batch, self._scope, task, self._view)
        named = [task["tool"]] if task["tool"] else task["tools"]
        for name in named or ():
            if denied := deny_unavailable(batch, name):
                return denied.outcome()
        if named is None:
            tools = relevant(list(batch.tools.values()), text[-2000:], batch.settings.limits.tools_budget)[0]
        else:
            tools = [batch.tools[name] for name in named]
        self._tools |= {tool.name: tool for tool in tools} | {tool.wire_name: tool for tool in tools}
        ending = f"Do it with one call to {tools[0].wire_name}." if self._is_one_call else None
        form = structured.asks_for(task["output"]) if task["output"] is not None else None
        # An item that has moved in its list brings its transcript along, but replays only what lies at its path.
        this_try = {call["id"] for call in self._calls(f"{self._path}#")}
        earlier = (call for call in merged(self._left_over, task["calls"]) if call["id"] not in this_try)
        before = calls_so_far(earlier, batch.scope.records.values(), self._budget // 2)
        self._messages = [self._with_media(prompts.join(prompts.today(), text, before, ending, form))]
        started = batch.started(self._path, task)
        end = await self._loop(
            StepModel(batch, tools, self._view, self._scope.urgency(task), self._is_one_call)
        )
        if is_final(end):
            patch = {
                key: value
                for key, value in end["patch"].items()
                if key in ("status", "result", "error", "cause", "edited_args", "content")
            }
            if "error" in patch and (made := calls_made(self._transcript.values())):
                patch["error"] += f". {made}"
            if status_of(end) == "completed" and not self._is_one_call:
                patch |= note_on_cut_data(batch, self._path, "The model")
        else:
            patch = {"status": "in_progress", "transcript": list(self._transcript.values())}
        # A step that fills in one call has made up for any other by completing.
        with_unmade = status_of(end) == "failed" or (is_final(end) and not self._is_one_call)
        if status_of(end) == "failed":  # Or a later plan would have to act once more to replace them.
            self._failures.forget_corrected(self._transcript)
        if calls := merged(task["calls"], self._calls(with_unmade=with_unmade)):
            patch["calls"] = list(map(self._abridged, calls)) if status_of(end) == "completed" else calls
        return gathered(self._new) | Outcome(patch=patch | {"started_at": started})

    def _calls(self, prefix: str = "", *, with_unmade: bool = False) -> list[CallRecord]:
        """In the order of the replies that asked for them."""
        unmade = self._failures.unmade if with_unmade else {}
        return [
            call
            for key, entry in self._transcript.items()
            if key.startswith(prefix)
            for call in (*entry["patch"].get("calls", ()), *unmade.get(key, ()))
        ]

    def _abridged(self, call: CallRecord) -> CallRecord:
        """Once the step is done, a whole result is worth its room only where a later plan may be given it."""
        tool = self._batch.settings.tools.get(call.get("tool", ""))
        if "tool" not in call or (tool and tool.side_effects):
            return call
        given = ("result", "text", "content")
        if all(start_of(call.get(key)) == call.get(key) for key in given):
            return call
        rest = {key: value for key, value in call.items() if key not in given}
        return rest | {"result": start_of(call.get("result")), "unfit": True}

    async def _loop(self, model: StepModel) -> Outcome:
        limit = self._batch.settings.limits.max_step_calls
        reasks = 0
        for number in range(limit):
            ask = functools.partial(model.ask, list(self._messages), number, self._path, self._fingerprint)
            [asked] = await self._saved([(f"#{number}", "model", self._fingerprint, ask)])
            if status_of(asked) != "completed":
                return asked
            said = asked["patch"]["result"]
            added = cast(list[AnyMessage], messages_from_dict(self._view.restored(said["messages"])))
            self._failures.note_hooks_errors(asked["key"], self._messages, added)
            self._failures.note_dropped(asked["key"], said.get("removed", ()), "middleware removed the call")
            self._called |= {call["name"] for one in added for call in getattr(one, "tool_calls", ())}
            self._messages = added if said["replaces"] else self._messages + added
            at, reply = [(i, m) for i, m in enumerate(self._messages) if isinstance(m, AIMessage)][-1]
            try:
                if not (calls := self._calls_in(asked["key"], reply, self._messages[at:])):
                    return self._conclude(reply)
            except PlanError as error:
                if (reasks := reasks + 1) > MAX_REASKS:
                    return failed(UnusableReplyError(error.faults).explain("reply"))
                dropped = unanswered_calls(reply, self._messages[at:])
                self._failures.note_dropped(asked["key"], dropped, error.faults[0], is_slip=True)
                self._messages = [*self._messages[:at], echo(reply), reask(error.faults)]
                continue
            if number + 1 == limit and not self._is_one_call:
                break
            if (end := await self._make(calls, number)) is not None:
                return end
        return failed(f"the model step did not finish within max_step_calls={limit}")

    def _calls_in(self, key: str, reply: AIMessage, since: Sequence[AnyMessage]) -> list[ToolCall]:
        """The calls to make for this reply. Raises `PlanError` if it cannot be trusted."""
        if fault := ending_fault(reply):
            raise PlanError([fault])
        if reply.invalid_tool_calls:
            raise PlanError(
                f"the arguments of {call['name']} are not valid JSON" for call in reply.invalid_tool_calls
            )
        calls = unanswered_calls(reply, since)
        if answered_in(since) and not calls:
            raise PlanError(["those calls were not allowed"])
        if self._task["output"] is not None and not any(
            call["name"] in self._tools or self._view.is_reader(call["name"]) for call in calls
        ):
            meant = [(call, self._faults(call)[0]) for call in filter(self._is_meant_for_a_tool, calls)]
            if meant:
                self._failures.errors[:0] = (fault for _, fault in meant)
                for call, fault in meant:
                    self._failures.record(key, call, fault)
                raise PlanError(f"{fault}. That call was not made" for _, fault in meant)
            return []  # A call to no tool of ours may be the output itself.
        if not self._is_one_call or (not calls and why_it_gives_up(reply)):
            return calls
        name = self._batch.tools[self._task["tool"] or ""].wire_name
        if not calls:
            calls = [ToolCall(name=name, args=_arguments_in_text(reply, name), id="call_0")]
        faults = [f"make exactly one call to {name}"] if len(calls) > 1 else self._faults(calls[0])
        if faults:
            raise PlanError(faults)
        return calls

    def _is_meant_for_a_tool(self, call: ToolCall) -> bool:
        """Whether it names a tool that the step lacks, or gives a wrong name to one that it has."""
        known = self._batch.settings.tools.values()
        return any(call["name"] in (tool.name, tool.wire_name, tool.python_name) for tool in known) or any(
            not tool.arguments.faults(call["args"], resolved=True) for tool in self._tools.values()
        )

    def _faults(self, call: ToolCall) -> list[str]:
        if (tool := self._tools.get(call["name"])) is None:
            names = {tool.wire_name for tool in self._tools.values()}
            return [f"unknown tool {call['name']!r}; {suggest(call['name'], sorted(names), 'tools')}"]
        return tool.arguments.faults(call["args"], resolved=True)

    def _conclude(self, reply: AIMessage) -> Outcome:
        text = final_text(reply)
        if reason := why_it_gives_up(reply):
            return failed(reason)
        spelled = {"".join(names) for names in CALL_IN_TEXT.findall(text)}
        # A call that was made may only be quoted, and one that fits a schema is data.
        if self._task["output"] is None and not (spelled - self._called).isdisjoint(self._tools):
            raise PlanError([_CALL_AS_TEXT])
        # Whatever the model says now, the work was not done.
        if self._failures.errors and not self._succeeded:
            return failed(f"every tool call in the step failed: {self._failures.errors[-1]}")
        if self._task["tool"] is not None and not self._succeeded:
            raise PlanError([f"call {self._batch.tools[self._task['tool']].wire_name} first"])
        if self._task["output"] is not None:
            return _as_output(reply, self._task["output"])
        if not text:
            raise PlanError(["the reply is empty"])
        return completed(text)

    async def _make(self, calls: Sequence[ToolCall], number: int) -> Outcome | None:
        """Make one reply's calls, in parallel. Gives an outcome if they end or pause the step."""
        # Those of earlier batches are in the state already.
        updates = [update for entry in self._new for _, update in entry.get("updates", ())]
        real = [(index, call) for index, call in enumerate(calls) if not self._view.is_reader(call["name"])]
        faults = {index: self._faults(call) for index, call in real}
        work = []
        for index, call in real:
            if faults[index]:
                self._failures.record(f"{self._path}#{number}", call, "; ".join(faults[index]), is_slip=True)
            else:
                name, args, place = (
                    self._tools[call["name"]].name,
                    to_json(call["args"]),
                    f"#{number}.{index}",
                )
                self._failures.asked[self._path + place] = args
                one = Call(
                    self._scope, self._task, name, args, place, call["id"], list(self._messages), updates
                )
                work.append((place, name, digest(name, args), functools.partial(call_tool, self._batch, one)))
        made = iter(await self._saved(work))
        outcomes = {
            index: failed("; ".join(found)) if found else next(made) for index, found in faults.items()
        }
        ended = list(outcomes.values())
        refused = [outcome for outcome in ended if outcome.get("patch", {}).get("cause") == "rejected"]
        if not all(map(is_final, ended)):
            return Outcome()
        # A call that a person failed may have acted, and the model could make it again in other words.
        refused += [
            outcome for outcome in ended if FAILED_BY_A_PERSON in (outcome["patch"].get("error") or "")
        ]
        if refused or self._is_one_call:
            return (refused or ended)[0]
        if not all(changes_the_plan(update) for entry in self._new for _, update in entry.get("updates", ())):
            return Outcome()  # A call wrote state that guards and hooks must see, or ended the turn.
        room = self._budget // len(calls)
        self._messages += [
            self._answer(call, outcomes[index], room)
            if index in outcomes
            else ToolMessage(self._view.read(call["args"], room), tool_call_id=call["id"], name=call["name"])
            for index, call in enumerate(calls)
        ]
        # They follow in a message of their own, because some providers refuse an image in a tool's message.
        if isinstance((attached := self._with_media("Attached by the calls above:")).content, list):
            self._messages.append(attached)
        return None

    def _with_media(self, text: str) -> HumanMessage:
        media = self._view.new_media()
        return HumanMessage([{"type": "text", "text": text}, *media] if media else text)

    def _answer(self, call: ToolCall, outcome: Outcome, room: int) -> ToolMessage:
        patch = outcome["patch"]
        if patch["status"] != "completed":
            self._failures.errors.append(f"{call['name']}: {patch['error']}")
            return ToolMessage(
                f"Error: {patch['error']}", tool_call_id=call["id"], name=call["name"], status="error"
            )
        self._succeeded += 1
        shown = self._view.separated(patch["result"], patch.get("content"))
        text = self._view.fitted(outcome.get("text") or shown.text, room)
        if "edited_args" in patch:
            text = f"A person changed the arguments to {as_json(patch['edited_args'])}. Result: {text}"
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"])

    async def _saved(self, pieces: Sequence[tuple[str, str, str, Work[Outcome]]]) -> list[Outcome]:
        """Do pieces of work, each given as place, title, digest and work, that the transcript lacks."""
        batch = self._batch
        missing = [piece for piece in pieces if self._path + piece[0] not in self._transcript]
        futures = [
            await batch.spawn(
                self._path + place, title, functools.partial(self._recall_or_do, place, fingerprint, work)
            )
            for place, title, fingerprint, work in missing
        ]
        for (place, _, fingerprint, _), outcome in zip(missing, await collect(batch, futures), strict=True):
            if (outcome.get("key"), outcome.get("digest")) == (self._path + place, fingerprint):
                self._new.append(outcome)
                if is_final(outcome):
                    self._transcript[outcome["key"]] = outcome
        return [self._transcript.get(self._path + piece[0], Outcome()) for piece in pieces]

    async def _recall_or_do(self, place: str, fingerprint: str, work: Work[Outcome]) -> Outcome:
        if saved := await recall(self._batch, self._path + place, fingerprint):
            return saved
        try:
            outcome = await work()
        except InputError as error:  # Raised further, it would leave the step's calls off the record.
            outcome = failed(error)
        if self._lasting_path != self._path:
            outcome = outcome | Outcome(step=self._lasting_path)
        return outcome | Outcome(digest=fingerprint)


def _as_output(reply: AIMessage, schema: Mapping[str, Any]) -> Outcome:
    value = structured.read_output(reply, schema)
    if reason := structured.reason_in_value(value, schema):
        return failed(reason)
    if structured.reason_beside_value(value, reply):
        raise PlanError(["the reply has both a value and a FAILED: line; send only one of them"])
    return completed(value)


def _arguments_in_text(reply: AIMessage, name: str) -> dict[str, Any]:
    """Some servers leave a tool call in the text, as its arguments or as a name with arguments."""
    try:
        value: dict[str, Any] = read_json(reply, lambda found: isinstance(found, dict), "call")
    except PlanError:
        raise PlanError([f"call {name}"]) from None
    inner = value.get("arguments", value.get("args", value.get("parameters")))
    return inner if value.get("name") == name and isinstance(inner, dict) else value
