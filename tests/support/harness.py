"""Small tools, and short ways to write plans and read results."""

import json
import threading

from langchain_core.tools import StructuredTool
from langgraph.types import Command

THREAD = {"configurable": {"thread_id": "thread"}}
SATISFIED = {"satisfied": True, "needs_revision": False, "reason": "done"}
GO_ON = {"satisfied": False, "needs_revision": False, "reason": "on track"}
REVISE = {"satisfied": False, "needs_revision": True, "reason": "something is missing"}
WAIT = 30  # Seconds after which a test that waits on an event gives up.


class Runner:
    def __init__(self, loop):
        self.loop = loop

    def __call__(self, agent, given, config=THREAD, **options):
        if self.loop is None:
            return agent.invoke(given, config, **options)
        return self.loop.run(agent.ainvoke(given, config, **options))

    def resume(self, agent, answer, config=THREAD):
        return self(agent, Command(resume=answer), config)

    def stream(self, agent, given, config=THREAD, **options):
        async def gather():
            return [chunk async for chunk in agent.astream(given, config, **options)]

        return list(agent.stream(given, config, **options)) if self.loop is None else self.loop.run(gather())


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def subtract(a: float, b: float) -> float:
    """Subtract b from a."""
    return a - b


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return a / b


def echo(value=None):
    """Give back the value."""
    return value


def fail(message: str = "it broke"):
    """Always raise."""
    raise RuntimeError(message)


TOOLS = [add, subtract, multiply, divide, echo, fail]


class Spy:
    """Wraps functions as tools, and records their calls in `calls` as (name, args)."""

    def __init__(self, *functions):
        self.calls = []
        self._lock = threading.Lock()
        self.tools = [self._wrap(function) for function in functions or TOOLS]

    def _wrap(self, function):
        tool = StructuredTool.from_function(function, description=function.__doc__ or function.__name__)

        def record(**args):
            with self._lock:
                self.calls.append((tool.name, args))
            return function(**args)

        return tool.model_copy(update={"func": record})

    @property
    def names(self):
        return [name for name, _ in self.calls]


def call(task_id, tool, /, **args):
    return {"id": task_id, "tool": tool, "args": args}


def plan(*tasks, **keys):
    """A plan as a model writes it."""
    return {"tasks": list(tasks), **keys}


def given(*tasks, **keys):
    """An input that passes a plan."""
    return {"tasks_context": plan(*tasks, **keys)}


def tasks(out):
    return {task["id"]: task for task in out["tasks_context"]["tasks"]}


def results(out):
    return {name: task["result"] for name, task in tasks(out).items() if task["status"] == "completed"}


def statuses(out):
    return {name: task["status"] for name, task in tasks(out).items()}


def answer(out):
    return out["messages"][-1].text


def ending(out):
    return out["status"], out["stop_reason"]


def requests(out):
    """What a paused run is asking, as (name, args)."""
    [pause] = out["__interrupt__"]
    return [(action["name"], action["args"]) for action in pause.value["action_requests"]]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
