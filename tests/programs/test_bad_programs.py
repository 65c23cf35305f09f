"""A bad program is refused before anything runs, or stopped by a limit, with its line and what to write."""

import pytest

from planloom import Limits, PlanError
from planloom.programs import sandbox, sharing, statements
from tests.programs.support import Bench, errors, printed, program

REFUSED = [
    ("print(total)", "unknown name 'total'"),
    ("numbr(1)", "unknown tool 'numbr'; did you mean 'number'?"),
    ("print(later)\nlater = 1", "later has no value yet"),
    ("import requests", "cannot import requests: the only modules are json, re, math, datetime"),
    ("from os import environ", "cannot import os"),
    ("import time", "write sleep(seconds)"),
    ("from collections import Counter, defaultdict", "d.setdefault(key, []).append(value)"),
    ("import collections; d = collections.defaultdict(list)", "collections has only Counter"),
    ("print(Counter('ab'))", "from collections import Counter"),
    ("inputs = rows(1)", "give your variable another name"),
    ("open('notes.txt')", "only through its tools"),
    ("eval('1')", "write the code itself"),
    ("__import__('os')", "begins with two underscores"),
    ("x = ().__class__", "begins with two underscores"),
    ("def number(n): return 1", "number exists already; call it"),
    ("answer = lambda text: 1", "answer exists already"),
    ("def f(n): return number(n)", "a def or lambda cannot call number"),
    ("list(map(number, [1]))", "write [number(x) for x in items]"),
    ("g = (write(n) for n in [1])", "write a list comprehension"),
    ("print(1 < 0 < write(1))", "join them with 'and'"),
    ("class A: pass", "use a dict"),
    ("await number(1)", "call tools plainly"),
    ("return 1", "end with answer(text)"),
    ("break", "outside a loop"),
    ("x = answer('a')", "as a statement of its own"),
    ("answer('a', 'b')", "answer takes one argument"),
    ("number(1, 2)", "write number(n)"),
    ("number(1, n=2)", "is given n twice"),
    ("number(m=1)", "number: unknown argument 'm'"),
    ("number('seven')", "number: argument 'n'"),
    ("ask('Why?')", "ask needs a model"),
    ("ask('Why?', returns=set[int])", "ask cannot return set[int]"),
    ("ask('Why?', tools=['shell'])", "unknown tool 'shell'"),
    ("print(inputs['city'] + '!')", "needs the input 'city'"),
    ("number(1", "never closed"),
    ("x = " + "[" * 150 + "]" * 150, "nests more than 100 levels"),
    ("x = " + "1 + " * 20_000 + "1", "nests more than 100 levels"),
    ("x = " + "-" * 90_000 + "1", "nests more than 100 levels"),
    ("x = '" + "a" * 100_000 + "'", "limit of 100,000 characters"),
    ("x = 1; x += look(x := 5)", "its right side changes its left"),
    ("q = [1, 2]; q[0] += look(q.pop(0))", "its right side changes its left"),
    ("from math import e; e = []; f = e; f.append(1)", "e also names a helper or an import"),
    ("g = (n for n in [1]); write(list(g)); write(list(g))", "the iterator g is used more than once"),
    ("g = iter([1]); [write(sum(g)) for n in [1, 2]]", "the iterator g is used more than once"),
    ("for k, v in inputs.items(): del inputs[k]", "loop over list(inputs.items())"),
    ("def add(n, to=[]): to.append(n)", "this default may change"),
    ("k = 1; f = lambda n=k: n\nk = 2", "this default may change"),
    ("x = 0x" + "f" * 9_000, "the number is too long"),
    ("x = " + "[" * 12 + "number(1)" + " for a in [1]]" * 12, "nest more than 10 deep"),
]


@pytest.mark.parametrize(("line", "message"), REFUSED, ids=[line[:30] for line, _ in REFUSED])
def test_it_is_refused_before_anything_runs(line, message):
    bench = Bench()
    with pytest.raises(PlanError) as refused:
        bench.agent.invoke(program(f"write(1)\n{line}"))
    assert any(fault.startswith("line 2: ") and message in fault for fault in refused.value.faults)
    assert bench.seen.writes == []


def test_all_faults_are_listed_at_once():
    with pytest.raises(PlanError) as refused:
        Bench().agent.invoke(program("import os\nx = y\nnumbr(x)"))
    assert [fault[:6] for fault in refused.value.faults] == ["line 1", "line 2", "line 3"]


