"""Holds the calls that an owner makes to the policy of the agent that gave it the task.

A Planloom agent asks the policy by itself. `owner_nodes` and `owner_actions` bring a graph's and a role's calls here.
Any other call of a LangChain tool is seen only as it starts, when it can be stopped but not changed.

The owner is in the middle of its work, so a person is asked from within it, and it goes on from there.
"""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from planloom.adapter.tool_nodes import IN_UNSAVED_GRAPH, answers_by_langchain_agent
from planloom.adapter.wrappers import checkpointer_of, graphs_in
from planloom.calls.iterators import Look
from planloom.calls.results import is_rejection
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.owner_calls import OwnerCalls
from planloom.execution.owner_questions import Editable, OwnerQuestions
from planloom.execution.policy import (
    ADMITTED,
    DELEGATION,
    RUNS_AN_ACTION,
    Allow,
    Ask,
    CallDeniedError,
    Delegation,
    Deny,
    text_parameter,
)
from planloom.execution.usable_answers import why_it_would_not_ask
from planloom.models.prompts import HOW_TO_GIVE_UP
from planloom.people import approvals
from planloom.people.approvals import Decision
from planloom.state.turn import Request
from planloom.state.turn.approvals import Refusal
from planloom.tasks.records import Patch
from planloom.tasks.values import digest

_DENIAL = "planloom_denial"
_ASKED_IN = "planloom_asked_in"


