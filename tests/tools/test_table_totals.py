"""A query may ask for a total row by its label, and never gets it added to its parts."""

import random
import re
from itertools import product

import duckdb
import pytest
from langchain_core.tools import ToolException

from planloom.tools import table_tool

FILES = {
    "a.csv": "k,v\nNorth,15\nSouth,27\nTotal,42\n",
    "b.csv": "k,v\nNorth,15\nSouth,27\nTotal,42\n",
    "cities.csv": "k,v\nBoston,15\nGrand Rapids,27\nGrand Total,42\n",
    "years.csv": "year,v,note\n2024,15,a\n2025,27,b\nTotal,42\n",
    "firms.csv": "k,v\nShell,1\nBP,2\nTotal,7\n",
    "levels.csv": "k,v\nAnn,10\nBo,30\nNord total,40\nCy,5\nDi,7\nSüd total,12\nTotal,52\n",
    "people.csv": "year,k,v\n2024,Men,10\n2025,Men,11\n2024,Total,36\n2025,Total,38\n2024,Women,25\n2025,Women,27\n",
    "mean.csv": "k,v\nAnn,10\nBo,21\nCy,15\nTotal,46\nAverage,15.3\n",
    "grades.csv": "k,v\nGood,10\nPoor,21\nAverage,40\n",
    "teams.csv": "team,k,v\nA,Ann,10\nA,Bo,30\nA,Cy,5\nA,Razem,45\n",
}
TOTAL = "(SELECT v FROM a.csv WHERE k = 'Total')"
RANKED = "(SELECT k, rank() OVER (ORDER BY v DESC) AS r FROM a.csv)"


