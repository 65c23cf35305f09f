"""Text that holds numbers or dates can be listed, but a query cannot rank by its letters unawares."""

import duckdb
import pytest
from langchain_core.tools import ToolException

from planloom.tools import table_tool

REFUSAL = r"column 'v' of 't\.\w+' is text.*text_columns=\['v'\]"


@pytest.fixture
def ask(tmp_path):
    def ask(cells, sql, **options):
        rows = "".join(f"x;{cell};Lot {9 + n};\n" for n, cell in enumerate(cells.split("|")))
        (tmp_path / "t.csv").write_text("k;v;lot;empty\n" + rows, encoding="utf-8")
        return [next(iter(row.values())) for row in table_tool(tmp_path).invoke({"sql": sql, **options})]

    return ask


@pytest.mark.parametrize(
    "cells",
    [
        *("R900|R1200", "USD900|USD1200", "900 soʻm|1 200 soʻm", "900万円|1200万円", "$900K|$1.2M"),
        *("900 dollars|1200 dollars", "900 dollars|1,200 dollars", "12 kg|9 kg", "05.5|100.5", "999|1002A"),
        *("janv.-26|mars-26", "styczeń 2026|luty 2026", "Q4 2025|Q1 2026", "2月|10月", "Jan|Feb"),
        *("Januar|Februar|März", "1h 30m|45m", "9:30|10:15", "09:30 AM|01:00 PM", "5-9|10-14"),
        *(
            "styczeń|luty|marzec",
            "enero|abril",
            "Январь|Февраль",
            "tammikuu|helmikuu",
            "一月|二月",
            "lundi|jeudi",
        ),
        *("Week 9|Week 10", "enero 26|abril 26", "Fall 2025|Spring 2026", "Birr 900|Birr 1200", "K900|K1200"),
        *("about 9%|about 10%", "900 US Dollars|1200 US Dollars", "3 days ago|12 days ago"),
        *("about 9 kg|about 12 kg", "Price 9.50|Price 12.50", "Spring '26|Fall '25", "11:00 AM|12:30 AM"),
        *(
            "free|on request|call|$900|$1200",
            "9 de septiembre de 2026 a las 10:00|12 de octubre de 2026 a las 10:00",
        ),
    ],
)
def test_text_that_would_rank_wrongly(ask, cells):
    for sql in ("SELECT max(v) FROM t.csv", "FROM t.csv ORDER BY v DESC"):
        with pytest.raises(ToolException, match=REFUSAL):
            ask(cells, sql)
    assert ask(cells, "SELECT v FROM t.csv") == cells.split("|")
    assert ask(cells, "SELECT max(v) FROM t.csv", text_columns=["v"]) == [max(cells.split("|"))]


@pytest.mark.parametrize(
    "cells",
    ["Mary|Jane|Julia", "1001|1002|1002A", "A12|B07", "INV-001|INV-002", "09:30|10:15", "2025-Q4|2026-Q1"],
)
def test_text_that_ranks_rightly(ask, cells):
    assert ask(cells, "SELECT max(v) FROM t.csv") == [max(cells.split("|"))]


@pytest.mark.parametrize(
    ("cells", "limit", "as_time"),
    [
        ("09:05|10:30", "9:30", "v::TIME"),
        ("09:05:00|10:30:00", "09:05", "v::TIME"),
        ("8:05|9:30", "08:30", "v::TIME"),
        ("01:05 PM|02:15 PM", "14:00", "strptime(v, '%I:%M %p')::TIME"),
        ("9:05|10:30|closed|off|ill", "10:00", "CASE WHEN v LIKE '%:%' THEN v::TIME END"),
    ],
)
def test_times_are_not_compared_by_their_letters(ask, cells, limit, as_time):
    for value, params in ((f"'{limit}'", None), ("?", [limit])):
        with pytest.raises(ToolException, match=REFUSAL):
            ask(cells, f"SELECT v FROM t.csv WHERE v > {value}", params=params)
    assert ask(cells, f"SELECT v FROM t.csv WHERE {as_time} > '{limit}'") == [cells.split("|")[1]]
    assert ask("09:05|10:30", "SELECT v FROM t.csv WHERE v > '09:30'") == ["10:30"]


