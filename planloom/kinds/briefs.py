"""What a model step, a nested planner or a sub-agent is told about its task."""

from typing import Any

from planloom.calls.media import Block, separate
from planloom.execution.batch import Batch
from planloom.execution.scope import Scope
from planloom.models import prompts, sections
from planloom.models.fitting import fit_all
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, label
from planloom.tasks.values import as_json, as_text, shorten

_INLINE = 200


def brief(batch: Batch, scope: Scope, task: TaskRecord) -> str:
    return brief_with_media(batch, scope, task)[0]


def brief_with_media(batch: Batch, scope: Scope, task: TaskRecord) -> tuple[str, list[Block]]:
    """The brief, and the images and files that go with it: the user's, then those among the results."""
    session = batch.session
    shown: dict[str, Any] = {}
    contents: dict[str, Any] = {}
    for name, source in scope.context_of(task).items():
        title = f"${{{name}}} ({shorten(source['call'] or label(source), 200)})"
        is_done = source["status"] == "completed"
        shown[title] = _labelled(source) if is_done else f"null: {source['error'] or 'not taken'}"
        contents[title] = source.get("content")
    if references.ITEM in scope.bound:
        shown["${item}"] = scope.bound[references.ITEM]

    def write(reference: references.Reference) -> str:
        value = references.follow(reference, scope.lookup)
        if len(text := as_text(value)) <= _INLINE:
            return text
        if reference.path or reference.name == references.INPUTS:
            shown[reference.text] = value
        return reference.text

    words = dict.fromkeys(filter(None, (task["subject"], task["description"])))
    asked = references.fill_text("\n".join(words), write) or f"Call {task['tool']}."
    results, media = fitted_data(batch, scope.path(task), shown, contents)
    text = prompts.join(
        sections.conversation(session, batch.turn.goal),
        prompts.section("The goal of the whole plan", batch.turn.goal),
        prompts.section("The part that this belongs to", label(scope.within or {})),
        prompts.section("Results so far", results),
        prompts.section("Your task", asked),
    )
    return text, [*sections.attachments(session), *media]


def fitted_data(
    batch: Batch, path: str, values: dict[str, Any], contents: dict[str, Any] | None = None
) -> tuple[str, list[Block]]:
    """Named values for the task at `path` to read, within `results_budget`, and the images and files in them."""
    profile = sections.profile_of(batch.settings.models.get("executor"))
    apart = {name: separate(value, (contents or {}).get(name), profile) for name, value in values.items()}
    plain = {
        name: {"result": one.value, "text": one.note} if one.note else one.value
        for name, one in apart.items()
    }
    fitted = fit_all(plain, batch.settings.limits.results_budget)
    if cut := [name for name in plain if fitted[name] != as_json(plain[name])]:
        sizes = sum(len(fitted[name]) for name in cut), sum(len(as_json(plain[name])) for name in cut)
        batch.session.left_out[path] = sizes
    lines = (f"{name} = {text}" for name, text in fitted.items())
    return "\n".join(lines), [block for one in apart.values() for block in one.media]


def _labelled(source: TaskRecord) -> Any:
    """A list of results says nothing of what each is the result of, so each gets its call or its item."""
    if source["for_each"] is None or len(source["children"]) != len(source["result"] or ()):
        return source["result"]
    return {
        f"[{part['id']}] {part['call'] or part['subject']}": result
        for part, result in zip(source["children"], source["result"], strict=True)
    }
