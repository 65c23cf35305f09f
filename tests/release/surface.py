"""Describes what programs can rely on in the importable Planloom, as lists of short texts.

To record a new release: `python -m tests.release.surface > tests/release/fixtures/VERSION.yaml`.
"""

import ast
import dataclasses
import inspect
import textwrap
from importlib import import_module
from typing import Literal, get_args, get_origin, get_type_hints

import typer
import yaml
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver

import planloom
from planloom.cli.app import app
from planloom.roles import Action, Role, create_environment
from planloom.testing import ScriptedModel
from tests.support.harness import REVISE, SATISFIED, THREAD, TOOLS, call, plan

PUBLIC_MODULES = [
    "planloom",
    "planloom.accuracy",
    "planloom.agentscope",
    "planloom.display",
    "planloom.roles",
    "planloom.task_tools",
    "planloom.testing",
    "planloom.tools",
    "planloom.tools.mcp",
]
_PROTOCOL_METHODS = {
    "__call__",
    "__contains__",
    "__getitem__",
    "__iter__",
    "__len__",
    "__enter__",
    "__aenter__",
}


def describe():
    """Three sections, each of which maps a place to a list.

    `offers` may only grow, `demands` may only shrink, and `arguments` must accept every call that they did.
    A place that begins with `$` is a command, and `_0` is an argument that is known only by its position.
    """
    surface = {"offers": {}, "demands": {}, "arguments": {}}
    for module in map(import_module, PUBLIC_MODULES):
        surface["offers"][module.__name__] = sorted(module.__all__)
        for name in module.__all__:
            _add_object(surface, f"{module.__name__}.{name}", getattr(module, name))
    _add_command(surface, "$ planloom", typer.main.get_command(app))
    surface["offers"] |= _state_keys()
    for section in ("offers", "demands"):
        surface[section] = {place: items for place, items in surface[section].items() if items}
    return surface


def arguments_of(function):
    """A signature without its annotations, such as `["model", "tools=()", "*", "name=None"]`."""
    factories = {}
    if dataclasses.is_dataclass(function):
        factories = {field.name: field.default_factory for field in dataclasses.fields(function)}
    elif hasattr(function, "model_fields"):
        factories = {name: field.default_factory for name, field in function.model_fields.items()}
    written = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text.startswith("*") for text in written):
            written.append("*")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            written.append("*args" if parameter.kind is parameter.VAR_POSITIONAL else "**keywords")
        elif parameter.default is not parameter.empty:
            default = factories[name]() if callable(factories.get(name)) else parameter.default
            written.append(f"{name}={default!r}")
        elif name != "self":
            # Callers cannot use the name of a positional-only argument, so it may change.
            written.append(f"_{len(written)}" if parameter.kind is parameter.POSITIONAL_ONLY else name)
    return written


def _add_object(surface, place, value):
    if isinstance(value, BaseTool):
        schema = value.tool_call_schema.model_json_schema()
        surface["offers"][place] = [f"tool_name({value.name})", *schema["properties"]]
        surface["demands"][place] = schema.get("required", [])
    elif not inspect.isclass(value):
        _add_function(surface, place, value)
    elif issubclass(value, dict):  # A TypedDict.
        surface["offers"][place] = sorted(value.__annotations__.keys() - {"turn"})
    else:
        _add_class(surface, place, value)


def _add_function(surface, place, function):
    is_async = inspect.iscoroutinefunction(function)
    surface["arguments"][place] = ["async"] * is_async + arguments_of(function)


def _add_class(surface, place, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("planloom")]
    names = {name for base in ours for name in _declared_names(base)}
    members = sorted(name for name in names if not name.startswith("_") or name in _PROTOCOL_METHODS)
    bases = [base.__name__ for base in cls.__mro__[1:] if base.__name__ in planloom.__all__]
    surface["offers"][place] = members + [f"subclass_of({name})" for name in bases]
    surface["demands"][place] = sorted(getattr(cls, "__abstractmethods__", ()))
    if not issubclass(cls, Exception) or "__init__" in names:
        # A Pydantic model's signature also lists the fields that it inherits from other packages.
        has_own_init = any("__init__" in vars(base) for base in ours) and hasattr(cls, "model_fields")
        _add_function(surface, place, cls.__init__ if has_own_init else cls)
    for name in members:
        if inspect.isroutine(member := getattr(cls, name, None)) and not hasattr(member, "attrname"):
            _add_function(surface, f"{place}.{name}", member)


def _declared_names(cls):
    """The methods and fields of a class, and the attributes that its methods set on `self`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    assigned = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }
    return {*vars(cls), *inspect.get_annotations(cls), *assigned} - {"model_config", "model_post_init"}


def _add_command(surface, place, command):
    subcommands = getattr(command, "commands", {})
    offers, demands, positional = list(subcommands), [], []
    hints = get_type_hints(command.callback)
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            # Users never type an argument's name, so only its position counts.
            name = f"_{len(positional)}"
            positional.append(name if parameter.required else f"{name}={parameter.default!r}")
            positional += ["*args"] * (parameter.nargs == -1)
            continue
        flag = parameter.opts[0]
        offers += [name if parameter.is_flag else f"{name}=VALUE" for name in parameter.opts]
        offers += parameter.secondary_opts
        offers += [f"{flag}={choice}" for choice in _choices(hints.get(parameter.name))]
        offers += [f"{flag}(repeats)"] * parameter.multiple
        offers += [f"{flag}(${parameter.envvar})"] * bool(parameter.envvar)
        if parameter.required:
            demands.append(flag)
        elif parameter.default not in (None, False):
            offers.append(f"{flag}(default={parameter.default})")
    surface["offers"][place], surface["demands"][place] = offers, demands
    surface["arguments"][place] = positional
    for name, subcommand in subcommands.items():
        _add_command(surface, f"{place} {name}", subcommand)


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _state_keys():
    """The keys that real runs give, since a type can declare a key that nothing writes."""
    model = ScriptedModel(
        planner=[plan(call("a", "fail"))],
        reviewer=lambda _: REVISE if not any(made.node == "replanner" for made in model.calls) else SATISFIED,
        replanner=[plan(call("b", "add", a=1, b=2))],
        summarizer=["3"],
    )
    agent = planloom.create_plan_agent(model, TOOLS, review="end", checkpointer=InMemorySaver())
    out = agent.invoke({"messages": "Add"}, THREAD)
    team = create_environment([Role("Ann", actions=[Action("Shout", run=str.upper)])]).invoke("hi")
    found = {
        "agent input": agent.get_input_jsonschema()["properties"],
        "agent output": out,
        "agent output: usage": out["usage"],
        "agent output: tasks_context": out["tasks_context"],
        "agent output: a revision": out["tasks_context"]["revisions"][0],
        "agent output: a task": out["tasks_context"]["tasks"][-1],
        "agent output: status": _choices(get_type_hints(planloom.AgentState)["status"]),
        "show": planloom.show(agent, THREAD),
        "environment output": team,
        "environment output: a message in history": team["history"][0],
    }
    return {place: sorted(keys) for place, keys in found.items()}


if __name__ == "__main__":
    print("# Written by tests/release/surface.py from a release. Never edit or regenerate it.")
    print(yaml.safe_dump(describe(), default_flow_style=None, width=106), end="")