def test_times_whose_letters_are_in_order_rank(ask):
    assert ask("3:45|4:10|2:59", "SELECT v FROM t.csv ORDER BY v") == ["2:59", "3:45", "4:10"]
    assert ask("3:45|4:10|2:59", "SELECT quantile_disc(v, 0.5) FROM t.csv") == ["3:45"]
    assert ask("09:05:00|14:00:00", "SELECT v FROM t.csv WHERE v BETWEEN '09:00' AND '12:00'") == ["09:05:00"]


@pytest.mark.parametrize(
    "test", ["v >= '09:00'", "'09:00' <= v", "NOT v < '09:00'", "v BETWEEN '09:00' AND '12:00'"]
)
def test_a_limit_with_no_seconds_may_begin_a_range(ask, test):
    assert ask("08:30:00|09:00:00", f"SELECT v FROM t.csv WHERE {test}") == ["09:00:00"]


@pytest.mark.parametrize(
    "test", ["v > '09:00'", "'09:00' < v", "v <= '09:00'", "v BETWEEN '08:00' AND '09:00'"]
)
def test_a_limit_with_no_seconds_does_not_end_a_range(ask, test):
    with pytest.raises(ToolException, match=REFUSAL):
        ask("08:30:00|09:00:00", f"SELECT v FROM t.csv WHERE {test}")


def test_columns_of_times_that_do_not_meet_are_judged_apart(tmp_path):
    (tmp_path / "t.csv").write_text("v,w\n09:00,3:45\n13:00,2:10\n")
    query = table_tool(tmp_path).invoke
    assert query({"sql": "SELECT min(v) AS v, max(w) AS w FROM t.csv"}) == [{"v": "09:00", "w": "3:45"}]
    for sql in (
        "SELECT max(x) FROM (SELECT v AS x FROM t.csv UNION SELECT w FROM t.csv)",
        "FROM t.csv WHERE v > w",
    ):
        with pytest.raises(ToolException, match=REFUSAL):
            query({"sql": sql})


def test_the_alias_of_a_cast_can_be_reused(ask):
    assert ask("09:00|13:00", "SELECT max(h) FROM (SELECT v::TIME AS s, hour(s) AS h FROM t.csv)") == [13]


def test_a_query_may_handle_the_nulls_of_try_cast(ask):
    assert ask("22:10:00|25:30:00", "SELECT v FROM t.csv WHERE TRY_CAST(v AS TIME) IS NULL") == ["25:30:00"]
    time = "coalesce(TRY_CAST(v AS TIME), strptime(v, '%I:%M %p')::TIME)"
    assert ask("4:00 PM|5:30 PM", f"SELECT max({time}) FROM t.csv") == ["17:30:00"]
    with pytest.raises(ToolException, match="TRY_CAST loses the time"):
        ask("22:10:00|25:30:00", "SELECT max(coalesce(TRY_CAST(v AS TIME), TIME '00:00')) FROM t.csv")


def test_two_columns_of_times_are_judged_together(tmp_path):
    (tmp_path / "t.csv").write_text("v,w\n8:05,10:30\n9:30,11:00\n")
    with pytest.raises(ToolException, match=REFUSAL):
        table_tool(tmp_path).invoke({"sql": "FROM t.csv WHERE v < w"})


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT max(v::INTERVAL) FROM t.csv",
        "SELECT v FROM t.csv ORDER BY TRY_CAST(v AS interval)",
        "SELECT hour(('2025-01-31 ' || v)::TIMESTAMP) FROM t.csv GROUP BY 1",
        "SELECT count(*) FROM t.csv WHERE concat('2025-01-31 ', v)::DATETIME::TIME > '12:00'",
    ],
)
def test_a_cast_does_not_drop_pm(ask, sql):
    with pytest.raises(ToolException, match="CAST ignores AM and PM"):
        ask("2:15:00 PM|9:05:00 AM", sql)


