"""The four tools. Calls made in parallel give what they would have given one after another."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command

from planloom.calls.facts import ONLY_EDITS_THE_PLAN
from planloom.errors import ConfigurationError, InputError, PlanError
from planloom.execution.policy import must_ask
from planloom.session.session import CURRENT, Session
from planloom.task_tools.board import Board, OwnList, RunningPlan
from planloom.task_tools.requests import KINDS, TaskGet, TaskList, read_request


def task_tools() -> list[BaseTool]:
    """`TaskCreate`, `TaskGet`, `TaskList` and `TaskUpdate`, with which model steps extend the running plan.

    ```python
    agent = create_plan_agent(model, [search, *task_tools()])
    ```

    For LangChain's `create_agent`, use `TaskListMiddleware`, which brings the state that they need.
    """
    return [make_tool(name) for name in KINDS]


def make_tool(name: str, *, without: Collection[str] = ()) -> BaseTool:
    def call(runtime: ToolRuntime[Any, Any], **given: Any) -> Any:
        return _answer(name, given, runtime)

    # A JSON Schema leaves the checking to `read_request`, so a call and its replay are judged alike.
    schema = KINDS[name].model_json_schema()
    schema["properties"] = {
        key: {word: value for word, value in spec.items() if word not in ("title", "default")}
        for key, spec in schema["properties"].items()
        if key not in without
    }
    return StructuredTool(
        name=name,
        description=inspect.getdoc(KINDS[name]) or "",
        args_schema=schema,
        func=call,
        metadata={"side_effects": False}
        if KINDS[name] in (TaskGet, TaskList)
        else {ONLY_EDITS_THE_PLAN: True},
    )


def _answer(name: str, args: dict[str, Any], runtime: ToolRuntime[Any, Any]) -> ToolMessage | Command[Any]:
    session = _running_plan(runtime)
    board = _board(runtime, session)
    # Parallel calls all see the same state, so each works out for itself what the earlier ones do.
    written, earlier_calls = _in_the_reply(runtime, args)
    has_waited = _needs_approval(session, name, written)  # A person's edit may need no approval.
    for earlier in earlier_calls:
        if session is None or _will_be_made(session, earlier):
            waits = _needs_approval(session, earlier["name"], earlier["args"])
            if has_waited == waits:
                board.rehearse(earlier["name"], earlier["args"], is_held=False)
            # This call cannot build on one that it has overtaken, or on one that failed before the pause.
            elif waits or all(
                task["subject"] != earlier["args"].get("subject") for task in board.tasks.values()
            ):
                board.rehearse(earlier["name"], earlier["args"], is_held=True)
    try:
        text, write = board.answer(read_request(name, args))
    except InputError as error:
        why = "; ".join(error.faults[:10]) if isinstance(error, PlanError) else error
        return ToolMessage(
            f"Nothing was changed: {why}", tool_call_id=runtime.tool_call_id, name=name, status="error"
        )
    reply = ToolMessage(text, tool_call_id=runtime.tool_call_id, name=name)
    return reply if write is None else Command(update={"tasks_context": write, "messages": [reply]})


def _running_plan(runtime: ToolRuntime[Any, Any]) -> Session | None:
    """The plan whose executor made this call. A sub-agent inside one of its tasks has a state of its own."""
    session = CURRENT.get()
    if session is None or not isinstance(runtime.state, Mapping):
        return None
    return session if runtime.state.get("turn") is session.state.get("turn") else None


def _board(runtime: ToolRuntime[Any, Any], session: Session | None) -> Board:
    if not isinstance(runtime.state, Mapping) or "tasks_context" not in runtime.state:
        raise ConfigurationError(
            "The task tools keep their list in state['tasks_context'], which this agent lacks. Give "
            "create_agent middleware=[TaskListMiddleware()] in place of task_tools()."
        )
    tasks = (runtime.state["tasks_context"] or {}).get("tasks", [])
    if session is None:
        return OwnList(tasks)
    return RunningPlan(tasks, session, runtime.config["metadata"]["planloom_task"])


def _in_the_reply(
    runtime: ToolRuntime[Any, Any], args: dict[str, Any]
) -> tuple[dict[str, Any], list[ToolCall]]:
    """This call's arguments as the model wrote them, and the unanswered task-tool calls before it."""
    answered = set()
    for message in reversed(runtime.state.get("messages", ())):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            calls = message.tool_calls
            places = [index for index, call in enumerate(calls) if call["id"] == runtime.tool_call_id]
            # Some servers give every call the same id.
            place = next((index for index in places if calls[index]["args"] == args), min(places, default=0))
            earlier = [call for call in calls[:place] if call["name"] in KINDS and call["id"] not in answered]
            return calls[place]["args"] if places else args, earlier
    return args, []


def _needs_approval(session: Session | None, name: str, args: dict[str, Any]) -> bool:
    return session is not None and must_ask(session, session.settings.tools[name], args)


def _will_be_made(session: Session, call: ToolCall) -> bool:
    tool = session.settings.usable_tools(session.turn.lock).get(call["name"])
    return tool is not None and not tool.arguments.faults(call["args"], resolved=True)
