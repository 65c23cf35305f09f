import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from langchain_core.tools import ToolException

from planloom.tools import query_table, table_tool


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    (folder / ".planloom").mkdir(parents=True)
    (folder / "sales.csv").write_text(
        "region,amount,day\nN,0.10,2024-01-15\nN,0.20,2024-02-01\nS,5,2024-02-02"
    )
    (folder / ".planloom/a.csv").write_text("a\n1\n")
    (tmp_path / "outside.csv").write_text("a\n1\n")
    (folder / "link.csv").symlink_to(tmp_path / "outside.csv")
    monkeypatch.chdir(folder)
    return folder


def query(sql, params=None):
    return query_table.invoke({"sql": sql, "params": params})


def test_rows_are_plain_json():
    assert query(
        "SELECT region, sum(amount) AS total, max(day) AS last FROM 'sales.csv' GROUP BY 1 ORDER BY 1;"
    ) == [
        {"region": "N", "total": 0.3, "last": "2024-02-01"},
        {"region": "S", "total": 5, "last": "2024-02-02"},
    ]
    sql = "SELECT TIMESTAMPTZ '2024-01-01 12:00:00+02' AS t, INTERVAL 1 MONTH AS i, {'a': [1.5]} AS s"
    assert query(sql) == [{"t": "2024-01-01T10:00:00+00:00", "i": "1 month", "s": {"a": [1.5]}}]


@pytest.mark.parametrize("name", ["goals.parquet", "goals[1].parquet"])
def test_formats_join(folder, name):
    with duckdb.connect() as database:
        database.execute("COPY (SELECT 'S' AS region, 4 AS goal) TO ? (FORMAT parquet)", [str(folder / name)])
    (folder / "names.jsonl").write_text('{"region": "S", "name": "South"}\n')
    sql = f"""WITH g AS (FROM '{name}') SELECT names.name, sales.amount - goal AS over
              FROM sales.csv JOIN g USING (region) JOIN read_json_auto('names.jsonl') USING (region)"""
    assert query(sql) == [{"name": "South", "over": 1}]


def test_params_stay_values():
    sql = "SELECT count(*) AS n FROM 'sales.csv' WHERE region = $region"
    assert query(sql, {"region": "N"}) == [{"n": 2}]
    assert query(sql, {"region": "N' OR '1'='1"}) == [{"n": 0}]
    assert query("SELECT region FROM read_csv(?) WHERE day > ?", ["sales.csv", "2024-02-01"]) == [
        {"region": "S"}
    ]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("FROM '../outside.csv'", "outside"),
        ("FROM '{parent}/outside.csv'", "outside"),
        ("FROM 'link.csv'", "outside"),
        ("SELECT (SELECT max(a) FROM read_csv('../outside.csv'))", "outside"),
        ("FROM range((SELECT max(a) FROM '../outside.csv'))", "outside"),
        ('WITH "../outside.csv" AS (FROM "../outside.csv") FROM "../outside.csv"', "Permission|outside"),
        ("FROM '.planloom/a.csv'", "private"),
        ("FROM '*.csv'", "Patterns"),
        ("FROM 'example://bucket/a.csv'", "URL"),
        ("FROM read_csv('sales' || '.csv')", "one file name"),
        ("FROM read_csv('sales.csv', ignore_errors = true)", "options are"),
        ("FROM read_text('sales.csv')", "not allowed"),
        ("FROM glob('*')", "not allowed"),
        ("FROM query('SELECT 1')", "not allowed"),
        ("SELECT getenv('HOME')", "not allowed"),
        ("SELECT repeat('x', 2000000)", "at most"),
        ("SELECT range(2000000)", "only after FROM"),
        ("ATTACH 'new.db'", "read-only"),
        ("COPY (SELECT 1) TO 'new.csv'", "read-only"),
        ("INSTALL './absent.duckdb_extension'", "read-only"),
        ("SET threads = 1", "read-only"),
        ("SELECT 1; SELECT 2", "Only one"),
        ("", "Only one"),
        ("SELECT 1\0 + 1", "NUL"),
        ("SELEC 1", "syntax error"),
        ("FROM sale", "no file 'sale'.*'sales.csv'"),
        ("SELECT total FROM 'sales.csv'", '"region" VARCHAR, "amount" DECIMAL.*"day" DATE'),
        ("SELECT $x", "placeholders"),
        ("SELECT 1 AS a, 2 AS a", "repeats a column"),
        ("SELECT 1 / 0", "division by zero"),
    ],
)
def test_refusals(folder, sql, cause):
    before = set(folder.iterdir())
    with pytest.raises(ToolException, match=cause):
        query(sql.format(parent=folder.parent))
    assert set(folder.iterdir()) == before