@pytest.fixture
def ask(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    tool = table_tool(tmp_path)
    return lambda sql, **more: [value for row in tool.invoke({"sql": sql, **more}) for value in row.values()]


def test_a_row_with_figures_is_no_section_that_names_a_total(ask, tmp_path):
    (tmp_path / "t.csv").write_text("k,v\nColgate,12\nCrest,7\nColgate Total,31\nSensodyne,5\nAim,9\n")
    assert ask("SELECT sum(v) FROM t.csv") == ask("SELECT sum(v) FROM t.csv", total_rows="drop") == [64]


@pytest.mark.parametrize(("own", "parts"), [("100", 123), ("0", 23), ("-", 23)])
def test_a_section_may_have_a_figure_of_its_own(ask, tmp_path, own, parts):
    rows = f"Fees,77\nRent,{own}\nParking,23\nTotal Rent,{parts}\nWages,310\nTravel,41\n"
    (tmp_path / "t.csv").write_text(f"k,v\n{rows}")
    assert "Total Rent" not in ask("SELECT k FROM t.csv", total_rows="drop")


@pytest.mark.parametrize("total", ["Total {}", "Total for {}", "{} total"])
def test_a_total_is_known_by_the_name_of_its_section(ask, tmp_path, total):
    income, costs = total.format("Income"), total.format("Costs")
    rows = f"Income,\nSales,1000\n{income},1000\nCosts,\nRent,120\nWages,310\n{costs},430\nProfit,570\n"
    (tmp_path / "t.csv").write_text("k,v\n" + rows)
    sql = "SELECT k FROM t.csv WHERE v > 0"
    with pytest.raises(ToolException, match=r"totals among the data.*line 4, 8"):
        ask(sql)
    assert ask(sql, total_rows="drop") == ["Sales", "Rent", "Wages", "Profit"]
    assert ask("SELECT v FROM t.csv WHERE k = ?", params=[costs]) == [430]
    assert ask("SELECT v FROM t.csv WHERE k = 'Profit'") == [570]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT v FROM a.csv WHERE lower(k) LIKE '%total%'", [42]),
        ("SELECT v FROM a.csv WHERE k IN ('North', 'Total')", [15, 42]),
        ("SELECT v FROM a.csv WHERE k = 'Total' OR v > 20", [27, 42]),
        ("SELECT sum(v) FILTER (k = 'Total'), sum(v) FILTER (k <> 'Total') FROM a.csv", [42, 42]),
        ("PIVOT a.csv ON k IN ('North', 'Total') USING sum(v)", [15, 42]),
        (f"SELECT round(v / {TOTAL}, 2) FROM a.csv", [0.36, 0.64]),
        ("SELECT k FROM a.csv WHERE k = 'Total' AND v = (SELECT sum(v) FROM a.csv)", ["Total"]),
        ("SELECT a.v + b.v FROM a.csv JOIN b.csv USING (k) WHERE a.k = 'Total'", [84]),
        ("SELECT sum(b.v) FROM a.csv, b.csv WHERE a.k = 'Total'", [42]),
        ("SELECT sum(v) FROM (FROM a.csv UNION ALL FROM b.csv) WHERE k = 'Total'", [84]),
        (
            "WITH s AS (SELECT sum(v) AS s FROM a.csv), t AS (FROM a.csv WHERE k = 'Total') SELECT s, v FROM s, t",
            [42, 42],
        ),
        ("WITH s AS (SELECT sum(v) AS s FROM a.csv) SELECT s, v FROM a.csv, s WHERE k = 'Total'", [42, 42]),
        ("WITH t AS (SELECT k, sum(v) AS s FROM a.csv GROUP BY ALL) SELECT s FROM t WHERE k = 'Total'", [42]),
        ("SELECT v FROM a.csv WHERE k LIKE 'Tot%'", [42]),
        (
            "WITH t AS (FROM a.csv) SELECT (SELECT sum(v) FROM t), (SELECT v FROM t WHERE k = 'Total')",
            [42, 42],
        ),
        (
            "WITH t AS (FROM a.csv) SELECT (SELECT v FROM t WHERE k = 'Total') - v FROM t WHERE k <> 'Total'",
            [27, 15],
        ),
        (
            "WITH t(n, m) AS (FROM a.csv), u AS (FROM t) SELECT z.m - u.m FROM u, u z WHERE z.n = 'Total'",
            [27, 15],
        ),
        ("WITH t AS (SELECT 'Total' AS name, v FROM a.csv WHERE k = 'Total') FROM t", ["Total", 42]),
        ("SELECT sum(CASE WHEN k <> 'Total' THEN 0 ELSE v END) FROM a.csv", [42]),
        ("SELECT v FROM a.csv WHERE strpos(k, 'Total') <> 0", [42]),
        ("SELECT sum(v) FROM people.csv WHERE k = 'Total'", [74]),
        ("SELECT v FROM years.csv WHERE year = 'Total'", [42]),
        ("SELECT v FROM firms.csv WHERE k = 'Total'", [7]),
        ("SELECT v FROM teams.csv WHERE k = 'Razem'", [45]),
        ("SELECT v FROM levels.csv WHERE k LIKE '%total' OR k = 'Total'", [40, 12, 52]),
    ],
)
def test_a_total_that_is_asked_for_is_given(ask, sql, expected):
    assert ask(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT sum(v) FROM (SELECT 'Total' AS k, v FROM a.csv) WHERE k = 'Total'", [42]),
        ("SELECT 'Total', sum(a.v) FROM a.csv JOIN b.csv USING (k)", ["Total", 42]),
        (
            "SELECT coalesce(k, 'Total'), sum(v) FROM a.csv GROUP BY ROLLUP (k) ORDER BY 2",
            ["North", 15, "South", 27, "Total", 42],
        ),
        (
            "SELECT year::TEXT, v FROM years.csv WHERE year > 2024 UNION ALL SELECT 'Total', sum(v) FROM years.csv",
            ["2025", 27, "Total", 42],
        ),
        ("SELECT sum(b.v) FROM a.csv JOIN b.csv USING (k) WHERE a.k <> 'Total'", [42]),
        ("SELECT DISTINCT s FROM (SELECT k, sum(v) OVER () AS s FROM a.csv) WHERE k NOT IN ('Total')", [42]),
        ("SELECT s FROM a.csv, (SELECT sum(v) AS s FROM a.csv) WHERE k <> 'Total'", [42, 42]),
        ("SELECT sum(v) FROM firms.csv WHERE k <> 'Total'", [3]),
        ("SELECT v FROM teams.csv WHERE k = 'Bo'", [30]),
        ("SELECT sum(v) FROM grades.csv", [71]),
        ("SELECT v FROM a.csv WHERE k NOT IN (SELECT k FROM a.csv WHERE k = 'Total')", [15, 27]),
        ("SELECT v FROM a.csv WHERE k NOT IN (SELECT k FROM b.csv WHERE k IN ('North', 'Total'))", [27]),
        (
            "SELECT sum(v) FROM (FROM a.csv UNION ALL SELECT 'Total', sum(v) FROM a.csv) GROUP BY k ORDER BY k",
            [15, 27, 42],
        ),
        (
            "SELECT left(k, 3) FROM a.csv UNION ALL SELECT 'Total' FROM a.csv GROUP BY ()",
            ["Nor", "Sou", "Total"],
        ),
        ("SELECT v FROM cities.csv WHERE k LIKE 'Grand%'", [27]),
        (f"SELECT max(r) FROM {RANKED} WHERE 'Total' <> k", [2]),
        (
            "WITH t AS (FROM a.csv) SELECT k FROM t WHERE k <> 'Total' AND v > (SELECT avg(v) FROM t)",
            ["South"],
        ),
        ("SELECT sum(v) FROM (FROM a.csv ORDER BY v DESC LIMIT 2) WHERE k <> 'Total'", [42]),
        (f"SELECT r FROM {RANKED} WHERE lower(k) NOT LIKE '%total%' ORDER BY k", [2, 1]),
        (f"SELECT r FROM {RANKED} WHERE k IS NULL OR k NOT IN ('Total', 'North')", [1]),
        ("SELECT sum(v) FILTER (k <> 'Total'), count(*) FROM a.csv", [42, 2]),
        ("SELECT sum(CASE WHEN k = 'Total' THEN 0 ELSE v END), count(*) FROM a.csv", [42, 2]),
        ("SELECT sum(v) FROM firms.csv WHERE k COLLATE nocase <> 'total'", [3]),
        ("SELECT max(year), sum(v) FROM years.csv WHERE year <> 'Total'", [2025, 42]),
        ("SELECT year FROM years.csv WHERE year::TEXT <> 'Total'", [2024, 2025]),
        ("SELECT sum(v) FROM a.csv WHERE k LIKE '%al%'", [None]),
        ("SELECT v FROM (FROM a.csv UNION ALL SELECT 'Total', sum(v) FROM a.csv) WHERE k = 'Total'", [42]),
    ],
)
def test_a_total_that_is_not_asked_for_is_left_out(ask, sql, expected):
    assert ask(sql) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(v) FROM a.csv WHERE k IN ('North', 'Total')",
        "SELECT sum(v) FILTER (k = 'Total'), max(v) FROM a.csv",
        "WITH t AS (FROM a.csv WHERE k IN ('North', 'Total')) SELECT v, (SELECT sum(v) FROM t) FROM t",
        "WITH t AS (SELECT *, random() FROM a.csv) SELECT sum(v), (SELECT v FROM t WHERE k = 'Total') FROM t",
        "SELECT r FROM (SELECT k, rank() OVER (ORDER BY v DESC) AS r FROM firms.csv) WHERE k <> 'Total'",
        "SELECT sum(v) + random() FROM a.csv WHERE k IN ('North', 'Total')",
        "SELECT sum(v) FROM levels.csv WHERE k ILIKE '%total'",
        "SELECT sum(v) FROM levels.csv WHERE k <> 'Total'",
        "SELECT max(v) FROM teams.csv WHERE team = 'A'",
        "SELECT sum(v) FROM firms.csv",
        "SELECT sum(v) FROM people.csv WHERE year = 2024",
        "SELECT sum(v) FROM mean.csv WHERE k <> 'Total'",
    ],
)
def test_a_total_among_its_parts_needs_the_option(ask, sql):
    with pytest.raises(ToolException, match="total_rows"):
        ask(sql)
    assert ask(sql, total_rows="drop") != ask(sql, total_rows="keep")


