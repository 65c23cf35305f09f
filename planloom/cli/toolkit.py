"""The tools that the flags ask for, with the rules that a tools file gives for them."""

import contextlib
import difflib
import importlib
import importlib.util
import shlex
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool

from planloom.calls.toolbox import as_tool
from planloom.cli.console import explain, say
from planloom.cli.options import Options
from planloom.cli.startup import end_loading
from planloom.errors import ConfigurationError, InputError
from planloom.options import ToolOptions
from planloom.session.settings import ApprovalRule
from planloom.tasks.spelling import suggest
from planloom.tools import calculator, file_tools, python_tool, query_table

_RULES = ("interrupt_on", "at_most_once", "tool_options")


@dataclass
class Toolkit:
    tools: list[BaseTool] = field(default_factory=list)
    at_most_once: set[str] = field(default_factory=set)
    interrupt_on: dict[str, ApprovalRule] = field(default_factory=dict)
    tool_options: dict[str, ToolOptions] = field(default_factory=dict)


@contextlib.contextmanager
def open_toolkit(options: Options) -> Iterator[Toolkit]:
    """MCP servers run for as long as the block does."""
    end_loading()
    kit = Toolkit([] if options.tools else [calculator, query_table])
    for name in options.tools or ():
        _add_module(kit, name)
    if options.files:
        kit.tools += file_tools(".")
    if options.python:
        kit.tools.append(python_tool("."))
    with contextlib.ExitStack() as stack:
        if options.mcp:
            from planloom.tools.mcp import mcp_tools

            kit.tools += stack.enter_context(mcp_tools(options.mcp))
        _add_guards(kit, options)
        _warn_of_destructive_tools(kit)
        yield kit


def _add_guards(kit: Toolkit, options: Options) -> None:
    names = [tool.name for tool in kit.tools]
    for flag, named in (("--ask-before", options.ask_before), ("--at-most-once", options.at_most_once)):
        for name in named or ():
            if name not in names:
                raise InputError(
                    f"{flag} names {name!r}, which is not a tool; {suggest(name, names, 'tools')}"
                )
    for tool in kit.tools:
        if (tool.metadata or {}).get("side_effects"):
            # A rule that never asks keeps the approval node, at which a run may be paused when --yes comes.
            kit.interrupt_on.setdefault(tool.name, (lambda _: False) if options.yes else True)
    kit.interrupt_on |= dict.fromkeys(options.ask_before or (), True)
    kit.at_most_once |= set(options.at_most_once or ())


def _warn_of_destructive_tools(kit: Toolkit) -> None:
    """A server's hint only brings a warning: a command line that ran unattended must go on doing so."""
    names = [tool.name for tool in kit.tools if _is_destructive(tool) and not kit.interrupt_on.get(tool.name)]
    if names:
        flags = " ".join(f"--ask-before {shlex.quote(name)}" for name in names)
        say(
            f"Warning: MCP tools marked destructive will run without asking. To approve each call, add: {flags}"
        )


def _is_destructive(tool: BaseTool) -> bool:
    hints = (tool.metadata or {}).get("mcp", {}).get("tool", {}).get("annotations", {})
    return hints.get("destructive_hint") is True and not hints.get("read_only_hint")


def _add_module(kit: Toolkit, name: str) -> None:
    module = _import(name)
    for variable, value in vars(module).items():  # A misspelt guard would let its calls run unasked.
        close = difflib.get_close_matches(variable.lower(), _RULES, 1, 0.85)
        if close and variable not in _RULES and isinstance(value, Collection):
            raise InputError(f"{name}: {variable!r} is not read; did you mean {close[0]!r}?")

    def defined(variable: str, kinds: Any, example: str, default: Any = None) -> Any:
        if not isinstance(value := getattr(module, variable, default), kinds):
            found = f"is a {type(value).__name__}" if hasattr(module, variable) else "is not defined"
            raise InputError(f"{name}: {variable!r} {found}. Write it like this: {variable} = {example}")
        return value

    try:
        kit.tools += map(as_tool, defined("tools", list | tuple, "[my_function]"))
    except ConfigurationError as error:
        raise InputError(f"{name}: {error}") from error
    kit.at_most_once |= set(defined("at_most_once", list | tuple | set | frozenset, '["refund"]', ()))
    kit.interrupt_on |= defined("interrupt_on", Mapping, '{"refund": True}', {})
    kit.tool_options |= defined("tool_options", Mapping, '{"refund": ToolOptions(timeout=10)}', {})


def _import(name: str) -> ModuleType:
    path = Path(name)
    is_file = path.suffix == ".py" or not all(part.isidentifier() for part in name.split("."))
    if is_file and not (path.is_file() and path.suffix == ".py"):
        raise InputError(
            f"{name}: There is no such Python file. --tools takes a .py file or a module's name."
        )
    folder = path.resolve().parent if is_file else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that a file such as email.py there shadows no library.
    try:
        return _run_file(path.resolve()) if is_file else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"--tools: There is no module {name!r}. For a file, end its name in .py."
            ) from None
        cause = f"SyntaxError: {error.msg}" if isinstance(error, SyntaxError) else explain(error)
        raise InputError(f"{_place(error, folder) or name}: The tools cannot be loaded. {cause}") from error


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"planloom_tools_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException, folder: Path) -> str | None:
    """The last line of the user's own code that the error passed through."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for filename, line in reversed(places):
        file = Path(filename)
        if file.is_relative_to(folder) and not {"site-packages", "planloom"} & set(
            file.relative_to(folder).parts
        ):
            return f"{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file}:{line}"
    return None