def test_a_program_that_is_too_slow_to_compile_is_refused(monkeypatch):
    monkeypatch.setattr(sharing, "MAX_COMPILE_SECONDS", 0.05)
    with pytest.raises(PlanError, match="line 2: compiling it takes more than"):
        Bench().agent.invoke(program("q = [1]\nx = [q.pop()," + "look(1)," * 1000 + "]"))


def test_a_program_that_does_nothing_is_refused():
    with pytest.raises(PlanError, match="does nothing"):
        Bench().agent.invoke(program("# Later.\nimport json"))


STOPPED = [
    ("ops = {'a': lambda: 1}; write(ops['a']())", "define it with def"),
    ("while True: pass", "ran for more than"),
    ("x = 9 ** 9 ** 9", "MB of memory"),
    ("x = 'a' * 10 ** 10", "MB of memory"),
    ("x = 'a' * 200_000", "larger than 100,000 characters"),
    ("x = [0]; [x := [x] for _ in range(150)]", "nested more than 100 levels"),
    ("while True: number(1)", "has not ended after 20 rounds"),
    ("for n in range(5000): number(n)", "would pass max_tasks=200"),
]


@pytest.mark.parametrize(("line", "message"), STOPPED, ids=[line[:30] for line, _ in STOPPED])
def test_a_limit_stops_it_and_no_handler_hides_that(run, monkeypatch, line, message):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.2)
    monkeypatch.setattr(statements, "MAX_ROUNDS", 20)
    bench = Bench(limits=Limits(max_result_size=100_000, max_tasks=200))
    [error] = errors(
        run(bench.agent, program(f"try:\n    {line}\nexcept Exception:\n    write(1)\nwrite(2)"))
    )
    assert error.startswith("line 2: ") and message in error
    assert bench.seen.writes == []
    assert printed(run(bench.agent, program("print(1 + 1)"))) == [[2]]


@pytest.mark.parametrize(("rounds", "status"), [(5, "completed"), (6, "partial")])
def test_a_while_may_use_every_round_of_its_limit(run, monkeypatch, rounds, status):
    monkeypatch.setattr(statements, "MAX_ROUNDS", 5)
    bench = Bench()
    out = run(bench.agent, program(f"n = 0\nwhile n < {rounds}:\n    write(n)\n    n += 1"))
    assert (out["status"], len(bench.seen.writes)) == (status, 5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = ['a' * 1000]\n" + "x = [x, x]\n" * 40, "max_result_size"),
        ("x = []\nx.append([x])\nwrite(x)", "nest too deeply"),
        ("def f(): return f()\nf()", "nest too deeply"),
        ("write(range(10 ** 12))", "too long"),
        ("x = [number(0) for n in range(20_001)]", "would pass max_tasks"),
        ("sleep(10 ** 6)", "sleep takes 0 to 600 seconds"),
        ("ops = {'a': lambda: 1}\nprint(ops['a']())", "define it with def"),
        ("write([len])", "cannot be passed"),
    ],
)
def test_a_value_that_cannot_be_kept_fails_its_line(source, message):
    [error] = errors(Bench(limits=Limits(max_result_size=100_000)).agent.invoke(program(source)))
    assert error.startswith("line ") and message in error


@pytest.mark.parametrize(
    "code", ["x = open(path).read()", "open(path, 'w')", "import os\nx = os.environ", "write(1)"]
)
def test_code_that_bypassed_the_compiler_reaches_no_file_environment_or_tool(tmp_path, code):
    (path := tmp_path / "own.txt").write_text("kept")
    bench = Bench()
    task = {"id": "raw", "code": code, "args": {"path": str(path)}, "binds": ["x"]}
    [error] = errors(bench.agent.invoke({"tasks_context": {"tasks": [task]}}))
    assert any(words in error for words in ("Permission denied", "not supported", "not defined"))
    assert (path.read_text(), bench.seen.writes) == ("kept", [])


