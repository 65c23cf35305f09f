"""Writes random programs, and holds each run to CPython's.

`python -m tests.programs.generated 2000` runs that many; a second number is the first seed.
"""

import asyncio
import random
import sys

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.programs.support import Bench, assert_same, in_cpython, program
from tests.support.harness import THREAD, Runner, requests

START = ["a, b = 1, 2", "xs = [3, 4]", "ys = []", "d = {'k': 1}", "rs = rows(3)", "s = {1}", "t = 'x'"]
END = "print(a, b, xs, ys, d, rs, sorted(s), t)"

# In a form, N is a number, L a list of numbers, C a condition, V the name of a number and W that of a list.
# Those of the second group make calls. A statement has at most one `write`, since calls in one run in parallel.
NUMBERS = (
    [
        "V",
        "V",
        "3",
        "0",
        "N + N",
        "N * 2 % 7",
        "len(W)",
        "sum(L) % 9",
        "d['k']",
        "rs[0]['size']",
        "d.get(str(N), 0)",
    ],
    [
        "number(N)",
        "number(n=N)",
        "look(N)",
        "(number(N) if C else N)",
        "(N or number(N))",
        "(N and look(N))",
        "page(N)['items'][1]",
        "len(rows(N))",
        "next((number(n) for n in L if n > N), -1)",
        "sum(number(n) for n in L)",
    ],
)
LISTS = (
    ["W[:3]", "[N, N]", "[n + N for n in W[:3] if n != N]", "sorted(s)[:3]", "[r['size'] for r in rs]"],
    [
        "[number(n) for n in L]",
        "[number(n) + look(N) for n in L if n > 1]",
        "[n for n in L if number(n) > 4]",
        "[r['size'] for n in L for r in rows(n)][:3]",
        "list({str(n): number(number(n)) for n in L}.values())",
        "look(L)",
        "page(N)['items']",
    ],
)
CONDITIONS = (
    ["N > N", "N % 2", "not W", "N in s", "(C and C)"],
    ["any(number(n) > 6 for n in L)", "all(look(n) for n in L)", "(C or number(N) > 4)"],
)
SIMPLE = [
    *[
        "V = N",
        "V = N",
        "V += N",
        "a, b = b, N",
        "W = L",
        "W += L",
        "W.append(N)",
        "W.append(N)",
        "W.extend(L)",
    ],
    *["d[str(N)] = N", "s.add(N)", 't += f"{N}-"', "write(N)", "write({'n': V, 'l': L})", "V = write(N)"],
    *["print(N, L)", "V = flaky(N)", "W.append(flaky(N))", "V = 9 // N", "V = W[N]", "assert C or C"],
]
SHARING = [
    "ys = xs",
    "print(xs is ys)",
    "rs[0]['size'] = N",
    "r = rs[1]\nr['tags'].append(N)",
    "d['l'] = W",
    "rs = rows(N * 4 + 2)",
]


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._simple = SIMPLE + (SHARING * 2 if self._random.random() < 0.3 else [])
        self._loops = 0

    def program(self):
        return "\n".join([*START, *self._body(0, False, self._random.randint(2, 4)), END])

    def _fill(self, form, depth=0):
        pick = self._random.choice
        parts = []
        for letter in form:
            if forms := {"N": NUMBERS, "L": LISTS, "C": CONDITIONS}.get(letter):
                choices = forms[0][:1] if depth > 1 else forms[self._random.random() < 0.4]
                parts.append(f"({self._fill(pick(choices), depth + 1)})")
            else:
                parts.append(pick({"V": ["a", "b"], "W": ["xs", "ys"]}.get(letter, [letter])))
        return "".join(parts)

    def _body(self, depth, in_loop, count):
        return [line for _ in range(count) for line in self._statement(depth, in_loop)]

    def _statement(self, depth, in_loop):
        chance, pick = self._random.random, self._random.choice

        def under(head, is_loop=in_loop, first=()):
            lines = [*first, *self._body(depth + 1, is_loop, self._random.randint(1, 2))]
            return [head, *(f"    {line}" for line in lines)]

        kind = pick(["if", "for", "for", "while", "try", "try"]) if chance() < 0.55 / (depth + 1) else None
        if kind == "if":
            lines = under(self._fill("if C:")) + (under(self._fill("elif C:")) if chance() < 0.3 else [])
        elif kind == "for":
            head = pick(["for V in L:", "for V in range(N % 4):", "for a, b in enumerate(L):"])
            lines = under(self._fill(head), is_loop=True)
        elif kind == "while":
            self._loops += 1
            count = f"i{self._loops}"
            lines = [f"{count} = 0", *under(self._fill(f"while {count} < 3 and C:"), True, [f"{count} += 1"])]
        elif kind == "try":
            lines = under("try:", first=[self._fill("V = flaky(N)")] if chance() < 0.5 else [])
            lines += under(pick(["except ValueError:", "except (LookupError, ArithmeticError):"]))
            if chance() < 0.7:
                lines += under("except Exception as e:", first=["print(type(e).__name__)"])
        else:
            ways_out = ['if C: answer(f"{N}")', *(["if C: break", "if C: continue"] * 3 if in_loop else [])]
            return self._fill(
                pick(ways_out if chance() < (0.2 if in_loop else 0.04) else self._simple)
            ).split("\n")
        lines += under("else:") if chance() < 0.3 else []
        return lines + (under("finally:", is_loop=False) if kind == "try" and chance() < 0.2 else [])


class Crash(BaseException):
    """Stands for the death of the process: nothing catches it, and only what was saved is left."""


def check(seed, run):
    """Run one program: straight through, with a pause at every `write`, or with crashes."""
    source, mode = Writer(seed).program(), ("straight", "pauses", "crashes")[seed % 3]
    expected, calls, chance = in_cpython(source), [], random.Random(seed)
    crashes = {chance.randint(1, len(expected.reads + expected.writes)) for _ in range(2)}

    def may_crash():
        calls.append(None)
        if mode == "crashes" and len(calls) in crashes:
            raise Crash

    options = {"interrupt_on": {"write": True}} if mode == "pauses" else {}
    bench = Bench(before_call=may_crash, checkpointer=InMemorySaver(), **options)
    given = program(source)
    while True:
        try:
            out = run(bench.agent, given, THREAD | {"recursion_limit": 10_000})
        except Crash:
            given = None
            continue
        if "__interrupt__" not in out:
            break
        given = Command(resume={"decisions": [{"type": "approve"}] * len(requests(out))})
    try:
        assert_same(bench.observed(out), expected, may_repeat=mode == "crashes")
    except AssertionError as error:
        raise AssertionError(
            f"seed {seed}, {mode}:\n{source}\nours: {bench.seen}\ntheirs: {expected}"
        ) from error


def main(count, first=0):
    differing = 0
    with asyncio.Runner() as loop:
        for seed in range(first, first + count):
            try:
                check(seed, Runner(loop if seed % 2 else None))
            except Exception as error:
                differing += 1
                print(f"seed {seed}: {type(error).__name__}: {error}\n", flush=True)
            if (done := seed - first + 1) % 100 == 0 or done == count:
                print(f"{done} programs, {differing} differ", flush=True)
    return differing


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