def test_bounds_are_errors(folder):
    assert len(table_tool(folder, max_rows=3).invoke({"sql": "FROM 'sales.csv'"})) == 3
    with pytest.raises(ToolException, match="more than 2 rows"):
        table_tool(folder, max_rows=2).invoke({"sql": "FROM 'sales.csv'"})
    with pytest.raises(ToolException, match=r"more than 0\.1 seconds"):
        table_tool(folder, timeout=0.1).invoke({"sql": "SELECT max(hash(range)) FROM range(1e15::BIGINT)"})


def test_threads_and_async_get_their_own_answers():
    sql = "SELECT count(*) + ? AS n FROM 'sales.csv'"
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda n: query(sql, [n])[0]["n"], range(32))) == list(range(3, 35))
    assert asyncio.run(query_table.ainvoke({"sql": sql, "params": [1]})) == [{"n": 4}]


def test_parquet_labels_have_one_unicode_form(folder):
    with duckdb.connect() as database:
        database.execute("COPY (SELECT unnest(['Zoë', 'Zoe\u0308']) AS k) TO 'k.parquet'")
    assert query("SELECT k, count(*) AS n FROM 'k.parquet' GROUP BY 1") == [{"k": "Zoë", "n": 2}]


def test_it_declares_that_it_has_no_side_effects(folder):
    assert query_table.metadata == table_tool(folder).metadata == {"side_effects": False}


@pytest.mark.slow
def test_a_plain_file_loads_no_further_library():
    code = """
import sys
from planloom.tools import query_table
before = set(sys.modules)
query_table.invoke({"sql": "FROM 'sales.csv'"})
print(sorted({"python_calamine", "charset_normalizer", "price_parser"} & (set(sys.modules) - before)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("test", "params", "expected"),
    [
        ("n > $least", {"least": "1.5"}, "bc"),
        ("n > ? AND k <> ?", ["1.5", "c"], "b"),
        ("n = '1.5'", None, ""),
        ("n NOT IN ('1.5', '9.0')", None, "ab"),
        ("price BETWEEN '1.54' AND '9.06'", None, "b"),
        ("'-0.6' < -n + 1", None, "a"),
        ("(SELECT min(n) FROM t.csv) < '1.4'", None, "abc"),
        ("code = $x OR n < $x", {"x": "1.10"}, "ab"),
        ("code = '1.1'", None, "a"),
        ("$x = '' OR n > $x", {"x": "1.5"}, "bc"),
        (
            "k IN (SELECT k FROM (SELECT n > '1.5' AS b, min(k) AS k FROM t.csv GROUP BY n > '1.5'))",
            None,
            "ab",
        ),
    ],
)
def test_a_fraction_given_as_text_is_not_rounded_to_fit_its_column(tmp_path, test, params, expected):
    (tmp_path / "t.csv").write_text("k,n,price,code\na,1,1.5,1.1\nb,2,2.5,1.10\nc,9,9.1,7.2\n")
    rows = table_tool(tmp_path).invoke({"sql": f"SELECT k FROM t.csv WHERE {test}", "params": params})
    assert "".join(row["k"] for row in rows) == expected