@pytest.mark.parametrize("limit", ["strftime(TIMESTAMP '2025-01-31 10:00', '%H:%M')", "10 || ':00'", "'10'"])
def test_times_meet_computed_text_only_if_they_are_padded(ask, limit):
    with pytest.raises(ToolException, match=REFUSAL):
        ask("8:05|9:30", f"SELECT v FROM t.csv WHERE v < {limit}")
    assert ask("08:05|11:30", f"SELECT v FROM t.csv WHERE v < {limit}") == ["08:05"]


def test_a_time_that_is_converted_does_not_stop_a_sort(ask):
    sql = "SELECT v FROM t.csv WHERE v::TIME > '9:30' ORDER BY v"
    assert ask("12:00|09:00|10:00", sql) == ["10:00", "12:00"]


@pytest.mark.parametrize(("cells", "kind"), [("DNF|22:45|25:10", "TIME"), ("7:45|8:30|8", "DOUBLE")])
def test_try_cast_does_not_lose_times(ask, cells, kind):
    with pytest.raises(ToolException, match="TRY_CAST loses the time"):
        ask(cells, f"SELECT max(TRY_CAST(v AS {kind})) FROM t.csv")
    assert ask("off|7:45|8:30", "SELECT max(TRY_CAST(v AS TIME)) FROM t.csv") == ["08:30:00"]


def test_a_cast_is_refused_only_where_am_or_pm_changes_the_hour(ask):
    sql = "SELECT max(v::INTERVAL) FROM t.csv"
    assert ask("8:12:00 AM|12:05:00 PM", sql) == ["12:05:00"]
    with pytest.raises(ToolException, match="CAST ignores AM and PM"):
        ask("8:12:00 AM|12:05:00 AM", sql)


def test_a_pivot_by_dates_works_beside_times(ask):
    days = "SELECT TIMESTAMP '2025-01-31' AS d FROM t.csv"
    assert ask("2:15 PM|9:05 AM", f"PIVOT ({days}) ON d IN (TIMESTAMP '2025-01-31') USING count(*)") == [2]


def test_the_advised_conversion_keeps_pm(ask):
    time = "strptime(v, '%I:%M:%S %p')::TIME"
    sql = f"SELECT {time} FROM t.csv WHERE {time} > TIME '00:05' GROUP BY {time} ORDER BY {time}"
    assert ask("2:15:00 PM|12:10:00 AM", sql) == ["00:10:00", "14:15:00"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT v AS w FROM t.csv ORDER BY 1",
        "WITH a AS (SELECT upper(v) AS w FROM t.csv) FROM a ORDER BY w",
        "FROM t.csv WHERE v BETWEEN 'R1' AND 'R5'",
        "SELECT a.k FROM t.csv a JOIN t.csv b ON a.v < b.v",
        "SELECT arg_max(k, v) FROM t.csv",
        "SELECT rank() OVER (ORDER BY v) FROM t.csv",
        "SELECT sum(TRY_CAST(v AS INT)) FROM t.csv",
        "SUMMARIZE 't.csv'",
    ],
)
def test_every_way_to_rank_is_refused(ask, sql):
    with pytest.raises(ToolException, match=REFUSAL):
        ask("R900|R1200", sql)


@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("SELECT max(replace(v, 'R', '')::INT) FROM t.csv", None, [1200]),
        ("SELECT arg_max(v, length(v)) FROM t.csv", None, ["R1200"]),
        (
            "SELECT v FROM t.csv WHERE v = $v AND k <> '$v' ORDER BY k LIMIT $n",
            {"v": "R900", "n": 1},
            ["R900"],
        ),
        ("SELECT count(*) FROM t.csv WHERE v IN ? AND empty IS NULL GROUP BY v", [["it's", "R900"]], [1]),
        ("SELECT DISTINCT coalesce(empty, 'none') FROM t.csv", None, ["none"]),
    ],
)
def test_other_uses_are_answered(ask, sql, params, expected):
    assert ask("R900|R1200", sql, params=params) == expected


