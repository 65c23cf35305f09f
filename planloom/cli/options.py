"""The flags that shape an agent. They are declared once, shared by several commands, and saved with a run."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

import typer

from planloom.errors import InputError
from planloom.options import Limits
from planloom.tasks.secrets import redact

MODEL, TOOLS, PLANNING, CONTROL, LIMITS = "Model", "Tools", "Planning", "Approvals", "Limits"
_WITHHELD = "(not saved)"


def _flag(panel: str, name: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field that is `None` or `False` was not given."""

    model: Annotated[
        str | None,
        _flag(MODEL, "--model", "NAME", "Such as openai:gpt-5. Default: $PLANLOOM_MODEL, or none."),
    ] = None
    base_url: Annotated[
        str | None, _flag(MODEL, "--base-url", "URL", "An OpenAI-compatible server that has the model.")
    ] = None
    system_prompt: Annotated[
        str | None, _flag(MODEL, "--system-prompt", "TEXT", "Instructions for every model call.")
    ] = None
    structured_output: Annotated[
        Literal["text", "json_mode", "json_schema", "function_calling"] | None,
        _flag(
            MODEL, "--structured-output", "WAY", "text (default), json_mode, json_schema or function_calling."
        ),
    ] = None
    review: Annotated[
        Literal["auto", "end", "each", "failures"] | None,
        _flag(MODEL, "--review", "WHEN", "When results are judged: auto (default), end, each or failures."),
    ] = None
    plan_format: Annotated[
        Literal["program", "json"] | None,
        _flag(MODEL, "--plan-format", "FORM", "What the model writes: program (default) or json."),
    ] = None

    tools: Annotated[
        list[str] | None,
        _flag(TOOLS, "--tools", "FILE_OR_MODULE", "Use its 'tools' list, not calculator and query_table."),
    ] = None
    mcp: Annotated[str | None, _flag(TOOLS, "--mcp", "FILE", "Add the tools of an mcpServers file.")] = None
    files: Annotated[bool, _flag(TOOLS, "--files", None, "Add read_file, write_file and list_files.")] = False
    python: Annotated[bool, _flag(TOOLS, "--python", None, "Add run_python. It is not a sandbox.")] = False

    templates: Annotated[
        str | None, _flag(PLANNING, "--templates", "PATH", "A file or folder of plan templates to try first.")
    ] = None
    approve_plan: Annotated[
        bool, _flag(PLANNING, "--approve-plan", None, "Ask before the plan and each revision runs.")
    ] = False
    locked: Annotated[
        bool, _flag(PLANNING, "--locked", None, "Allow only the tools that the plan names.")
    ] = False

    yes: Annotated[bool, _flag(CONTROL, "--yes", None, "Run tools with side effects without asking.")] = False
    ask_before: Annotated[
        list[str] | None, _flag(CONTROL, "--ask-before", "TOOL", "Ask before each call, even with --yes.")
    ] = None
    at_most_once: Annotated[
        list[str] | None, _flag(CONTROL, "--at-most-once", "TOOL", "Never start the same call twice.")
    ] = None

    max_revisions: Annotated[
        int | None, _flag(LIMITS, "--max-revisions", "N", "Replans in a turn. Default: 3.", min=0)
    ] = None
    max_concurrency: Annotated[
        int | None, _flag(LIMITS, "--max-concurrency", "N", "Calls at once. Default: 32.", min=1)
    ] = None
    max_model_calls: Annotated[
        int | None, _flag(LIMITS, "--max-model-calls", "N", "A budget of model calls.", min=0)
    ] = None
    max_tool_calls: Annotated[
        int | None, _flag(LIMITS, "--max-tool-calls", "N", "A budget of tool calls.", min=0)
    ] = None
    max_tokens: Annotated[int | None, _flag(LIMITS, "--max-tokens", "N", "A budget of tokens.", min=0)] = None
    max_seconds: Annotated[
        float | None, _flag(LIMITS, "--max-seconds", "N", "A budget of working time.", min=0)
    ] = None
    results_budget: Annotated[
        int | None, _flag(LIMITS, "--results-budget", "N", "Characters of results in a prompt.", min=1)
    ] = None
    tools_budget: Annotated[
        int | None,
        _flag(LIMITS, "--tools-budget", "N", "Characters of tool descriptions in a prompt.", min=1),
    ] = None

    def given(self) -> dict[str, Any]:
        return {
            name: value for name, value in asdict(self).items() if value is not None and value is not False
        }

    def limits(self) -> Limits:
        given = self.given()
        return Limits(**{field.name: given[field.name] for field in fields(Limits) if field.name in given})

    def to_saved(self) -> dict[str, Any]:
        """What `resume` reuses. Keys stay in the environment, and of an MCP file only the path is here."""
        saved = self.given()
        if url := self.base_url:
            parts = urlsplit(url)
            if "@" in url or parts.query or parts.fragment or redact(url) != url:
                saved["base_url"] = _WITHHELD
        return saved

    def over(self, saved: Mapping[str, Any]) -> Self:
        """These flags on top of a run's saved ones. A guard can be added, and never drops another."""
        merged = {**saved, **self.given()}
        for name in ("ask_before", "at_most_once"):
            merged[name] = sorted({*saved.get(name, ()), *(getattr(self, name) or ())}) or None
        if unknown := merged.keys() - {field.name for field in fields(self)}:
            raise InputError(
                f"A newer release saved this run with {', '.join(sorted(unknown))}. Upgrade Planloom."
            )
        if merged.get("base_url") == _WITHHELD:
            raise InputError(
                "The run's base URL may hold a secret, so it was not saved. Give --base-url again."
            )
        return replace(self, **merged)


def with_options(*panels: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show Typer the flags of these panels in place of a command's `options` parameter."""
    flags = [
        flag
        for flag in inspect.signature(Options).parameters.values()
        if get_args(flag.annotation)[1].rich_help_panel in panels
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gather(**values: Any) -> None:
            options = Options(**{flag.name: values.pop(flag.name) for flag in flags})
            command(options, **values)

        parameters = [*list(inspect.signature(command).parameters.values())[1:], *flags]
        vars(gather)["__signature__"] = inspect.Signature(parameters)
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def read_inputs(pairs: list[str] | None) -> dict[str, Any]:
    """Read `--input KEY=VALUE`, where 007 stays text and a tool's schema decides what it needs, or `KEY:=JSON`."""
    inputs: dict[str, Any] = {}
    for pair in pairs or ():
        written, equals, value = pair.partition("=")
        if not (equals and (key := written.removesuffix(":").strip())):
            raise InputError(f"--input takes KEY=VALUE, such as region=North, not {pair!r}.")
        if key in inputs:
            raise InputError(f"--input gives {key!r} twice. Keep one.")
        try:
            inputs[key] = json.loads(value) if written.endswith(":") else value
        except (ValueError, RecursionError) as error:
            raise InputError(f"--input {key}:= takes JSON, such as '[1, 2]': {error}.") from None
    return inputs
