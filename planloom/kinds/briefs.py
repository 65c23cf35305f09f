"""What a model step, a nested planner or a sub-agent is told about its task."""

from typing import Any

from planloom.calls.media import Block
from planloom.execution.batch import Batch
from planloom.execution.scope import Scope
from planloom.kinds.step_view import TEXT_ONLY, StepView
from planloom.models import prompts, sections
from planloom.models.fitting import fit_all
from planloom.state.rounds import DATA_WAS_CUT
from planloom.tasks import references
from planloom.tasks.records import Patch, TaskRecord, label
from planloom.tasks.values import as_json, as_text, shorten

_INLINE = 200


def brief(batch: Batch, scope: Scope, task: TaskRecord, view: StepView | None = None) -> str:
    """The task in words. Its images and files, the user's and then the results', wait in `view`.

    Without a view, the reader gets text alone, and cannot read on in a value that was cut.
    """
    view = view or StepView(batch, scope.path(task), TEXT_ONLY, can_read=False)
    view.attach(sections.attachments(batch.session))
    session = batch.session
    shown: dict[str, Any] = {}
    contents: dict[str, Any] = {}
    for name, source in scope.context_of(task).items():
        title = f"${{{name}}} ({shorten(source['call'] or label(source), 200)})"
        is_done = source["status"] == "completed"
        shown[title] = _labelled(source) if is_done else f"null: {source['error'] or 'not taken'}"
        contents[title] = _content_of(source)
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
    results = _fitted(view, shown, contents, batch.settings.limits.results_budget)
    return prompts.join(
        sections.conversation(session, batch.turn.goal),
        prompts.section("The goal of the whole plan", batch.turn.goal),
        sections.said_since(session),
        prompts.section("The part that this belongs to", label(scope.within or {})),
        prompts.section("Results so far", results),
        prompts.section("Your task", asked),
    )


def note_on_cut_data(batch: Batch, path: str, reader: str) -> Patch:
    """Goes beside a result that rests on a part of the data, so that no later model takes it for the whole."""
    if not (cut := batch.session.left_out.get(path)):
        return {}
    said = f"{DATA_WAS_CUT} {reader} was shown only {cut[0]:,} of {cut[1]:,} characters of its data."
    return {"content": [{"type": "text", "text": said}]}


def _content_of(source: TaskRecord) -> list[Block]:
    """The text, images and files that came beside a task's result, or beside those of its items."""
    parts = [source] if source["for_each"] is None else source["children"]
    return [block for part in parts for block in part.get("content") or ()]


def _fitted(view: StepView, values: dict[str, Any], contents: dict[str, Any], budget: int) -> str:
    plain = {name: view.separated(value, contents.get(name)).whole for name, value in values.items()}
    return "\n".join(
        f"{name} = {view.with_way_on(text, as_json(plain[name]))}"
        for name, text in fit_all(plain, budget).items()
    )


def _labelled(source: TaskRecord) -> Any:
    """A list of results says nothing of what each is the result of, so each gets its call or its item."""
    if source["for_each"] is None or len(source["children"]) != len(source["result"] or ()):
        return source["result"]
    return {
        f"[{part['id']}] {part['call'] or part['subject']}": result
        for part, result in zip(source["children"], source["result"], strict=True)
    }