@pytest.mark.parametrize(
    "lacking",
    [
        "datetime.date(2024, 3, 1).isocalendar()",
        "datetime.UTC",
        "UTC",
        "set().union(*[[1], [2]])",
        "set.intersection(*[set(), set()])",
        "re.match('(a)(b)?', 'a').groups('')",
        "re.compile('a').search('ba', 1)",
        "json.loads('1', strict=False)",
        "dict(a=1).items() <= dict(a=1).items()",
        "datetime.datetime.utcfromtimestamp(0)",
        "datetime.timedelta(1) * 1.5",
        "re.sub('a', lambda found: 'b', 'a')",
    ],
)
@pytest.mark.parametrize(
    "source",
    [
        "try:\n write({})\nexcept Exception:\n write(0)",
        "try:\n x = {}\nexcept:\n x = 0\nwrite(x)",
        "def f():\n try:\n  return {}\n except (AttributeError, TypeError) as e:\n  return 0\nwrite(f())",
        "def f():\n try:\n  return {}\n except Exception:\n  raise ValueError('bad')\n"
        "try:\n write(f())\nexcept ValueError:\n write(0)",
    ],
)
def test_no_handler_takes_what_the_sandbox_lacks_for_bad_data(source, lacking):
    bench = Bench()
    out = bench.agent.invoke(program("from datetime import UTC\n" + source.format(lacking)))
    assert "the sandbox lacks this" in errors(out)[0]
    assert out["status"] != "completed" and not bench.seen.writes


@pytest.mark.parametrize("lacking", ["datetime.date(2024, 3, 1).isocalendar()", "UTC"])
def test_finally_runs_after_what_the_sandbox_lacks(lacking):
    bench = Bench()
    source = f"try:\n try:\n  write({lacking})\n finally:\n  write(1)\nexcept:\n write(2)"
    out = bench.agent.invoke(program("from datetime import UTC\n" + source))
    assert errors(out)[0].count("the sandbox lacks this") == 1
    assert (out["status"], bench.seen.writes) == ("partial", [1])


def test_the_time_limit_names_the_loop_inside_a_longer_statement(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.2)
    source = "try:\n    n = 0\n    while True:\n        n += 1\nexcept Exception:\n    pass"
    assert errors(Bench().agent.invoke(program(source)))[0].startswith("line 3: the computation ran for")


@pytest.mark.parametrize("line", ["Bad = (KeyError, ValueError)", "from json import JSONDecodeError as Bad"])
def test_except_around_calls_takes_no_other_name_for_an_exception(line):
    with pytest.raises(PlanError, match="line 4: except cannot go by Bad"):
        Bench().agent.invoke(program(f"{line}\ntry:\n flaky(5)\nexcept Bad:\n write(1)"))


@pytest.mark.parametrize(
    "loop",
    [
        "for name in names:\n write(name)",
        "[write(name) for name in names]",
        "[write(f'Hi {name}') for name in names if name]",
        "{name: write(name) for name in names}",
        "[write(name) for row in [{'to': names}] for name in row['to']]",
        "any(write(name) for name in names)",
        "for place, name in enumerate(names, 1):\n write(name)",
        "[write(name) for name, size in zip(names, [1, 2])]",
        "for name in sorted(set(names), reverse=True):\n write(name)",
        "box = [names]\nother = box\nfor name in box[0]:\n other.append(write(name))",
    ],
)
def test_a_loop_makes_no_call_for_each_character_of_a_result(loop):
    bench = Bench()
    out = bench.agent.invoke(program(f"names = look('Ann, Bo')\n{loop}"))
    assert "the loop needs a list, and got the text 'Ann, Bo'" in errors(out)[0]
    assert (out["status"], bench.seen.writes) == ("partial", [])


@pytest.mark.parametrize("items", ["'ab'", "list(look('ab'))", 'look(\'["a", "b"]\')'])
def test_a_loop_takes_characters_that_are_meant_and_a_list_sent_as_text(items):
    bench = Bench()
    out = bench.agent.invoke(program(f"for name in {items}:\n write(name)"))
    assert (out["status"], bench.seen.writes) == ("completed", ["a", "b"])


def test_no_handler_hides_that_a_loop_refused_a_text():
    source = "try:\n for seat in look('AB'):\n  write(seat)\nexcept Exception:\n pass\nanswer('Booked.')"
    out = Bench().agent.invoke(program(source))
    assert out["status"] == "partial"
    assert "the loop needs a list" in errors(out)[0]


@pytest.mark.parametrize(
    "rest",
    [
        "answer('It has a digit.')\nwrite(code)",
        "break\nelse:\n write(code)",
        "answer('It has a digit.')\n seen = []\n same = seen\n same.append(c)\nwrite(code)",
    ],
)
def test_a_loop_whose_rounds_make_no_call_takes_a_text(rest):
    bench = Bench()
    out = bench.agent.invoke(program(f"code = look('ab')\nfor c in code:\n if c.isdigit(): {rest}"))
    assert (out["status"], bench.seen.writes) == ("completed", ["ab"])