@pytest.mark.parametrize(
    "cells",
    [
        *("Store 9|Store 10", "Store 9|Store 215|Depot 12", "P9|P10|P11", "Lot 9|Lot 10", "INV-999|INV-1000"),
        *(
            "12 Main St|9 Oak Avenue|221B Baker Street",
            "12 rue Victor Hugo|9 avenue Foch",
            "Ringweg 12|Am Markt 104",
        ),
        *("5th Avenue|42nd Street|Broadway|34th Street", "AB-1001|XYZ-22|C-303-B", "0-17|18-24|25-64|65+"),
        *("iPhone 15|Pixel 10|Galaxy S24", "Order #9|Order #120", "Marta|Jan|Olga|Piotr"),
        *("555-1234|(212) 555-9876|+1 415 555 0000", "020 7946 0958|07700 900123", "02134|10001-1234|94105"),
        *("SW1A 1AA|M1 1AE|B33 8TH", "K1A 0B1|M5V 3L9", "3f2a9c1|a81b77e", "BA249|LH1234|AF12"),
    ],
)
def test_plain_labels_rank_by_their_letters(ask, cells):
    assert ask(cells, "SELECT min(v) FROM t.csv") == [min(cells.split("|"))]
    assert ask(cells, "SELECT v FROM t.csv ORDER BY v DESC LIMIT 1") == [max(cells.split("|"))]


@pytest.mark.parametrize(
    "cells", ["1st Grade|2nd Grade|10th Grade", "5-9|10-14|65+", "50000-99999|100000-149999", "Q4 25|Q1 26"]
)
def test_steps_that_letters_would_misorder_are_refused(ask, cells):
    with pytest.raises(ToolException, match=REFUSAL):
        ask(cells, "SELECT max(v) FROM t.csv")


def test_labels_may_break_ties(ask):
    assert ask("USB 2 hub|Cable 3m|Mouse", "SELECT v FROM t.csv ORDER BY k, v LIMIT 1") == ["Cable 3m"]


@pytest.mark.parametrize(
    "cells", ["enero 2026|abril 2026", "sty-26|lut-26", "Jan|Feb", "Birr 900|Birr 1,200"]
)
@pytest.mark.parametrize("order", ["v", "k, v"])
def test_months_and_amounts_are_not_labels(ask, cells, order):
    with pytest.raises(ToolException, match=REFUSAL):
        ask(cells, f"FROM t.csv ORDER BY {order}")


@pytest.mark.parametrize(
    "cells", [["900", "1200"], ["13/01/2024", "02/02/2024"], ["01/13/2024", "02/02/2024"]]
)
def test_parquet_text_is_checked_too(ask, tmp_path, cells):
    with duckdb.connect() as database:
        database.execute(f"COPY (SELECT unnest({cells}) AS v) TO ?", [str(tmp_path / "t.parquet")])
    for sql in ("SELECT max(v) FROM t.parquet", "FROM t.parquet WHERE v >= '2024-02-01'"):
        with pytest.raises(ToolException, match=REFUSAL):
            ask("", sql)


@pytest.mark.parametrize(
    ("cells", "sql", "expected"),
    [
        ("USB 2 hub|Cable 3m", "SELECT max(v) FROM t.csv", ["USB 2 hub"]),
        ("Pixel 8|Galaxy S24", "SELECT v FROM t.csv ORDER BY v LIMIT 1", ["Galaxy S24"]),
        ("Store 9|Store 10", "SUMMARIZE SELECT k, v FROM t.csv", ["k", "v"]),
        ("R900|R1200", "SELECT sum(TRY_CAST(replace(v, 'R', '') AS INT)) FROM t.csv", [2100]),
        ("R1200|R900", "SELECT v FROM t.csv ORDER BY length(v), v", ["R900", "R1200"]),
        ("Q1 2026|Q4 2025", "SELECT v FROM t.csv ORDER BY right(v, 4), v", ["Q4 2025", "Q1 2026"]),
        ("Q1 2026|Q4 2025", "SELECT v FROM t.csv ORDER BY v[4:], v", ["Q4 2025", "Q1 2026"]),
    ],
)
def test_a_query_whose_order_is_right_is_answered(ask, cells, sql, expected):
    assert ask(cells, sql) == expected


def test_a_conversion_that_loses_a_value_is_refused(ask):
    with pytest.raises(ToolException, match=REFUSAL):
        ask("R900|R1200|R1 300 net", "SELECT sum(TRY_CAST(replace(v, 'R', '') AS INT)) FROM t.csv")
