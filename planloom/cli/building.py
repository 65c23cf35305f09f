"""From flags to an agent."""

import importlib.util
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from planloom.cli.database import Database
from planloom.cli.options import Options
from planloom.cli.tables import describe_tables
from planloom.cli.toolkit import Toolkit
from planloom.errors import ConfigurationError, InputError
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.models.resolve import resolve_model
from planloom.planners.base import Planner
from planloom.tools import query_table


def build_agent(options: Options, kit: Toolkit, database: Database, *, plan_only: bool = False) -> PlanAgent:
    if plan_only:  # A program's first look-ups would start while it is being written.
        options = replace(options, max_tool_calls=0)
    model = chat_model(options.model, options.base_url)
    tables = describe_tables(Path.cwd().resolve()) if model and query_table in kit.tools else ""
    chosen: dict[str, Any] = {
        "review": options.review,
        "plan_format": options.plan_format,
        "structured_output": options.structured_output,
        "max_plan_revisions": options.max_revisions,
        "max_concurrency": options.max_concurrency,
    }
    return create_plan_agent(
        model,
        kit.tools,
        system_prompt=options.system_prompt,
        prompts=dict.fromkeys(("planner", "executor", "replanner"), tables) if tables else None,
        planner=_planner(options.templates, model),
        limits=options.limits(),
        tool_options=kit.tool_options,
        approve_plan=options.approve_plan,
        interrupt_on=kit.interrupt_on,
        at_most_once=kit.at_most_once,
        locked=options.locked,
        checkpointer=database.checkpointer,
        store=database.store,
        **{name: value for name, value in chosen.items() if value is not None},
    )


def chat_model(name: str | None, base_url: str | None) -> BaseChatModel | None:
    if not name:
        if base_url:
            raise InputError("--base-url needs --model, with the name that the server gives the model.")
        return None
    if not base_url:
        try:
            return resolve_model(name)
        except ConfigurationError as error:
            raise _with_remedy(name, error) from error
    if not _is_web_address(base_url):
        raise InputError("--base-url takes an address such as http://localhost:11434/v1.")
    # Local names have colons of their own, as in qwen3:8b, so a prefix counts only if it is an installed provider.
    provider, colon, _ = name.partition(":")
    if not (colon and provider.isidentifier() and importlib.util.find_spec(f"langchain_{provider}")):
        name = f"openai:{name}"
    # A local server wants no key, but the client refuses to start without one.
    keyless = name.startswith("openai:") and not os.environ.get("OPENAI_API_KEY")
    return resolve_model(name, base_url=base_url, **({"api_key": "none"} if keyless else {}))


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _with_remedy(name: str, error: ConfigurationError) -> ConfigurationError:
    """The clients' own messages speak of Python arguments."""
    if "OPENAI_API_KEY" in str(error):
        remedy = "needs a key. Set OPENAI_API_KEY, or name a local server with --base-url"
    elif "model_provider" in str(error):
        remedy = "names no known provider. Write provider:name, or name its server with --base-url"
    else:
        return ConfigurationError(*error.args)
    return ConfigurationError(f"The model {name!r} {remedy}.")


def _planner(templates: str | None, model: BaseChatModel | None) -> Planner | None:
    if templates is None:
        return None
    from planloom.planners.hybrid import HybridPlanner
    from planloom.planners.templates import TemplatePlanner, load_templates

    loaded = load_templates(templates)
    return TemplatePlanner(loaded) if model is None else HybridPlanner(loaded)
