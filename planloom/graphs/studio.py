"""The graph that `langgraph dev` serves: the agent, built for each run from Studio's settings."""

import asyncio
import difflib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph_sdk.runtime import ServerRuntime
from pydantic import BaseModel, Field, ValidationError

from planloom.adapter.run_config import checkpointer_in
from planloom.errors import ConfigurationError
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.models.resolve import resolve_model
from planloom.options import Limits
from planloom.planners.base import Planner
from planloom.planners.hybrid import HybridPlanner
from planloom.planners.templates import TemplatePlanner, load_templates
from planloom.session.settings import ReviewMode
from planloom.tasks.secrets import redact
from planloom.tools import calculator, query_table

TOOLS = [calculator, query_table]
TEMPLATES = Path("examples/templates")  # In the folder that the server runs in, as the tables are.


class StudioSettings(BaseModel):
    """What an assistant or a run may choose."""

    model: str | None = Field(
        None, description='Such as "openai:gpt-5". Empty: templates and given plans only.'
    )
    review: ReviewMode = Field(
        "auto", description="Judge results where needed, at the end, after each task, or on failures."
    )
    approve_plan: bool = Field(False, description="Pause before a plan runs. Answer yes or no.")
    max_plan_revisions: int = Field(3, ge=0, description="How often one turn may replan.")
    max_concurrency: int = Field(32, ge=1, description="Tool and model calls at once.")
    max_model_calls: int | None = Field(None, ge=0, description="In one turn. Empty: no limit.")
    max_tool_calls: int | None = Field(None, ge=0, description="In one turn. Empty: no limit.")
    max_tokens: int | None = Field(None, ge=0, description="In one turn. Empty: no limit.")
    max_seconds: float | None = Field(None, ge=0, description="In one turn. Empty: no limit.")


async def make_graph(config: RunnableConfig, runtime: ServerRuntime[Any]) -> PlanAgent:
    """The server calls this for every request. Building reads files, so it is kept off the event loop."""
    given = config.get("configurable", {})
    if run := runtime.execution_runtime:
        settings = _read(run.context or {})  # `config` also holds the settings of the thread's earlier runs.
        is_saved = checkpointer_in(config) is not None
        return await asyncio.to_thread(_to_run, settings, is_saved=is_saved)
    # A thread may be waiting for approval whatever the settings say now, and only that node can show it.
    asks = given.get("approve_plan") is True
    return await asyncio.to_thread(_to_look_at, asks or runtime.access_context != "assistants.read")


@functools.cache
def _to_look_at(approve_plan: bool) -> PlanAgent:
    """The graph for schemas, drawings and state. It takes no model, so that a bad one fails only runs."""
    return create_plan_agent(None, TOOLS, approve_plan=approve_plan, context_schema=StudioSettings)


def _to_run(settings: StudioSettings, *, is_saved: bool) -> PlanAgent:
    model = resolve_model(settings.model, callbacks=[_NameTheCause()]) if settings.model else None
    return create_plan_agent(
        model,
        TOOLS,
        planner=_planner(has_model=model is not None),
        review=settings.review,
        tool_messages=True,
        approve_plan=settings.approve_plan,
        # This never asks. An agent with no approval option would refuse the answer to an earlier pause.
        interrupt_on={calculator.name: lambda args: False} if is_saved else None,
        max_plan_revisions=settings.max_plan_revisions,
        max_concurrency=settings.max_concurrency,
        limits=Limits(
            max_model_calls=settings.max_model_calls,
            max_tool_calls=settings.max_tool_calls,
            max_tokens=settings.max_tokens,
            max_seconds=settings.max_seconds,
        ),
    )


class _NameTheCause(BaseCallbackHandler):
    """The server words a provider's error as "An internal error occurred", but quotes a `RuntimeError`."""

    raise_error = True

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        if isinstance(error, Exception):
            raise RuntimeError(redact(f"The model call failed. {type(error).__name__}: {error}")) from None


def _planner(*, has_model: bool) -> Planner | None:
    if not TEMPLATES.is_dir():
        return None
    templates = load_templates(TEMPLATES)
    return HybridPlanner(templates) if has_model else TemplatePlanner(templates)


def _read(given: Mapping[str, Any]) -> StudioSettings:
    """The server mixes keys of its own in with the settings, and a form sends "" for an empty field."""
    known = StudioSettings.model_fields
    for key in given.keys() - known:
        if close := difflib.get_close_matches(key, known, 1, 0.85):
            raise ConfigurationError(f"There is no setting {key!r}; did you mean {close[0]!r}?")
    try:
        return StudioSettings(**{key: given[key] for key in known if given.get(key) not in (None, "")})
    except ValidationError as error:
        faults = (f"The setting {f['loc'][0]} cannot be {f['input']!r}: {f['msg']}." for f in error.errors())
        raise ConfigurationError(" ".join(faults)) from None