class OwnerGuard(Delegation, BaseCallbackHandler):
    raise_error = True

    def __init__(
        self, batch: Batch, path: str, owner: str, calls: OwnerCalls, attempts: Sequence[Patch]
    ) -> None:
        """`attempts` are what the earlier ones saved."""
        super().__init__(batch, path, calls)
        self.questions = OwnerQuestions(owner, attempts)
        self._label = digest(batch.key, path)[:12]
        self.is_first_attempt = not attempts
        self.has_failed = any("denied" in attempt for attempt in attempts)
        self.owner = owner
        self.agent = batch.settings.agents[owner]
        self.denied: Deny | None = None
        """Why the task has failed, whatever the owner goes on to say."""
        self.rejected: Deny | None = None
        """Likewise, where the owner's own middleware asked the person. That does not stop the owner."""
        for key in self.questions.just_overruled():
            # Only the owner knows what became of its call, so the record says that the task was changed.
            request = Request(
                kind="call", key=f"{self.path}:{key}", task=self.path, tool=owner, args={}, digest=key
            )
            self.keep_edit(Refusal(**request, decision={"type": "edit", "args": {}}))

    @property
    def can_pause(self) -> bool:
        return checkpointer_of(self.agent) is not False and not IN_UNSAVED_GRAPH.get()

    def keep_missed_refusals(self) -> Deny | None:
        """A refusal fails the task even if the owner, once resumed, did not come to that call again."""
        missed = None
        for request, decision in self.questions.just_refused():
            if all(each["digest"] != request["digest"] for each in self.refusals):
                missed = cast(Deny, self.decided(request, decision))
        self.denied = self.denied or missed
        return missed

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        tool = self.guarded_tools.get(serialized.get("name", ""))
        if tool is None or ADMITTED.get() == tool.name or DELEGATION.get() not in (self, None):
            return
        if RUNS_AN_ACTION in (kwargs.get("metadata") or ()):  # It comes to `call_as_tool` next.
            return
        args = kwargs.get("inputs")
        args = {text_parameter(tool): input_str} if args is None else args
        if isinstance(verdict := self.admit(tool, Look(args), editable=()), Deny):
            raise CallDeniedError(verdict.reason, verdict.cause)

    def on_chain_error(self, error: BaseException, **kwargs: Any) -> None:
        """A node reports its error before LangGraph cancels the nodes beside it."""
        if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self.running.one_has_raised = True

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        prompted = self.of_this_request([message for prompt in messages for message in prompt])
        self.recall_denials(prompted)
        if answers_by_langchain_agent(self.agent):  # Middleware may yet summarise it away.
            for message in filter(is_rejection, prompted):
                self.rejected = self.rejected or rejection_in(self.owner, message)
        if self.denied is not None:
            raise CallDeniedError(self.denied.reason, self.denied.cause)

    def of_this_request(self, messages: list[Any]) -> list[Any]:
        """With `checkpointer=True`, an owner that is asked again still has the messages of its earlier tries.

        A function may hide such a graph.
        """
        if graphs_in(self.agent) and checkpointer_of(self.agent) is not True:
            return messages
        requests = [
            (at, message.response_metadata.get(_ASKED_IN))
            for at, message in enumerate(messages)
            if isinstance(message, HumanMessage) and message.text.startswith(HOW_TO_GIVE_UP)
        ]
        # A function may also hand this request to several graphs, and join their messages.
        copies = (at for at, label in requests if label == self._label)
        return messages[next(copies, requests[-1][0] if requests else 0) :]

    def request(self, text: str) -> HumanMessage:
        """Only a function needs the label, which keeps a model's cache from knowing the request."""
        return HumanMessage(text, response_metadata={} if graphs_in(self.agent) else {_ASKED_IN: self._label})

    def artifact_of(self, denial: Deny) -> dict[str, Any]:
        """What the reply to a denied call carries, for `recall_denials`."""
        return {_DENIAL: {"reason": denial.reason, "cause": denial.cause, "refusals": list(self.refusals)}}

    def recall_denials(self, messages: Sequence[Any]) -> None:
        """The owner may have paused again since a call was denied, and then only its messages remember."""
        for message in messages:
            artifact = getattr(message, "artifact", None)
            if isinstance(artifact, dict) and (denial := artifact.get(_DENIAL)):
                self.denied = self.denied or Deny(denial["reason"], denial["cause"])
                self.refusals += [each for each in denial["refusals"] if each not in self.refusals]

    def admit(
        self, tool: PreparedTool, look: Look, *, editable: Editable = None, is_saved: bool = False
    ) -> Allow | Deny:
        verdict = self.screen(tool.name, look.seen)
        is_ruled = any(tool.name in level.batch.settings.interrupt_on for level in self.levels())
        if is_ruled and look.holds_an_iterator:
            verdict = Deny(
                f"{tool.name} may need approval, and nobody can be shown an iterator or an open file"
            )
        if isinstance(verdict, Ask) and not self.can_pause:
            verdict = Deny(f"{tool.name} needs approval, and {self.owner} has checkpointer=False")
        if isinstance(verdict, Ask):
            decision = self.ask(tool, verdict.request, editable=editable, is_saved=is_saved)
            verdict = self.decided(verdict.request, decision)
        if isinstance(verdict, Deny):
            self.denied = self.denied or verdict
        return verdict

    def ask(
        self, tool: PreparedTool, request: Request, *, editable: Editable = None, is_saved: bool
    ) -> Decision:
        session = self.batch.session
        rules = (level.batch.settings.interrupt_on.get(tool.name) for level in self.levels())
        action = approvals.guarded_action(
            request, next(filter(None, rules), None), session.journal.state, session.runtime
        )
        top = next(self.levels())
        is_from_below = top is not self and bool(why_it_would_not_ask(top.batch.session, action))
        return self.questions.ask(
            tool, request, action, editable=editable, is_saved=is_saved, is_from_below=is_from_below
        )


def rejection_in(owner: str | None, message: ToolMessage) -> Deny:
    return Deny(f"a person refused a call by {owner}: {message.text}", "rejected")


@contextlib.contextmanager
def admitted(tool: str) -> Iterator[None]:
    token = ADMITTED.set(tool)
    try:
        yield
    finally:
        ADMITTED.reset(token)


def _is_news(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a callback raises as an error. A pause or a refusal is none."""
    return f" {OwnerGuard.__name__}." not in record.getMessage()


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_news)
