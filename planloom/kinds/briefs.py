"""What a model step, a nested planner or a sub-agent is told about its task."""

from planloom.execution.batch import Batch
from planloom.execution.scope import Scope
from planloom.models import prompts
from planloom.models.record_view import share
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, label
from planloom.tasks.values import as_json, as_text, shorten

_INLINE = 200


def brief(batch: Batch, scope: Scope, task: TaskRecord) -> str:
    shown: dict[str, str] = {}
    for name, source in scope.context_of(task).items():
        title = f"${{{name}}} ({shorten(label(source), 80)})"
        gap = f"null: {source['error'] or 'not taken'}"
        shown[title] = as_json(source["result"]) if source["status"] == "completed" else gap
    if references.ITEM in scope.bound:
        shown["${item}"] = as_json(scope.bound[references.ITEM])

    def write(reference: references.Reference) -> str:
        text = as_text(references.follow(reference, scope.lookup))
        if len(text) <= _INLINE:
            return text
        if reference.path or reference.name == references.INPUTS:
            shown[reference.text] = text
        return reference.text

    words = dict.fromkeys(filter(None, (task["subject"], task["description"])))
    asked = references.fill_text("\n".join(words), write) or f"Call {task['tool']}."
    values = share(shown, batch.settings.limits.results_budget)
    goal = batch.turn.goal
    return prompts.join(
        prompts.conversation(batch.session.state.get("messages", []), goal),
        prompts.section("The goal of the whole plan", goal),
        prompts.section("The part that this belongs to", label(scope.within or {})),
        prompts.section("Results so far", "\n".join(f"{name} = {text}" for name, text in values.items())),
        prompts.section("Your task", asked),
    )
