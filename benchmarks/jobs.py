"""The jobs that every contender is given, and their tools. All generated text is made-up filler."""

import json
import math
import operator
import random
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from typing_extensions import TypedDict

from benchmarks.trial import CURRENT, REFERENCE, Call, Job, ready, require

T = TypeVar("T")

LANES = 8
PAGE_SIZE = 2048
PAGE_SECONDS = (0.2, 2.0)
RECORD_SIZE = 1024
RECORD_SECONDS = 0.2
_TOPICS = ("solar", "wind", "hydro", "tidal", "nuclear", "biogas", "geothermal", "hydrogen")


class Page(TypedDict):
    key: str
    text: str


def page(tool: str, key: str, size: int) -> Page:
    """A result that depends on its argument, so that a wrong call spoils all that follow it."""
    own = f"{zlib.crc32(f'{tool} {key}'.encode()):08x}"
    return Page(key=own, text=(f"Made-up finding {own}. " * size)[:size])


async def _returned(tool: str, result: T, seconds: float = 0.0) -> T:
    trial = CURRENT.get()
    await trial.wait(seconds)
    trial.tool_calls.append((tool, result))
    return result


async def _slow_page(tool: str, key: str) -> Page:
    seconds = random.Random(f"{tool} {key}").uniform(*PAGE_SECONDS)
    return await _returned(tool, page(tool, key, PAGE_SIZE), seconds)


async def search(key: str) -> Page:
    """Find the best source on a topic."""
    return await _slow_page("search", key)


async def fetch(key: str) -> Page:
    """Fetch the source that a search found."""
    return await _slow_page("fetch", key)


async def extract(key: str) -> Page:
    """Extract the claims from a fetched source."""
    return await _slow_page("extract", key)


async def verify(key: str) -> Page:
    """Check extracted claims and give the findings."""
    return await _slow_page("verify", key)


def research(seed: int) -> Job:
    """Eight lanes of four dependent calls. A call takes the key of the last result, never its text."""
    tools = (search, fetch, extract, verify)
    topics = [f"{topic} {2020 + seed}" for topic in _TOPICS[:LANES]]
    calls: list[Call] = []
    results: dict[str, Any] = {}
    findings = []
    for topic in topics:
        key = topic
        for tool in tools:
            call = Call(f"t{len(calls) + 1}", tool.__name__, {"key": key})
            results[call.id] = page(call.tool, call.filled(results)["key"], PAGE_SIZE)
            calls.append(call)
            key = f"${{{call.id}.key}}"
        findings.append(results[calls[-1].id])
    lane = [
        {
            "id": f"s{step}",
            "tool": tool.__name__,
            "args": {"key": f"${{s{step - 1}.key}}" if step > 1 else "${item}"},
        }
        for step, tool in enumerate(tools, 1)
    ]
    return Job(
        goal=f"Research each of these and report the verified findings: {', '.join(topics)}.",
        tools=tools,
        calls=calls,
        results=results,
        facts=[found["text"] for found in findings],
        answer=" ".join(
            f"On {topic}, see {found['key']}." for topic, found in zip(topics, findings, strict=True)
        ),
        program=(
            f'print([verify(extract(fetch(search(t)["key"])["key"])["key"]) for t in {json.dumps(topics)}])'
        ),
        script=(
            f"await Promise.all({json.dumps(topics)}.map(async key => {{let r = {{key}}; "
            'for (const f of ["search", "fetch", "extract", "verify"]) r = await tools[f]({key: r.key}); '
            "return r}))"
        ),
        nested_plan=[{"id": "t1", "for_each": topics, "subtasks": lane}],
    )


def searches(seed: int) -> Job:
    """Eight look-ups that need nothing of each other, each written on a line of its own."""
    topics = {topic: f"{topic} {2020 + seed}" for topic in _TOPICS}
    calls = [Call(name, "search", {"key": key}) for name, key in topics.items()]
    results = {name: page("search", key, PAGE_SIZE) for name, key in topics.items()}
    return Job(
        f"Search for each of these: {', '.join(topics.values())}.",
        (search,),
        calls,
        results,
        [found["text"] for found in results.values()],
        f"All {len(calls)} searches found a source.",
        *_line_by_line(calls, list(topics)),
    )


