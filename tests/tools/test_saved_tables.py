"""Tables as people save them are read rightly, or refused with the option that fixes them."""

import re

import pytest
from langchain_core.tools import ToolException

from planloom.tools import table_tool

CLEAN = "name,day,amount\nZoë,2024-02-01,1200.5\nAl,2024-03-04,-3\n"
ROWS = [
    {"name": "Zoë", "day": "2024-02-01", "amount": 1200.5},
    {"name": "Al", "day": "2024-03-04", "amount": -3},
]
SLASHED = CLEAN.replace("2024-02-01", "01/02/2024").replace("2024-03-04", "04/03/2024")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", select="*", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return table_tool(tmp_path).invoke({"sql": f"SELECT {select} FROM '{name}'", **options})

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace(",", " , "),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "name;day;amount\nZoë;01.02.2024;1.200,50 €\nAl;04.03.2024;-3\n",
        'name,day,amount\nZoë,1 Feb 2024,"$1,200.50"\nAl,4 Mar 2024,($3.00)\n',
        "Sales report\n\n" + CLEAN,
        "Sales report,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN + "Total,,1197.5\n",
        CLEAN.replace("Al,", "name,day,amount\nAl,"),
    ],
)
def test_read_with_no_option(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (SLASHED, {"date_format": "%d/%m/%Y"}),
        (SLASHED.replace("2024", "24"), {"date_format": "%d/%m/%y"}),
        ("Sales, by name\n" + CLEAN, {"skip_rows": 1}),
        ("Exported,today,\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN + "Source: made up,,\n", {"skip_footer": 1}),
        (CLEAN + ",,1197.5\n", {"total_rows": "drop"}),
        (CLEAN.replace("Al,", "Zoë subtotal,,1200.5\nAl,"), {"total_rows": "drop"}),
        (CLEAN.partition("\n")[2], {"column_names": ["name", "day", "amount"]}),
    ],
)
def test_refused_until_the_named_option_is_given(read, content, options):
    with pytest.raises(ToolException, match=next(iter(options))):
        read(content)
    assert read(content, **options) == ROWS


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["01234", "20095"], {}, ["01234", "20095"]),
        (["+4915112345678"], {}, ["+4915112345678"]),
        (["1" * 25], {}, ["1" * 25]),
        (["NA", "EU"], {}, ["NA", "EU"]),
        (["12 kg", "9 kg"], {"text_columns": ["v"]}, ["12 kg", "9 kg"]),
        (["１２．５", "3"], {}, [12.5, 3]),
        (["N/A", "", "2"], {}, [None, None, 2]),
        (["1.234", "5,5"], {}, [1234, 5.5]),
        (["1e-07", "12,34,567.5"], {}, [1e-07, 1234567.5]),
        (["01/02/2024", "01/13/2024"], {}, ["2024-01-02", "2024-01-13"]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["9", "10", "tbd"], {"null_values": ["tbd"]}, [9, 10, None]),
        (["15%"], {"text_columns": ["v"]}, ["15%"]),
        (["$1", "€1"], {"text_columns": ["v"]}, ["$1", "€1"]),
        (["1.5", "1,5"], {"text_columns": ["v"]}, ["1.5", "1,5"]),
        (["2024-01-01", "2024-02-30"], {"null_values": ["2024-02-30"]}, ["2024-01-01", None]),
    ],
)
def test_cells(read, cells, options, expected):
    content = "k;v\n" + "".join(f"x;{cell}\n" for cell in cells)
    if options:
        for select in ("v", "max(v)", "sum(v)"):
            with pytest.raises(ToolException, match=rf"line \d, column 'v'.*{next(iter(options))}"):
                read(content, select=select)
    assert [row["v"] for row in read(content, **options)] == expected


def test_an_unclear_column_stops_only_the_queries_that_use_it(read):
    assert read(SLASHED, select="sum(amount) AS total") == [{"total": 1197.5}]


def test_a_company_named_total_is_not_dropped(read):
    content = "name,amount\nShell,1\nBP,2\nTotal,7\n"
    with pytest.raises(ToolException, match="total_rows"):
        read(content)
    assert len(read(content, total_rows="keep")) == 3


def test_short_rows_are_padded_only_on_request(read):
    with pytest.raises(ToolException, match=r"line 2 has 2 cells.*pad_rows"):
        read("a,b,c\nx,y\nx,y,z\n")
    assert read("a,b,c\nx,y\nx,y,z\n", pad_rows=True)[0] == {"a": "x", "b": "y", "c": None}


def test_an_odd_cell_far_down_is_found(read):
    with pytest.raises(ToolException, match="line 30002"):
        read("n\n" + "1\n" * 30_000 + "many\n", select="max(n)")


@pytest.mark.parametrize(
    "content",
    [
        '[{"a": 1, "b": {"x": 1}}, {"a": 2.5, "b": {"y": "01"}}]',
        '\ufeff{"count": 2, "data": [{"a": 1, "b": {"x": 1}}, {"a": "2.5", "b": {"y": "01"}}]}',
        '{"a": 1, "b": {"x": 1}}\r\n\r\n{"b": {"y": "01"}, "a": 2.5}',
    ],
)
def test_json(read, content):
    assert read(content, "t.json") == [
        {"a": 1, "b": {"x": 1, "y": None}},
        {"a": 2.5, "b": {"x": None, "y": "01"}},
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "no rows"),
        ("t.csv", "a,b\nx,1\nx,1,200\n", "line 3 has 3 cells"),
        ("t.csv", 'a,b\n"x,1\ny,2\n', "line 2 has broken quotes"),
        ("t.csv", "a,A\n1,2\n", "2 columns are named 'a'"),
        ("t.csv", "地区\n华北\n".encode("gbk"), "encoding=\"gbk\" gives '地区'"),
        ("t.csv", b"PK\x03\x04", "workbook"),
        ("t.xlsx", "a", "not a table file"),
        ("t.parquet", "a", "Parquet"),
        ("t.json", '[{"a": 1},\n{"a": ', "line 2"),
        ("t.json", '[{"a": 1, "a": 2}]', "twice"),
        ("t.json", "[1]", "not an object"),
    ],
)
def test_broken_files(read, name, content, cause):
    with pytest.raises(ToolException, match=re.escape(cause)):
        read(content, name)


def test_quoted_numbers_in_json_compare_as_numbers(read):
    assert read('[{"n": "9"}, {"n": "10"}]', "t.json", "max(n) AS n") == [{"n": 10}]
