"""One tool call, from any kind of task: the policy's verdict, then the attempts."""

import dataclasses

from planloom.execution.attempts import Attempts
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.policy import Allow, Call, decide
from planloom.tasks.values import as_json, shorten


async def call_tool(batch: Batch, call: Call) -> Outcome:
    verdict = decide(batch, call)
    if not isinstance(verdict, Allow):
        return verdict.outcome()
    if verdict.edited_args is not None:
        call = dataclasses.replace(call, args=verdict.edited_args)
    outcome = await Attempts(batch, call, batch.tools[call.name]).run()
    if verdict.edited_args is not None and "patch" in outcome:  # The record shows what ran.
        outcome["patch"]["edited_args"] = call.args
    if call.place:
        outcome["call"] = f"{call.name}({shorten(as_json(call.args), 200)})"
    return outcome