def test_a_column_with_no_alias_keeps_its_name(tmp_path):
    (tmp_path / "a.csv").write_text(FILES["a.csv"])
    query = {"sql": "SELECT sum(v) FILTER (k <> $label) FROM a.csv", "params": {"label": "Total"}}
    assert table_tool(tmp_path).invoke(query) == [{"sum(v) FILTER (WHERE (k != $label))": 42}]


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("SELECT K, current_date FROM a.csv", ["K", "current_date"]),
        ("SELECT k, (SELECT v) AS own FROM a.csv", ["k", "own"]),
        ("WITH t AS (SELECT K, v FROM a.csv) FROM t WHERE v IN (SELECT V FROM b.csv)", ["K", "v"]),
        ("SELECT k, v AS K FROM a.csv", ["k", "K"]),
    ],
)
def test_keys_follow_the_query_and_hide_no_name(ask, tmp_path, sql, keys):
    assert [*table_tool(tmp_path).invoke({"sql": sql})[0]] == keys


# Each part is a power of ten, so an amount that counts one twice has a digit above 1.
PARTS = {"a": {"North": 1, "South": 10, "West": 100}, "b": {"North": 10**3, "South": 10**4, "West": 10**5}}
CONDITIONS = (
    *("k = 'Total'", "k <> 'Total'", "k IN ('North', 'Total')", "k NOT IN ('West', 'Total')", "v > 5"),
    *("lower(k) LIKE '%total%'", "NOT (k <> 'Total')", "(k = 'Total' OR v < 50)", "k > 'O'"),
)
STEPS = (
    "FROM ({rows}) WHERE {test}",
    "SELECT n AS k, m AS v FROM ({rows}) t(n, m)",
    "SELECT 'Total' AS k, v FROM ({rows})",
    "SELECT CASE WHEN {test} THEN 'Total' ELSE 'North' END AS k, v FROM ({rows})",
    "SELECT k, CASE WHEN {test} THEN v END AS v FROM ({rows})",
    "SELECT k, sum(v) AS v FROM ({rows}) GROUP BY k",
    "SELECT 'Total' AS k, sum(v) FILTER ({test}) AS v FROM ({rows})",
    "SELECT coalesce(k, 'Total') AS k, sum(v) AS v FROM ({rows}) t GROUP BY ROLLUP (t.k)",
    "SELECT k, sum(v) OVER () AS v FROM ({rows})",
    "SELECT k, sum(v) OVER (ORDER BY v) AS v FROM ({rows}) QUALIFY {test}",
    "FROM ({rows}) ORDER BY v DESC, k LIMIT 2",
    "WITH t AS ({rows}) SELECT k, (SELECT sum(v) FROM t) AS v FROM t WHERE {test}",
    "FROM ({rows}) UNION ALL FROM b.csv",
    "SELECT k, t.v + b.v AS v FROM ({rows}) t JOIN b.csv USING (k)",
    "SELECT t.k, sum(b.v) AS v FROM (FROM ({rows}) WHERE {test}) t, b.csv GROUP BY t.k",
)


