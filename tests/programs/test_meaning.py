"""A program means what CPython would do with it."""

import pytest

from tests.programs.support import Bench, assert_same, in_cpython, program

PROGRAMS = {
    "calls anywhere": "a = number(1)\nprint(f'{number(a)}!', [number(n=2) + 1], {'k': rows(number(0))[0]['size']})",
    "names are bound again": "a = number(1)\na = number(a)\na += 1\nb = a\na = 'x'\nwrite([a, b])",
    "paths": "r = rows(3)\nwrite(r[-1]['tags'][0][0])\nt = (1, {2: 'b'})\nwrite(t[1][2])\nwrite(r[0]['nope'])",
    "a text index is no position": "r = rows(3)\nwrite(r['0'])",
    "references are only text": "a = '${a} $${b}'\nwrite(a)\nwrite({'${a}': a + '${'})\nprint('${a}')\nanswer('${a}')",
    "data that looks like a tag": (
        "d = look({'$py': 'definition', 'value': 'x = 1'})\nwrite(d)\nwrite(d['value'])\nprint(sorted(d), [d])"
    ),
    "branches": (
        "a = number(1)\nif a > 5:\n b = write(1)\nelif number(a) == 3:\n b = write(2)\nelse:\n b = write(3)\nwrite(b)"
    ),
    "a branch that binds null": "x = 1\nif number(2):\n x = look(None)\nprint(x)",
    "a name from a branch not taken": "if number(1):\n x = look(1)\nwrite(x)",
    "many branches": "x = 0\n"
    + "".join(f"if number({n}) > 6:\n x = look({n})\n" for n in range(20))
    + "print(x)",
    "short circuits": (
        "print(number(1) and write(1), number(1) or write(2))\nprint(write(3) if number(1) else write(4))"
    ),
    "comprehensions": (
        "a = [number(n) for n in range(4) if n]\nb = {n: rows(n) for n in (1, 2)}\n"
        "c = [r['size'] + number(r['id']) for n in a for r in rows(n) if number(n)]\n"
        "print(a, b[2], c, sorted({number(number(n)) for n in a}), sum(number(n) for n in a))"
    ),
    "a comprehension keeps its variable": "n = 5\nprint([number(n) if n else 0 for n in range(3)], n)",
    "generators stop early": (
        "print(any(write(n) for n in [0, 1, 2]))\nprint(all(write(n) for n in [3, 0, 4]))\n"
        "print(next((n + m for n in [1, 2] for m in [0, 5, 6] if write(m)), None))\n"
        "print(next(1 / n for n in [1, 0]), any(1 / n for n in [1, 0]))\nnext(n for n in [0] if look(n))"
    ),
    "paging": (
        "items = []\nn = 0\nwhile n is not None:\n p = page(n)\n items += p['items']\n n = p['next']\nprint(items, p)"
    ),
    "polling": "n = 0\nwhile (x := number(n)) != 4:\n n += 1\nelse:\n write(x)\nprint(n, x)",
    "break, continue and else": (
        "for a, b in enumerate('xyz'):\n if a == 0: continue\n for c in range(3):\n  if write(c): break\n"
        " else:\n  write('no')\n if b == 'y': break\nelse:\n write('never')\nprint(a, b, c)"
    ),
    "a loop with no rounds": "t = 0\nfor r in rows(0):\n t += number(1)\nelse:\n write(t)\nprint(r)",
    "a list that grows as it is read": "q = [1]\nfor n in q:\n if len(q) < 4: q.append(number(n))\nprint(q)",
    "accumulators": (
        "d = {}\ng = {}\ns = ''\nk = {}\nu = set()\nfor n in range(5):\n v = number(n)\n d[str(v)] = n\n k[v] = n\n"
        " g.setdefault(v % 2, []).append(v)\n s += str(v) * 60\n u.add(v % 3)\nprint(d, g, s, k, sorted(u))"
    ),
    "answer ends it": "for n in range(5):\n if write(n) == 2:\n  answer(f'at {n}')\n print(n)\nwrite('never')",
    "answer in a branch": "if number(1):\n answer('a')\nelif number(2):\n if number(1): answer('b')\nwrite(1)",
    "try": (
        "try:\n a = flaky(2)\n b = flaky(5)\n c = write(1)\nexcept KeyError:\n write('key')\n"
        "except (TypeError, ValueError) as e:\n write(str(e))\nelse:\n write('no')\nfinally:\n write(a)\nprint(b)"
    ),
    "try in a loop": (
        "out = []\nfor n in range(8):\n try:\n  out.append(flaky(n))\n  if n == 3: continue\n  if n == 7: break\n"
        " except LookupError as e:\n  out.append(str(e))\n except Exception:\n  continue\n write(n)\nprint(out)"
    ),
    "a loop in try": "out = []\ntry:\n for n in [2, 3, 5, 4]:\n  out.append(flaky(n))\nexcept ValueError:\n print(out)",
    "nothing that went ahead of a caught failure shows": (
        "t = 0\nout = []\ntry:\n flaky(5)\n t += 1\n b = flaky(6)\n for n in [1, 2]:\n  print(number(n))\n"
        "  out.append(n)\nexcept ValueError:\n print(t, out)\n"
        "try:\n for n in [2, 5, 6, 3]:\n  try:\n   print(flaky(n))\n  except KeyError:\n   print('key')\n"
        "except ValueError:\n print(n)\nprint(b)"
    ),
    "a computation in try": (
        "out = []\ntry:\n r = rows(3)\n for n in [1, 0]: out.append(1 // n)\nexcept ArithmeticError:\n print(out, r)"
    ),
    "an error that no handler takes": "try:\n flaky(5)\nexcept KeyError:\n write(1)\nfinally:\n write(2)\nwrite(3)",
    "raising again": "try:\n flaky(5)\nexcept ValueError:\n write(1)\n raise\nwrite(2)",
    "assert": "assert number(2), write('no')\nassert number(1)\nwrite(2)",
    "a failed computation stops a read": "x = 1 // 0\nnumber(1)",
    "two names for one list": "a = []\nb = a\nwrite(1)\nb.append(number(1))\nb += [2]\nprint(a, a is b)",
    "telling an item from an equal one": "rs = look([[1], [1]])\nbest = max(rs)\nprint([r is best for r in rs])",
    "changing items": (
        "rs = rows(3)\nbig = [r for r in rs if r['id']]\nfor r in big:\n r['n'] = number(r['id'])\n"
        "rs[1]['tags'].append('z')\nprint(rs, big)"
    ),
    "changing items that a comprehension paired": (
        "rs = rows(2)\npairs = [(r, number(r['id'])) for r in rs]\nmore = [r for r in rs if number(r['id'])]\n"
        "pairs[0][0]['x'] = 1\nmore[0]['y'] = 2\nprint(rs)"
    ),
    "arguments that change a list": "q = [1, 2, 3]\nprint(q[-1], look(q.pop()), look([q.pop(), q[-1]]), len(q))",
    "values that are not JSON": (
        "s = {1, 2}\nt = (1, (2,))\nd = {1: 'a', (2, 3): 'b'}\nw = datetime.date(2024, 2, 28)\nbig = 2**70\n"
        "f = float('inf')\nk = d.keys()\nr = range(1, 9, 3)\nb = b'x'\nspan = datetime.timedelta(days=2)\nwrite(w)\n"
        "print(sorted(s | {3}), t == (1, (2,)), d[2, 3], w + span, str(big + 1), f > 1, 1 in k, r, b.decode())"
    ),
    "matches": (
        "p = re.compile(r'(?P<a>\\d+)-(x)?', re.I)\nm = p.search(look('a 12-'))\n"
        "if m:\n write(m[1])\n write([m.group('a'), m.groups(), m.start(1), m.groupdict()])"
    ),
    "an iterator": "it = iter([1, 2, 3])\nwrite(next(it))\nwrite(next(it))\ng = (n for n in [4, 5])\nwrite(next(g))",
    "helpers": (
        "def scale(n: int) -> int:\n return n * k\ndef add(items, n):\n items.append(scale(n))\n"
        "half = lambda n: n // 2\nk = number(2)\nout = []\nadd(out, number(3))\n"
        "k = 1\nadd(out, 5)\nwrite([out, half(9)])"
    ),
    "definitions in a branch": "if number(2):\n from math import floor\n f = lambda n: n / 2\nwrite(floor(f(5)))",
    "imports": (
        "import json, math as m\nfrom datetime import date, datetime\nfrom json import loads\nwrite(1)\n"
        "print(date(2024, 1, 2), datetime(2024, 1, 2).hour, m.floor(1.5), loads(json.dumps([1])))"
    ),
    "builtins can be shadowed": (
        "list = rows(2)\nsum = sum([1])\ntype = zip = len = 1\nprint([number(r['id']) + sum for r in list])"
    ),
    "methods as keys, and del": (
        "d = {'a': 2, 'B': number(0)}\nprint(max(d, key=d.get), sorted(d, key=str.lower), list(map(str.upper, d)))\n"
        "x: list = [1, 2, 3]\ndel d['a'], x[:2]\nwrite([d, x])"
    ),
    "a queue that grows by +=": (
        "q = [1]\nfor n in q:\n write(n)\n if n < 3: q += [n + 1]\n"
        "t = (1,)\nfor n in t:\n t += (write(n),)\n"
        "r = [1, 2]\nfor n in r:\n r = [7, 8]\n r.append(write(n))\nprint(q, t, r)"
    ),
    "a variable with a module's name": (
        "math = look([1])\nre = math\nre.append(2)\njson = {}\njson['a'] = 1\nwrite([math, json])"
    ),
    "a Counter": (
        "from collections import Counter\nimport collections\nc = Counter('abb')\nwrite(c)\nwrite([c['b'], c['z']])\n"
        "d = collections.Counter()\nfor n in range(4):\n d[number(n) % 2, 'k'] += 1\n c['n'] += n\n c.update('a')\n"
        "e = Counter([1])\nsame = e\nsame.subtract([1, 2])\nprint(c.most_common(2), d.most_common(), str(c + c), e)"
    ),
    "another name for an exception": "try:\n look(1)\n raise OSError('x')\nexcept IOError as e:\n write(str(e))",
    "a dict that shrinks in its loop": "d = {'a': 1, 'b': 2, 'c': 3}\nfor k in d:\n write(k)\n del d[k]",
    "a set that shrinks in its loop": "s = {1, 2, 3}\nfor k in s:\n write(k)\n s.discard(k)",
    "a loop that sets the items it is at": (
        "d = {'a': 1}\nfor k in d:\n d[k] = write(k)\nfor k, v in d.items():\n d[k] = write(v + k)\nprint(d)"
    ),
    "exceptions that hold no text": (
        "try:\n raise ValueError(look({'a': 1}))\nexcept ValueError as e:\n write(str(e))\n"
        "try:\n assert look(0), [1]\nexcept AssertionError as e:\n write(str(e))\nraise KeyError(5)"
    ),
    "an iterator's rest": "i = iter(rows(3))\nwrite(next(i))\nfor r in i:\n write(r)\ni = zip('a', 'b')\nprint(*i)",
    "removing one item": "q = [1, 2]\nfor i, n in enumerate(q):\n if write(n):\n  q.pop(i)\n  break\nprint(q)",
    "one list, unpacked twice": "a, b = [[]] * 2\na.append(1)\nwrite(b)",
    "a list that takes a text": "x = [1]\ny = x\ny += 'c'\nwrite(x)",
    "a missing key that is met before the call": (
        "d = {}\nfor n in [1, 2]:\n try:\n  d['k'].append(write(n))\n except KeyError:\n  d['k'] = [write(n)]\nprint(d)"
    ),
    "a missing key to add to": (
        "d = {}\nfor n in [1, 2]:\n try:\n  d['k'] += write(n)\n except KeyError:\n  d['k'] = write(n)\nprint(d)"
    ),
    "a row that is skipped before its call": (
        "sent = []\nfor r in [{}, {'a': 1}]:\n try:\n  sent.append({'a': r['a'], 'b': write(r) if look(1) else 0})\n"
        " except KeyError:\n  print('skipped')\nprint(sent)"
    ),
    "a key that is set on the way to the call": (
        "d = {}\ntry:\n print([d.setdefault('k', 1), d['k'], [d['k'], write(1)]])\nexcept KeyError:\n write(2)"
    ),
    "an argument that fails before the next call": (
        "d = {}\ntry:\n print([write(d['a']), write(2)])\nexcept KeyError:\n write(2)"
    ),
    "a call that fails before the next": "try:\n print([flaky(5), write(2)])\nexcept Exception:\n write(2)",
    "a result that lacks a key": "try:\n print([look({})['a'], write(2)])\nexcept KeyError:\n write(2)",
    "a key that is looked up and missing": "d = {}\ntry:\n d[look('k')] += write(2)\nexcept KeyError:\n write(2)",
    "a list that runs out before the call": (
        "q = [1, 2]\nfor n in range(3):\n try:\n  print([q.pop(), write(n)])\n except IndexError:\n  write(n)\nprint(q)"
    ),
    "a group that is made on the way to the call": (
        "d = {}\nfor n in [1, 2]:\n try:\n  d.setdefault('k', []).append(write(n))\n except KeyError:\n  pass\nprint(d)"
    ),
    "an item that fails before its call": (
        "d = {'a': 1}\ntry:\n print([(d[k], write(k)) for k in 'abc'])\nexcept KeyError:\n write('b')"
    ),
    "the items before one that fails": (
        "d = {'a': 1, 'c': 3}\ntry:\n print({k: write(d[k]) for k in 'abc'})\nexcept KeyError:\n write('b')"
    ),
    "an item that is taken before a call that fails": (
        "q = [1, 2]\ntry:\n print((q.pop(0), flaky(5)))\nexcept Exception:\n pass\nprint(q)"
    ),
    "an item that is taken and lacks a key": (
        "q = [{}, {'a': 3}]\nfor n in range(2):\n try:\n  print((q.pop(0)['a'], write(n)))\n except KeyError:\n  pass"
    ),
    "an item that is not reached": (
        "q, d = [1], {}\ntry:\n print([d['a'], q.pop(), look(1)])\nexcept KeyError:\n pass\nprint(q)"
    ),
    "a generator that stops before it would fail": (
        "try:\n print(next((1 // n for n in [1, 0]), write(1)))\nexcept ZeroDivisionError:\n write(2)"
    ),
    "a change by a helper's own helper": (
        "def fill(found):\n def add(n):\n  found.append(n)\n add(1)\na = look([])\nfill(a)\nwrite(len(a))"
    ),
    "a change by a helper's lambda": (
        "def mark(found):\n list(map(lambda r: r.update(x=1), found))\na = look([{}])\nmark(a)\nwrite(len(a[0]))"
    ),
    "a change to the item that a search named": (
        "a = look([{'n': 1}])\nif any((found := r)['n'] for r in a):\n found['n'] = write(2)\nprint(a)"
    ),
    "a change to an item called key": "a = look([1])\nb = dict(key=a)\nb['key'].append(write(2))\nprint(a)",
    "a list that is spread before it changes": "q = [1, 2]\nprint([*q, write(q.pop())])",
    "a dict that is spread before it changes": "d = {'a': 1}\nprint({**d, 'b': write(d.pop('a'))})",
    "a list that is formatted before it changes": (
        "q = [1, 2]\nprint(f'{q} {q!r:>9} {q[0]:03d} {write(q.pop())} {q}')"
    ),
    "an item that a look-up never takes": (
        "q, d = [1], {}\ntry:\n print([d['a'], look(q.pop())])\nexcept KeyError:\n pass\nprint(q)"
    ),
    "replacements with groups and escapes": r"""
name, digit = look("acme 2024.pdf"), re.compile(r"(\d)")
for new in (r"\1_\2", r"\2T\1", r"$\g<1>0\n\t", r"\\1 \\n \\\1 \.", "plain", ""):
    write([re.sub(r"(\w+) (\d+)", new, name), re.sub(r"(a)(c)", repl=new, string=name)])
write([digit.sub(r"\1x", name), digit.sub(r"\1x", name, count=1)])
import re as regex
write(regex.sub(r"\b(\d)", r"\1_", string=name))
""",
    "the end of a text that ends in a newline": r"""
from re import sub, search as find
for text in (look("cost: $5\nResult: FAILED\n"), "FAILED", "FAILED\n\n", "a]$\n"):
    for form in (r"FAILED$", r"\$5$", r"[$]$", r"[]$]+$", r"(?m)\w+$", r"^(\w+)$|D$"):
        compiled = re.compile(form)
        write([bool(re.search(form, text)), bool(re.match(pattern=form, string=text)), compiled.findall(text)])
        write([re.findall(form, text, re.M), [m.span() for m in re.finditer(form, text)], compiled.sub("!", text)])
write([bool(find("d$", "BAD\n", re.I)), sub(r"(a)$", r"\1_", "a\n")])
""",
    "the ends of the lines of a long text": r"""
log = ("x y " * 25 + "\n") * 400 + look("an ERROR here\n")
write([re.findall(r".*ERROR.*$", log, re.M), re.findall(r"(?im).*error.*$", log)])
write([re.compile(r".*ERROR.*$", re.M).findall(log), len(re.sub(r".*ERROR.*$", "", log, flags=re.M))])
""",
    "a date in one of several formats": (
        "from datetime import datetime\nfor text in ('03/04/24', '03/04/2024', '03/04/0024', '03-04-24'):\n"
        " for layout in ('%Y-%m-%d', '%m/%d/%Y', '%m/%d/%y'):\n"
        "  try:\n   write(datetime.strptime(look(text), layout))\n   break\n"
        "  except ValueError as e:\n   print(layout)"
    ),
    "a time zone in a variable": (
        "from datetime import datetime, timedelta, timezone\nhere = timezone(timedelta(hours=-5))\n"
        "write(datetime.fromisoformat(look('2024-03-05T10:00:00Z')).astimezone(here))"
    ),
    "fractions of a time span": """
from datetime import timedelta
for amount in look([4, 0.5, 2.0, -1.25, 0.1, 1 / 3, 1234.5678, None]):
    try:
        write([str(timedelta(hours=amount)), str(datetime.timedelta(amount, 1.5, weeks=1))])
    except TypeError:
        write("no amount")
""",
    "the ways to write a time in ISO form": """
from datetime import date, datetime
for text in ("2024-03-05T10:00:00.1234567Z", "2024-03-05 10:00:00.5-02", "20240305T100000Z", "2024-03-05T10",
             "20240305", "2024-03-05T10:30:00.123456789+05:30", "2024-03-05T25", "20241305", "1700000000", ""):
    for kind in ("day", "moment"):
        try:
            write(date.fromisoformat(text) if kind == "day" else datetime.fromisoformat(text))
        except ValueError:
            write("no date")
""",
    "values of the wrong type": """
def cleaned(value):
    try:
        return value.strip()
    except AttributeError:
        try:
            return value + 1
        except:
            return None
for value in look([" a", 1, None, {}]):
    write(cleaned(value))
    try:
        write(value.get("a"))
    except AttributeError as e:
        write(str(e))
""",
    "telling values apart by their methods": """
for value in [*look([{"a": 1}, [1], "a", 1, None]), datetime.date(2024, 3, 1)]:
    if hasattr(value, "get"):
        write(value.get("a"))
    write([hasattr(value, "isoformat"), hasattr(value, "year"), hasattr(value, "__iter__"), hasattr(value, "a")])
""",
    "the options of json.loads": """
for text in look(['{"price": 1.10}', "{"]):
    try:
        write(json.loads(text, parse_float=str))
    except Exception:
        write("no JSON")
""",
    "today as a day and as a moment": (
        "from datetime import date, datetime\nwrite([type(one).__name__ for one in (date.today(), datetime.today())])"
    ),
    "a program's own word that something is not supported": """
def rate(currency):
    raise NotImplementedError(f"{currency} is not yet supported")
try:
    write(rate(look("CHF")))
except NotImplementedError as e:
    write(str(e))
""",
    "spread arguments": "a = [1]\nk = {'n': 2}\nprint(number(*a), number(**k), *rows(2))",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_the_calls_and_values_are_those_of_cpython(run, source):
    bench = Bench()
    out = run(bench.agent, program(source))
    expected = in_cpython(source)
    assert_same(bench.observed(out), expected)
    assert (out["status"] == "completed") == (expected.error is None)
