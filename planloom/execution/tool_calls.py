"""One tool call, from a direct task or a model step. Nothing gets past here that a person has to approve."""

from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.execution.attempts import Attempts, Call
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed
from planloom.state.agent_state import Request
from planloom.tasks.values import as_json, digest, shorten


async def call_tool(batch: Batch, call: Call) -> Outcome:
    tool = batch.tools.get(call.tool)
    if tool is None:
        named = call.tool in batch.settings.tools
        return failed(
            f"the plan is locked, and did not name {call.tool!r}" if named else f"unknown tool {call.tool!r}"
        )
    proposed = call.args
    if (held := _seek_approval(batch, call, tool)) is not None:
        return held
    outcome = await Attempts(batch, call, tool).run()
    if call.args is not proposed and "patch" in outcome:  # A person edited them; the record shows what ran.
        outcome["patch"]["edited_args"] = call.args
    if call.place:
        outcome["call"] = f"{call.tool}({shorten(as_json(call.args), 200)})"
    return outcome


def _seek_approval(batch: Batch, call: Call, tool: PreparedTool) -> Outcome | None:
    """Hold the call for a person, or fail it if one refused. `None` means that it may run."""
    rule = batch.settings.interrupt_on.get(tool.name)
    if rule is None:
        return None
    received = tool.arguments.as_received(call.args)
    mark = digest(tool.name, received)
    key = f"{call.path}{call.place}:{mark}"
    decision = batch.turn.get("decisions", {}).get(key)
    if decision is None and mark in batch.refused:
        return failed("a person refused this same call earlier", "rejected")
    if decision is None:
        request = Request(kind="call", key=key, task=call.path, tool=tool.name, args=call.args, digest=mark)
        return Outcome(requests=[request]) if _applies(rule, received) else None
    if decision["type"] == "reject":
        reason = f": {decision['message']}" if decision.get("message") else ""
        return failed(f"a person refused the call to {tool.name}{reason}", "rejected")
    if decision["type"] == "edit":
        call.args = decision["args"]
    return None


def _applies(rule: Any, args: dict[str, Any]) -> bool:
    try:
        return rule is True or bool(rule(args))
    except Exception:  # A rule that cannot decide has not said that the call is safe.
        return True