def is_doubled(rows):
    return bool(re.search("[2-9]", str(rows)))


def rows_of(name, kind):
    parts, total = [*PARTS[name].items()], sum(PARTS[name].values())
    alone, renamed = [("Total", total)], [("Totem", total)]
    return {"parts": parts, "total": alone, "all": parts + alone, "renamed": parts + renamed}[kind]


def plain_sql(database, sql, *kinds):
    """Run `sql` with no rule about totals, on each way to give the mentions of files these kinds of rows."""
    names = re.findall(r"(\w)\.csv", sql)
    for chosen in product(kinds, repeat=len(names)):
        text = sql
        for name, kind in zip(names, chosen, strict=True):
            text = text.replace(f"{name}.csv", f"(VALUES {str(rows_of(name, kind))[1:-1]}) {name}(k, v)", 1)
        yield sorted(str(row).replace("Totem", "Total") for row in database.execute(text).fetchall())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_no_query_counts_a_total_with_its_parts(tmp_path, seed):
    for name in PARTS:
        (tmp_path / f"{name}.csv").write_text(
            "k,v\n" + "".join(f"{k},{v}\n" for k, v in rows_of(name, "all"))
        )
    chance, tool, answered = random.Random(seed), table_tool(tmp_path), 0
    with duckdb.connect() as database:
        for _ in range(40):
            sql = flat = "FROM a.csv"
            for step in chance.sample(STEPS, chance.randint(1, 3)):
                if "b.csv" not in step or "b.csv" not in sql:
                    sql = step.format(rows=sql, test=(test := chance.choice(CONDITIONS)))
                    # Each use of a WITH entry is a mention of its own.
                    inline = step.removeprefix("WITH t AS ({rows}) ").replace("FROM t", "FROM ({rows})")
                    flat = inline.format(rows=flat, test=test)
            try:
                found = sorted(str(tuple(row.values())) for row in tool.invoke({"sql": sql}))
            except ToolException as error:
                assert "total_rows" in str(error), sql
                continue
            answered += 1
            assert found in plain_sql(database, flat, "parts", "all"), sql
            # Some queries count an amount twice by themselves, even with no total beside its parts.
            assert not is_doubled(found) or any(
                map(is_doubled, plain_sql(database, flat, "parts", "total"))
            ), sql
            # Nor is a total that the query tells by its label left out in silence.
            # A test that only leaves it out does not ask for it, nor does one for the query's own label.
            if flat.count(".csv") == 1 and not re.search(r"(SELECT|THEN|k,) 'Total'.*k = 'Total'", sql):
                blind = re.sub(r"(?<!NOT \()k <> 'Total'", "k NOT IN ('Total')", flat)
                blind = blind.replace("k NOT IN (", "k NOT IN ('Totem', ")
                renamed = [next(plain_sql(database, text, "renamed")) for text in (flat, blind)]
                assert next(plain_sql(database, flat, "all")) in (found, *renamed), sql
    assert answered > 20