def _line_by_line(calls: Sequence[Call], wanted: Sequence[str]) -> tuple[str, str]:
    """A program with a statement for each call, and a script with one for each wave of calls."""

    def written(value: Any) -> str:
        found = REFERENCE.fullmatch(str(value))
        return json.dumps(value) if not found else f'{found[1]}["{found[2]}"]' if found[2] else found[1]

    def in_script(call: Call) -> str:
        return f"tools.{call.tool}({{{', '.join(f'{k}: {written(v)}' for k, v in call.args.items())}}})"

    program = [f"{call.id} = {call.tool}({', '.join(map(written, call.args.values()))})" for call in calls]
    script: list[str] = []
    done: dict[str, None] = {}
    while wave := ready(calls, done):
        names, made = ", ".join(call.id for call in wave), ", ".join(map(in_script, wave))
        script.append(f"[{names}] = await Promise.all([{made}]);" if wave[1:] else f"{names} = await {made};")
        done |= dict.fromkeys(call.id for call in wave)
    shown = ", ".join(wanted)
    return "\n".join([*program, f"print({shown})"]), "\n".join([*(f"let {s}" for s in script), f"[{shown}]"])


async def lookup(key: str) -> Page:
    """Read a record, which gives the key of the next."""
    return await _returned("lookup", page("lookup", key, RECORD_SIZE), RECORD_SECONDS)


def chain(length: int, start: str = "K1") -> Job:
    calls = [Call(f"t{n + 1}", "lookup", {"key": f"${{t{n}.key}}" if n else start}) for n in range(length)]
    results: dict[str, Any] = {}
    for call in calls:
        results[call.id] = last = page("lookup", call.filled(results)["key"], RECORD_SIZE)
    goal = f"Follow {length} records starting at {start}"
    if length <= 3:
        program, script = _line_by_line(calls, [calls[-1].id])
    else:
        program = f'r = lookup("{start}")\nfor _ in range({length - 1}):\n    r = lookup(r["key"])\nprint(r)'
        script = (
            f'let r = {{key: "{start}"}};\n'
            f"for (let n = 0; n < {length}; n++) r = await tools.lookup({{key: r.key}});\nr"
        )
    answer = f"The last record is {last['key']}."
    return Job(goal, (lookup,), calls, results, [last["text"]], answer, program, script)


def fan(width: int) -> Job:
    keys = [f"k{n}" for n in range(width)]
    calls = [Call(f"t{n}", "lookup", {"key": key}) for n, key in enumerate(keys, 1)]
    results = {call.id: page("lookup", call.args["key"], RECORD_SIZE) for call in calls}
    return Job(
        goal=f"Read the records k0 to k{width - 1}.",
        tools=(lookup,),
        calls=calls,
        results=results,
        facts=[found["text"] for found in results.values()],
        answer=f"All {width} records were read.",
        program=f'print([lookup(f"k{{n}}") for n in range({width})])',
        script=f"await Promise.all(Array.from({{length: {width}}}, (_, n) => tools.lookup({{key: `k${{n}}`}})))",
        nested_plan=[{"id": "t1", "tool": "lookup", "for_each": keys, "args": {"key": "${item}"}}],
    )


_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def _computed(tool: str, a: float, b: float) -> float:
    return float(_OPERATORS[tool](float(a), float(b)))


async def add(a: float, b: float) -> float:
    """Add a and b."""
    return await _returned("add", _computed("add", a, b))


async def subtract(a: float, b: float) -> float:
    """Subtract b from a."""
    return await _returned("subtract", _computed("subtract", a, b))


async def multiply(a: float, b: float) -> float:
    """Multiply a by b."""
    return await _returned("multiply", _computed("multiply", a, b))


async def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return await _returned("divide", _computed("divide", a, b))


def gold(path: Path) -> list[Job]:
    """The word problems of `gold_plans.jsonl`, each checked against the set's own answer."""
    return [_word_problem(json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()]


def _word_problem(case: dict[str, Any]) -> Job:
    calls = [Call(task["id"], task["tool"], task["args"]) for task in case["tasks"]]
    results: dict[str, float] = {}
    for call in calls:
        results[call.id] = _computed(call.tool, **call.filled(results))
    value = results[case["answer_task"]]
    require(math.isclose(value, case["answer"], abs_tol=1e-6), f"{case['id']} does not give its answer")
    tools = (add, subtract, multiply, divide)
    # JavaScript writes 18.0 as 18.
    facts, answer = [str(value).removesuffix(".0")], f"The answer is {case['answer']}."
    return Job(
        case["goal"], tools, calls, results, facts, answer, *_line_by_line(calls, [case["answer_task"]])
    )
