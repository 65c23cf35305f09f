"""Turns one call to a tool, an agent or `ask` into a task."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from planloom.programs import names
from planloom.programs.asking import UnknownTypeError, schema_of
from planloom.programs.builder import NEEDS_CODE, Builder, reference
from planloom.programs.names import called
from planloom.programs.parsing import expression, snippet
from planloom.programs.values import MORE_ARGUMENTS, MORE_KEYWORDS
from planloom.programs.vocabulary import ASK
from planloom.tasks import references
from planloom.tasks.spelling import suggest

_ASK_PARAMETERS = ("request", "data", "returns", "tools")
_GO_THROUGH = ("enumerate", "zip", "sorted", "reversed", "set")
"""These take a text's characters as a loop does. `list` is left as the way to ask for them."""


def add_call(
    builder: Builder,
    call: ast.Call,
    variable: str | None = None,
    generators: Sequence[ast.comprehension] = (),
) -> ast.expr:
    """Add the call, whose arguments make no calls, and give the variable that holds its result.

    With `generators` it is made once for each of their items, and the result is a list.
    """
    word = called(call) or ""
    fields, given = _work(builder, call, word)
    title = word if variable is None or variable.startswith("__") else variable
    own = set(names.binds(*(generator.target for generator in generators)))
    in_order = bool(builder.writes(*given.values()))  # One argument changes what another reads.
    args = {
        key: NEEDS_CODE
        if (in_order and not isinstance(value, ast.Constant)) or own.intersection(names.read_names(value))
        else builder.template(value, as_data=True)
        for key, value in given.items()
    }
    computed = {key: given[key] for key, template in args.items() if template is NEEDS_CODE}
    if generators:
        fields["for_each"] = _items(builder, call, word, computed, generators)
        places = [f"[{index}]" for index in range(len(computed))] if len(computed) > 1 else [""]
        args |= {
            key: reference(references.ITEM + place) for key, place in zip(computed, places, strict=False)
        }
    elif computed:
        temporaries = {key: builder.temporary() for key in computed}
        code = [
            snippet(call, "NAME = VALUE", NAME=temporaries[key], VALUE=computed[key])[0] for key in computed
        ]
        source = builder.compute(code, f"{title}_args")
        args |= {key: reference(source, name) for key, name in temporaries.items()}
    task = builder.new_task(call, title, **fields, args=args)
    if variable:
        task["binds"] = [variable]
    builder.add(task, "reads" if builder.vocabulary.only_reads(call) else "acts")
    variable = variable or builder.temporary()
    builder.bind(variable, reference(task["id"]))
    return expression(call, "NAME", NAME=variable)


def _items(
    builder: Builder,
    call: ast.Call,
    word: str,
    computed: Mapping[str, ast.expr],
    generators: Sequence[ast.comprehension],
) -> Any:
    """The list for `for_each`: the arguments that differ from one call to the next."""
    values = list(computed.values())
    each = values[0] if len(values) == 1 else ast.List(values, ast.Load())
    [first, *others] = generators
    is_each_item = isinstance(each, ast.Name) and each.id == getattr(first.target, "id", None)
    if is_each_item and not others and not first.ifs:
        return listed(builder, first.iter, word)
    checked = [ast.comprehension(one.target, unless_text(one.iter), one.ifs, 0) for one in generators]
    return listed(builder, ast.copy_location(ast.ListComp(each, checked), call), word)


def unless_text(items: ast.expr) -> ast.expr:
    """The items of a loop that makes calls. It fails if they are a text that the program does not spell out."""
    if isinstance(items, ast.Call) and called(items) in _GO_THROUGH:
        checked = [part if isinstance(part, ast.Starred) else unless_text(part) for part in items.args]
        return ast.copy_location(ast.Call(items.func, checked, items.keywords), items)
    is_written_out = isinstance(items, ast.Constant | ast.List | ast.ListComp)
    return items if is_written_out else expression(items, "__no_text(ITEMS)", ITEMS=items)


def listed(builder: Builder, items: ast.expr, word: str, *, takes_text: bool = False) -> Any:
    """A list, or a reference to one, of the items that iterating over the expression gives."""
    template = builder.template(items)
    if isinstance(template, list) and not references.find(template):
        return template
    name = builder.temporary()
    # A copy, since a list that arrived as JSON text would be saved as that text.
    code = "NAME = ITEMS" if isinstance(items, ast.ListComp) else "NAME = __listed(ITEMS)[:]"
    statements = snippet(items, code, NAME=name, ITEMS=items if takes_text else unless_text(items))
    return reference(builder.compute(statements, f"{word}_items"), name)


def _work(builder: Builder, call: ast.Call, word: str) -> tuple[dict[str, Any], dict[str, ast.expr]]:
    """The fields that say what the task does, and its arguments by name."""
    vocabulary = builder.vocabulary
    if word in vocabulary.tools:
        tool = vocabulary.signatures[vocabulary.tools[word]]
        return {"tool": vocabulary.tools[word]}, _by_name(builder, call, tool.parameters, tool.keywords)
    parameters = _ASK_PARAMETERS if word == ASK else _ASK_PARAMETERS[:2]
    given = _by_name(builder, call, parameters, {"instruction": "request"})
    if "request" not in given or not given.keys() <= set(parameters):
        form = "ask(instruction, data, returns=str, tools=())" if word == ASK else f"{word}(request)"
        builder.refuse(call, f"the arguments of {word} do not fit; write {form}")
    if word != ASK:
        return {"ask": True, "owner": vocabulary.owners[word]}, given
    fields: dict[str, Any] = {"ask": True, "tools": vocabulary.tools_of_ask(call)}
    _check_tools(builder, given.pop("tools", None))
    try:
        if (returns := given.pop("returns", None)) and (schema := schema_of(returns)) != {"type": "string"}:
            fields["output"] = schema
    except UnknownTypeError as error:
        builder.refuse(call, str(error))
    return fields, given


def _check_tools(builder: Builder, listing: ast.expr | None) -> None:
    vocabulary = builder.vocabulary
    if listing is None:
        return
    for item in listing.elts if isinstance(listing, ast.List | ast.Tuple) else [listing]:
        word = str(getattr(item, "id", None) or getattr(item, "value", ""))
        if not isinstance(item, ast.Name | ast.Constant):
            builder.refuse(item, "the tools of ask must be written out, as in tools=[search]")
        elif word not in vocabulary.tools and word not in vocabulary.signatures:
            builder.refuse(item, f"unknown tool {word!r}; {suggest(word, vocabulary.tools, 'tools')}")


def _by_name(
    builder: Builder, call: ast.Call, parameters: Sequence[str], keywords: Mapping[str, str]
) -> dict[str, ast.expr]:
    word = called(call)
    given: dict[str, ast.expr] = {}
    if any(isinstance(value, ast.Starred) for value in call.args):
        given[MORE_ARGUMENTS] = ast.copy_location(ast.List(call.args, ast.Load()), call)
    elif len(call.args) > len(parameters):
        form = f"{word}({', '.join(parameters)})"
        builder.refuse(call, f"{word} is given {len(call.args)} arguments by position; write {form}")
    else:
        given = dict(zip(parameters, call.args, strict=False))
    for keyword in call.keywords:
        name = MORE_KEYWORDS if keyword.arg is None else keywords.get(keyword.arg, keyword.arg)
        if name in given:
            builder.refuse(call, f"{word} is given {name} twice; give it once")
        given[name] = keyword.value
    return given
