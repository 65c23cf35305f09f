"""Saves a call that raises, which LangGraph does not: it would make the call again when its node resumes."""

import sys
from typing import Any

from langchain_core.exceptions import ModelError
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from planloom.adapter.task_calls import start_at
from planloom.runtime.driver import Driver, Work
from planloom.runtime.meter import BudgetSpentError
from planloom.runtime.secrets import redact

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
    return [type(error).__module__, type(error).__name__, redact(str(error))]


def from_saved(module: str, name: str, text: str) -> Exception:
    """An error that handlers take for the first. No module is imported, and no constructor runs."""
    base = getattr(sys.modules.get(module), name, None)
    base = base if isinstance(base, type) and issubclass(base, Exception) else Exception
    try:
        kind: Any = type(name, (base,), {"__str__": lambda _: text})
        error: Exception = kind.__new__(kind, text)
    except TypeError:  # A class that cannot be derived from, or made from its text alone.
        error = RuntimeError(f"{name}: {text}")
    return error
