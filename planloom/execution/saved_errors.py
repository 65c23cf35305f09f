"""Saves a call that raises, which LangGraph does not: it would make the call again when its node resumes."""

import sys
from typing import Any

from langchain_core.exceptions import ModelError
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from planloom.adapter.task_calls import start_at
from planloom.runtime.driver import Driver, Work
from planloom.runtime.meter import BudgetSpentError
from planloom.tasks.secrets import redact

_ERROR = "planloom_error"


async def saved_with_its_error(position: int, name: str, work: Work[Any], driver: Driver) -> Any:
    """As `start_at`, and wait. After a resume the error is raised again, with its class and its text."""
    raised: list[Exception] = []

    async def caught() -> Any:
        try:
            return await work()
        except Exception as error:
            if not _ends_a_call(error):
                raise
            raised.append(error)
            return {_ERROR: to_saved(error)}

    result = await driver.wait(start_at(position, name, caught, driver))
    if isinstance(result, dict) and _ERROR in result:
        raise raised[0] if raised else from_saved(*result[_ERROR])
    return result


def _ends_a_call(error: Exception) -> bool:
    """The others stop the run and leave it resumable, so they do not say how the call ends."""
    return not (isinstance(error, GraphBubbleUp | ModelError | BudgetSpentError) or is_invalid_resume(error))


def to_saved(error: Exception) -> list[str]:
    """A class that is made inside a function cannot be found again, so the nearest base that can stands for it."""
    base = next(kind for kind in type(error).__mro__ if _class_at(kind.__module__, kind.__qualname__) is kind)
    return [base.__module__, type(error).__name__, redact(str(error)), base.__qualname__]


def _class_at(module: str, path: str) -> type[Exception] | None:
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def from_saved(module: str, name: str, text: str, path: str | None = None) -> Exception:
    """An error that handlers take for the first. No module is imported, and no constructor runs."""
    base = _class_at(module, path or name) or Exception
    try:
        kind: Any = type(name, (base,), {"__str__": lambda _: text})
        error: Exception = kind.__new__(kind, text)
    except TypeError:  # A class that cannot be derived from, or made from its text alone.
        error = RuntimeError(f"{name}: {text}")
    return error
