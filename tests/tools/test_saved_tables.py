"""Tables as people save them are read rightly, or refused with the option that fixes them."""

import io
import re
from datetime import date, timedelta

import duckdb
import openpyxl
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
        CLEAN.encode("cp1252"),
        CLEAN.replace("ë", "e\u0308"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        "Sales, by name\n" + CLEAN,
        "Exported,today,\n" + CLEAN,
        "Sales report,,\nGenerated:,2026-04-01,\n,,\n" + CLEAN,
        "Made-up Ltd\nSales\nFirst quarter\nIn euros\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("Al,", "NAME,Day,Amount\nAl,"),
        CLEAN.replace("Al,", "\ufeffname,day,amount\nAl,"),
        CLEAN.replace("Al,", "name,day,amount\nAl,"),
    ],
)
def test_read_with_no_option(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("mac_roman"), {"encoding": "mac_roman"}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (SLASHED, {"date_format": "%d/%m/%Y"}),
        (SLASHED.replace("2024", "24"), {"date_format": "%d/%m/%y"}),
        ("Exported,2024-05-01,3\n" + CLEAN, {"skip_rows": 1}),
        (",Sale,Sale\n" + CLEAN.replace("\n", ",\n"), {"skip_rows": 1}),
        (CLEAN.replace("amount\n", "amount\n,date,EUR\n"), {"column_names": [*ROWS[0]], "skip_rows": 2}),
        (CLEAN + "Gesamtergebnis,,1197.5\n", {"total_rows": "drop"}),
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
        (["New\xa0York", "New York"], {}, ["New York", "New York"]),
        (["1.2.10", "1.10.2"], {}, ["1.2.10", "1.10.2"]),
        (["3B", "12B"], {}, ["3B", "12B"]),
        (["NA", "EU"], {}, ["NA", "EU"]),
        (["１２．５", "3"], {}, [12.5, 3]),
        (["N/A", "", "2"], {}, [None, None, 2]),
        (["1.234", "5,5"], {}, [1234, 5.5]),
        (["1e-07", "12,34,567.5"], {}, [1e-07, 1234567.5]),
        (["01/02/2024", "01/13/2024"], {}, ["2024-01-02", "2024-01-13"]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["9", "10", "tbd"], {"null_values": ["tbd"]}, [9, 10, None]),
        (["15%", "9"], {"text_columns": ["v"]}, ["15%", "9"]),
        (["9%", "12,5 %", "-1%", "0"], {}, [0.09, 0.125, -0.01, 0]),
        (["008.45", "038.9", "250.00"], {}, ["008.45", "038.9", "250.00"]),
        (["12E3", "45E1"], {}, ["12E3", "45E1"]),
        (["192.168.100.101", "10.120.200.255"], {}, ["192.168.100.101", "10.120.200.255"]),
        (["1.200.100.100", "2.000.000.000"], {}, [1200100100, 2000000000]),
        (["1.2E3", "45E1"], {}, [1200, 450]),
        (["999", "1002", "1002A", "C1003"], {}, ["999", "1002", "1002A", "C1003"]),
        (["CAD-101", "CAD-102"], {}, ["CAD-101", "CAD-102"]),
        (["Room 9", "Room 10"], {}, ["Room 9", "Room 10"]),
        (["Top 5", "Top 10"], {}, ["Top 5", "Top 10"]),
        (["R9", "R10"], {}, ["R9", "R10"]),
        (["1st", "2nd", "10th"], {}, ["1st", "2nd", "10th"]),
        (["Budget 2025", "Marketing 2026"], {}, ["Budget 2025", "Marketing 2026"]),
        (["$12.50", "$ -"], {}, [12.5, 0]),
        (["900", "1200", "5k"], {"text_columns": ["v"]}, ["900", "1200", "5k"]),
        (["900", "1200", "12O0"], {"null_values": ["12O0"]}, [900, 1200, None]),
        (["9/24/26", "10/2/26"], {}, ["2026-09-24", "2026-10-02"]),
        (["24/09/26", "02/10/26"], {}, ["2026-09-24", "2026-10-02"]),
        (["26/09/24", "26/10/02"], {"date_format": "%y/%m/%d"}, ["2026-09-24", "2026-10-02"]),
        (["9/24/68"], {"text_columns": ["v"]}, ["9/24/68"]),
        (["1/15/35", "3/20/75"], {"text_columns": ["v"]}, ["1/15/35", "3/20/75"]),
        (["10.2025", "11.2026"], {"date_format": "%m.%Y"}, ["2025-10-01", "2026-11-01"]),
        (["१२", "९"], {}, [12, 9]),
        (["Dec-25", "Jan-26"], {}, ["2025-12-01", "2026-01-01"]),
        (["Jan-05", "Jan-06"], {"date_format": "%b-%y"}, ["2005-01-01", "2006-01-01"]),
        (["5-Jan", "6-Feb"], {"text_columns": ["v"]}, ["5-Jan", "6-Feb"]),
        (["12/2025", "1/2026"], {"date_format": "%m/%Y"}, ["2025-12-01", "2026-01-01"]),
        (["March 2026", "Apr 2026"], {}, ["2026-03-01", "2026-04-01"]),
        (["Thursday, September 24th, 2026", "Sept. 3, 2026"], {}, ["2026-09-24", "2026-09-03"]),
        (["1st of May 2026", "24-Sep-26", "2026년 9월 3일"], {}, ["2026-05-01", "2026-09-24", "2026-09-03"]),
        (["9/24/26 1:05 PM", "9/25/26"], {}, ["2026-09-24T13:05:00", "2026-09-25T00:00:00"]),
        (["3. März 2026", "1. Mai 2026"], {"text_columns": ["v"]}, ["3. März 2026", "1. Mai 2026"]),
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
        ("t.json", '[{"a": 1, "A": 2}]', "2 columns are named 'a'"),
        ("t.csv", "男\n女\n".encode("gbk"), "encoding=\"gbk\" gives '男'"),
        ("t.csv", b"PK\x03\x04", "workbook"),
        ("t.csv", "a,b\nx,1\nSource: made up,\n", "skip_footer=1"),
        ("t.csv", "a,b\n,kg\nx,1\n", "units under it"),
        ("t.pdf", "a", "not a table file"),
        ("t.xlsx", "a", "not a workbook"),
        ("t.csv", "Al,2024\nBo,2025\n", "may not be the header"),
        ("t.json", '{"columns": ["a"], "data": [[1, 2]]}', "one cell for each"),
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


@pytest.mark.parametrize(
    "amounts",
    [
        ("900", "1,200"),
        ("900 kr", "1 200 kr"),
        ("kr. 900,-", "kr. 1.200,-"),
        ("900,00 zł", "1\xa0200,00 zł"),
        ("900 руб.", "1 200 руб."),
        ("Rs. 900", "Rs. 1,200"),
        ("RM900", "RM1,200"),
        ("R 900", "R 1 200"),
        ("CHF 900.–", "CHF 1’200.–"),
        ("900円", "1,200円"),
        ("₺900", "₺1.200,00"),
        ("NT$900", "NT$1,200"),
        ("900 sek", "1200 sek"),
        ("900 Euro", "1200 Euro"),
    ],
)
def test_amounts_in_any_currency(read, amounts):
    assert read("k,v\n" + "".join(f'x,"{amount}"\n' for amount in amounts), select="v") == [
        {"v": 900},
        {"v": 1200},
    ]


def test_money_with_three_digits_after_a_point_is_not_guessed(read):
    content = "k,v\nx,Rp 900\ny,Rp 1.200\n"
    with pytest.raises(ToolException, match=r"could be 1\.200 or 1200.*decimal"):
        read(content)
    assert read(content, select="max(v) AS v", decimal=",") == [{"v": 1200}]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("North;10 South;30 East;5 Razem;45", 45),
        ("North;10 South;30 합계;40", 40),
        ("North;900 South;1.200 East;0,5 Totalt;2.100,5", 2100.5),
        ("North;33,3 South;33,3 East;33,3 Alle;100,0", 99.9),
        ("World;45 North;10 South;30 East;5", 45),
        ("Ann;10 Bo;30 Nord;40 Cy;5 Di;7 Süd;12 Alle;52", 52),
        ("Ann;10 Bo;30 Nord;40 Cy;5 Di;7 Süd;12", 52),
        ("Nord;40 Ann;10 Bo;30 Süd;12 Cy;5 Di;7 Total;52", 52),
        ("Razem;52 Nord;40 Ann;10 Bo;30 Süd;12 Cy;12", 52),
        ("Ann;10 Bo;30 Nord;40 Cy;12 Süd;12 Razem;52", 52),
        ("Ann;10111 Bo;20222 Cy;30333 Di;40444 Ed;50555 Razem;151667", 151665),
        ("Ann;101 Bo;302 Zwischensumme;403 Cy;5", 408),
    ],
)
def test_totals_are_known_by_their_arithmetic(read, rows, total):
    content = "name;v\n" + rows.replace(" ", "\n")
    with pytest.raises(ToolException, match="total_rows"):
        read(content)
    assert read(content, select="sum(v) AS v", total_rows="drop") == [{"v": total}]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("Ann,100|Bo,200|Cy,255|Total sales,560", 555),
        ("Total sales,560|Ann,100|Bo,200|Cy,255", 555),
        ("Ann,100|Bo,200|Cy,255|Total sales,560|Average,185", 555),
        ("Total Gym,100|Bo,200|Cy,255|Total sales,560", 555),
        ("1,Ann,100|2,Bo,200|7,Cy,255|8,Total,560", 555),
        ("Ann,120|Bo,340|Total A,460|Cy,100|Di,50|Total B,151", 610),
        ("Ann,33.3|Bo,33.3|Cy,33.3|All,100", 99.9),
        ("All,100%|Ann,33%|Bo,33%|Cy,33%", 0.99),
        ("Jan,100|Feb,200|Mar,350|Q1,650|Apr,120|May,200|Jun,350|Q2,670", 1320),
        ("Ann,10|Bo,20|Total sales,30", 30),
        ("Ann,10|Bo,20|,30", 30),
        ("Ann,11|Bo,20|Cy,5|,37", 36),
        ("2024,All,36|2025,All,38|2024,Men,10|2025,Men,11|2024,Women,26|2025,Women,27", 74),
        ("2025,300|Nov,110|Dec,190|2026,75|Jan,50|Feb,25|Grand Total,375", 375),
    ],
)
def test_a_total_that_is_a_little_off_or_oddly_named_is_found(read, rows, total):
    content = "id," * (rows.split("|")[0].count(",") - 1) + "name,v\n" + rows.replace("|", "\n")
    with pytest.raises(ToolException, match="total_rows"):
        read(content)
    assert read(content, select="sum(v) AS v", total_rows="drop") == [{"v": total}]


@pytest.mark.parametrize(
    "rows",
    [
        "All,5",
        "Top,12|Good,29|Average,18|Poor,4",
        "Apples,10|Pears,20|Plums,30",
        "Ann,12|Bo,30|Cy,7|Di,50",
        "Shell,100|BP,250|Eni,90|Total Energies,300",
    ],
)
def test_a_row_that_only_resembles_a_total_is_data(read, rows):
    assert len(read("name,v\n" + rows.replace("|", "\n"))) == len(rows.split("|"))


@pytest.mark.parametrize("label", ["Razem", "Suma", "Summa", "Toplam", "Всего", "합계", "कुल", "Totalt"])
def test_a_total_in_another_language_is_not_taken_for_the_third_of_three_steps(read, label):
    with pytest.raises(ToolException, match="total_rows"):
        read(f"name,v\nNorth,100\nSouth,200\n{label},300\n")


def test_a_total_above_an_average_is_found(read):
    content = "name,v\nAnn,10\nBo,30\nCy,5\nRazem,45\nŚrednia,15\n"
    with pytest.raises(ToolException, match=r"line 5.*total_rows.*skip_footer"):
        read(content)
    assert read(content, select="sum(v) AS v", total_rows="drop", skip_footer=1) == [{"v": 45}]


@pytest.mark.parametrize(
    "content",
    [
        '[{"k": "North", "v": 10}, {"k": "South", "v": 30}, {"k": "LABEL", "v": 40}]',
        '{"v": {"North": 10, "South": 30, "LABEL": 40}}',
    ],
)
def test_totals_in_json(read, content):
    assert read(content.replace("LABEL", "Total"), "t.json", "sum(v) AS v") == [{"v": 40}]
    with pytest.raises(ToolException, match=r"record 3.*total_rows"):
        read(content.replace("LABEL", "Razem"), "t.json")
    assert read(content.replace("LABEL", "Razem"), "t.json", "sum(v) AS v", total_rows="drop") == [{"v": 40}]


def test_one_small_sum_among_many_numbers_is_chance(read):
    assert len(read("name,a,b,c\nAnn,1,4,2\nBo,1,2,5\nCy,2,1,1\nDi,4,3,2\n")) == 4


@pytest.mark.parametrize(
    "rows", ["Ann,1 Bo,2 Cy,3", "INV-1,10 INV-2,20 INV-3,30", "Ann,10 Bo,20 Cy,30 Di,40", "Ann,0 Bo,17 Cy,17"]
)
def test_a_sum_by_chance_is_data(read, rows):
    assert len(read("name,v\n" + rows.replace(" ", "\n"))) == len(rows.split())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Sales\nname,v\nAl,1\n", [{"name": "Al", "v": 1}]),
        ("Report,Sales\nDate,2026-04-01\n\nname,v\nAl,1\n", [{"name": "Al", "v": 1}]),
        ("name,2025\nAl,1\n", [{"name": "Al", "2025": 1}]),
        ("name,Jan-26\nAl,1\n", [{"name": "Al", "Jan-26": 1}]),
        ("a,A,a_1\n1,2,3\n", [{"a": 1, "A_2": 2, "a_1": 3}]),
        ("a,b,c\nAnn,1,x\nBo,,\n", [{"a": "Ann", "b": 1, "c": "x"}, {"a": "Bo", "b": None, "c": None}]),
    ],
)
def test_headings(read, content, expected):
    assert read(content) == expected


def test_keys_are_spelled_as_the_query_spells_them(read):
    assert read("Region,AMOUNT\nNorth,10\n", select="region, t.Amount") == [{"region": "North", "Amount": 10}]


def test_a_label_has_one_unicode_form(read, tmp_path):
    assert read("k,v\nZoë,1\nZoe\u0308,5\n", select="count(DISTINCT k) AS n") == [{"n": 1}]
    sql = "SELECT sum(v) AS v FROM 't.csv' WHERE k = 'Zoe\u0308' AND k = ?"
    assert table_tool(tmp_path).invoke({"sql": sql, "params": ["Zoe\u0308"]}) == [{"v": 6}]


@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        *(
            ("cp1252", [cell])
            for cell in ("Zürich", "Café", "España", "François", "Straße", "O’Brien", "Århus")
        ),
        ("cp1252", ["Köln", "Zürich"]),
        ("gbk", ["北部地区", "南部地区"]),
        ("gbk", ["北京", "重庆", "郑州", "西安"]),
        ("cp932", ["東京の店", "大阪の店"]),
    ],
)
def test_legacy_encodings(read, tmp_path, encoding, places):
    content = "\n".join(["k", *places]).encode(encoding)
    assert read(content) == [{"k": place} for place in places]
    sql = "FROM t.csv WHERE k = ?"
    assert table_tool(tmp_path).invoke({"sql": sql, "params": ["Besançon"]}) == []


@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        *(("cp850", [cell]) for cell in ("Köln", "Café", "Málaga", "Genève", "Hélène", "España")),
        ("cp1257", ["Klaipėda", "Liepāja"]),
        ("cp1254", ["Şişli"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1254", ["İstanbul", "Muğla"]),
        ("cp949", ["서울", "부산"]),
        ("big5", ["台北市", "高雄市"]),
        ("euc_jp", ["田中"]),
        ("euc_jp", ["ガーンジー", "ミクロネシア連邦"]),
        ("cp852", ["Severní Makedonie", "Keňa"]),
        ("iso8859_2", ["Švédsko", "Albánie"]),
        ("cp874", ["ลิกเตนสไตน์", "ซิมบับเว"]),
    ],
)
def test_other_encodings_are_not_mistaken_for_those(read, encoding, places):
    content = "\n".join(["k", *places]).encode(encoding)
    with pytest.raises(ToolException, match="encoding="):
        read(content)
    assert [row["k"] for row in read(content, encoding=encoding)] == places


@pytest.mark.parametrize(
    "content",
    [
        '{"k": {"0": "x", "1": "y"}, "v": {"0": 9, "1": 10}}',
        '{"0": {"k": "x", "v": 9}, "1": {"k": "y", "v": 10}}',
        '{"columns": ["k", "v"], "index": [0, 1], "data": [["x", 9], ["y", 10]]}',
        '{"k": ["x", "y"], "v": [9, 10]}',
    ],
)
def test_data_frames(read, content):
    assert read(content, "t.json") == [{"k": "x", "v": 9}, {"k": "y", "v": 10}]


def test_a_data_frame_keeps_its_row_labels(read):
    assert read('{"v": {"x": 9, "y": 10}}', "t.json") == [{"index": "x", "v": 9}, {"index": "y", "v": 10}]


def test_json_whose_keys_may_name_rows_or_columns_is_refused(read):
    content = '{"u1": {"name": "a", "city": "b"}, "u2": {"name": "c", "city": "d"}}'
    with pytest.raises(ToolException, match=r"'u1', may name rows or columns\. Pass sheet = 'rows'"):
        read(content, "t.json", "count(*)")
    assert read(content, "t.json", "name", sheet="rows") == [{"name": "a"}, {"name": "c"}]
    assert read(content, "t.json", "u2", sheet="columns") == [{"u2": "c"}, {"u2": "d"}]


@pytest.mark.parametrize("second", ['{"name": "b", "age": null}', '{"name": "b"}', "{}"])
def test_records_under_their_ids_may_lack_a_value(read, second):
    content = f'{{"u1": {{"name": "a", "age": 3}}, "u2": {second}, "u3": {{"name": "c", "age": 5}}}}'
    assert read(content, "t.json", "count(*) AS n, sum(age) AS age") == [{"n": 3, "age": 8}]


@pytest.mark.parametrize("names", ["", '"name": {"a": "x", "b": "y", "c": "z"}, '])
def test_a_word_for_a_missing_number_does_not_turn_a_frame_on_its_side(read, names):
    content = f'{{{names}"score": {{"a": 1, "b": "N/A", "c": 3}}}}'
    assert read(content, "t.json", "count(*) AS n, sum(score) AS score") == [{"n": 3, "score": 4}]


def test_one_record_under_its_id_is_one_row(read):
    assert read('{"u1": {"name": "a", "age": 3}}', "t.json") == [{"index": "u1", "name": "a", "age": 3}]


def test_keys_that_may_name_rows_or_columns_need_not_be_complete(read):
    content = '{"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 4, "z": 5}}'
    with pytest.raises(ToolException, match="may name rows or columns"):
        read(content, "t.json", "count(*)")
    assert read(content, "t.json", "z", sheet="rows") == [{"z": None}, {"z": 5}]
    assert read(content, "t.json", "a", sheet="columns") == [{"a": 1}, {"a": 2}, {"a": None}]


def test_one_line_of_json_lines_is_one_row(read):
    assert read('{"a": [1, 2], "b": [3, 4]}\n', "t.jsonl") == [{"a": [1, 2], "b": [3, 4]}]
    order = '{"id": 7, "items": [{"id": 1}, {"id": 2}]}\n'
    assert read(order, "t.jsonl", "id") == [{"id": 7}]
    assert read(order, "t.jsonl", "id", sheet="items") == [{"id": 1}, {"id": 2}]


def workbook(merge=None, **sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in (merge or "").split():
            sheet.merge_cells(cells)
    book.save(saved)
    return saved.getvalue()


def test_an_id_with_points_is_no_proof_of_decimal_commas(read):
    content = "id,kg\n12.345.678,1.250\n23.456.781,2.125\n"
    with pytest.raises(ToolException, match=r"could be 1\.250 or 1250"):
        read(content, select="kg")
    assert read(content, select="sum(kg) AS kg", decimal=".") == [{"kg": 3.375}]


def test_a_workbooks_own_numbers_say_nothing_of_the_marks_in_its_text(read):
    content = workbook(S=[["k", "rate", "v"], ["a", 1.5, "1.234"], ["b", 2.25, "800"]])
    with pytest.raises(ToolException, match=r"could be 1\.234 or 1234"):
        read(content, "t.xlsx", "sum(v)")
    assert read(content, "t.xlsx", "sum(rate) AS r, sum(v) AS v", decimal=",") == [{"r": 3.75, "v": 2034}]


def test_a_total_of_a_workbooks_own_numbers_is_found_under_decimal_commas(read):
    rows = [["a", 11.5, "1.234"], ["b", 22.25, "800"], ["c", 7.75, "15"], [None, 41.5, None]]
    content = workbook(S=[["k", "rate", "v"], *rows])
    with pytest.raises(ToolException, match="totals among the data"):
        read(content, "t.xlsx", "sum(rate)", decimal=",")
    assert read(content, "t.xlsx", "sum(rate) AS r", decimal=",", total_rows="drop") == [{"r": 41.5}]


def test_a_workbook_is_read_like_a_text_file(read):
    rows = [["name", "day", "amount"], ["Zoë", date(2024, 2, 1), 1200.5], ["Al", date(2024, 3, 4), -3]]
    rows = [["Sales"], [], *rows, ["Total", None, 1197.5]]
    assert read(workbook(Notes=[["Made up"]], Sales=[[None, *row] for row in rows]), "t.xlsx") == ROWS


def test_workbook_cells_keep_their_meaning(read):
    content = workbook("A2:A3", Sales=[["k", "v", "code"], ["North", 1.234, "007"], [None, 2, "12"]])
    assert read(content, "t.xlsx") == [
        {"k": "North", "v": 1.234, "code": "007"},
        {"k": "North", "v": 2, "code": "12"},
    ]


def test_one_of_several_sheets_must_be_named(read):
    content = workbook(Old=[["v"], [1]], New=[["v"], [2]])
    for options in ({}, {"sheet": "Newer"}):
        with pytest.raises(ToolException, match=r"Pass sheet, one of .*'Old', 'New'"):
            read(content, "t.xlsx", **options)
    assert read(content, "t.xlsx", sheet="new") == [{"v": 2}]


@pytest.mark.parametrize(
    ("cell", "cause"), [("#DIV/0!", "line 4.*#DIV/0!"), ("=B2*2", "B4 has no saved result")]
)
def test_a_cell_with_no_value_is_not_left_out_of_a_sum(read, cell, cause):
    with pytest.raises(ToolException, match=cause):
        read(workbook(Sales=[["k", "v"], ["x", 1], ["y", 5], ["z", cell]]), "t.xlsx", "sum(v)")


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.parquet"])
def test_a_total_is_left_out_of_a_sum_but_found_by_its_label(tmp_path, name):
    with duckdb.connect() as database:
        rows = "FROM (VALUES ('North', 15), ('South', 27), ('Total', 42)) t(k, v)"
        database.execute(f"COPY ({rows}) TO '{tmp_path / name}'")

    def ask(sql, **more):
        return table_tool(tmp_path).invoke({"sql": sql.replace("FILE", f"'{name}'"), **more})

    assert ask("SELECT 'Total' AS k, sum(v) AS v FROM FILE") == [{"k": "Total", "v": 42}]
    assert ask("SELECT sum(v) AS v FROM FILE GROUP BY k = 'Total'") == [{"v": 42}, {"v": 42}]
    assert ask("SELECT v FROM FILE WHERE k = 'Total'") == [{"v": 42}]
    assert ask("SELECT v FROM FILE WHERE k IN (?, 'x')", params=["Total"]) == [{"v": 42}]
    assert ask("SELECT sum(v) AS v FROM FILE WHERE k <> 'Total'") == [{"v": 42}]
    assert ask("SELECT sum(v) AS v FROM FILE", total_rows="keep") == [{"v": 84}]


def test_section_numbers_stay_apart(read):
    assert [row["v"] for row in read("k,v\nx,1.1\nx,1.10\n")] == ["1.1", "1.10"]
    assert read("k,v\nx,1.1\nx,1.10\n", select="sum(v) AS v", decimal=".") == [{"v": 2.2}]
    assert read("k,v\nx,1.1\nx,1.10\nx,1.05\n", select="sum(v) AS v") == [{"v": 3.25}]


def test_padding_in_json_is_dropped_only_where_it_splits_a_label(read):
    content = '[{"k": "North ", "note": " a"}, {"k": "North", "note": "b\\n"}]'
    assert read(content, "t.json") == [{"k": "North", "note": " a"}, {"k": "North", "note": "b\n"}]
    assert read(content, "t.json", text_columns=["k"])[0]["k"] == "North "


def test_a_total_that_one_part_of_a_query_names_stays_out_of_another_parts_sum(tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("k,v\nNorth,15\nSouth,27\nTotal,42\n")

    def ask(sql):
        return [value for row in table_tool(tmp_path).invoke({"sql": sql}) for value in row.values()]

    total = "(SELECT v FROM a.csv WHERE k = 'Total')"
    assert ask(f"SELECT (SELECT sum(v) FROM a.csv) AS s, {total} AS t") == [42, 42]
    assert ask("SELECT v, (SELECT sum(v) FROM a.csv) AS s FROM a.csv WHERE k = 'Total'") == [42, 42]
    assert ask(f"SELECT sum(v) FROM a.csv WHERE v <= {total}") == [42]
    assert ask("SELECT sum(v) FROM a.csv WHERE k <> 'Total' UNION ALL SELECT sum(v) FROM b.csv") == [42, 42]
    assert ask("SELECT v FROM (FROM a.csv) WHERE k = 'Total'") == [42]
    assert ask("WITH t AS (FROM a.csv) SELECT (SELECT v FROM t WHERE k = 'Total') AS v") == [42]


def test_a_number_merged_down_the_first_column_labels_each_row(read):
    content = workbook("A2:A3", Sales=[["year", "k", "v"], [2025, "a", 1], [None, "b", 5], [2026, "a", 11]])
    assert [row["year"] for row in read(content, "t.xlsx")] == [2025, 2025, 2026]


def test_a_merged_date_is_on_each_row_and_a_merged_amount_counts_once(read):
    rows = [["item", "day", "fee"], ["a", date(2026, 1, 5), "$5.00"], ["b"], ["c", date(2026, 1, 9), "$7.00"]]
    found = read(workbook("B2:B3 C2:C3", Sales=rows), "t.xlsx", "count(day) AS days, sum(fee) AS fees")
    assert found == [{"days": 3, "fees": 12}]


def test_a_row_merged_with_a_blank_one_counts_once(read):
    content = workbook("A2:A3 B2:B3", Sales=[["k", "v"], ["a", 4], [], ["b", 9]])
    assert read(content, "t.xlsx") == [{"k": "a", "v": 4}, {"k": "b", "v": 9}]


def test_years_beside_a_merged_heading_are_not_data(read):
    content = workbook("A1:A2", Sales=[["k", "sales", "cost"], [None, 2025, 2025], ["a", 1, 2], ["b", 5, 7]])
    with pytest.raises(ToolException, match="column_names with skip_rows=2"):
        read(content, "t.xlsx", "sum(sales)")
    options = {"column_names": ["k", "sales", "cost"], "skip_rows": 2}
    assert read(content, "t.xlsx", "sum(sales) AS v", **options) == [{"v": 6}]
    assert len(read("name,type\nname,text\nage,number\n")) == 2


def test_the_wrapper_of_an_empty_list_is_not_counted_as_a_row(read):
    content = '{"results": [], "page": 1}'
    with pytest.raises(ToolException, match=r"pass sheet, one of \['results'\]"):
        read(content, "t.json", "count(*)")
    assert read(content, "t.json", "page") == [{"page": 1}]
    content = '{"results": [{"v": 1}, {"v": 2}], "errors": []}'
    assert read(content, "t.json", "count(*) AS n") == [{"n": 2}]
    with pytest.raises(ToolException, match="no records"):
        read(content, "t.json", "count(*)", sheet="errors")


def test_a_workbook_keeps_long_ids_and_negative_durations(read):
    rows = [[1234567890123456, timedelta(hours=-1.5)], [1234567890123457, timedelta(hours=26)]]
    assert read(workbook(Hours=[["id", "overtime"], *rows]), "t.xlsx") == [
        {"id": 1234567890123456, "overtime": "-01:30:00"},
        {"id": 1234567890123457, "overtime": "26:00:00"},
    ]


STATEMENT = "day,text,v\n2026-01-13,Shop,10\n2026-01-14,Bar,-3\n2026-01-15,Pay,40\n"


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        (STATEMENT + "\n,Closing balance,1047\n", 1),
        (STATEMENT + "\nKontostand,,1047\n", 1),
        (STATEMENT + "\nSummary,,\nEntries,,3\nLargest,,40\n", 3),
        ("name,v\nAl,10\nBo,37\n\nregion,manager\nNorth,Al\n", 2),
        ("Income,2025,2026,v\nShop,1,2,10\nWeb,5,9,37\nCosts,2025,2026,v\nRent,4,3,8\n", 2),
    ],
)
def test_figures_under_the_table_are_not_taken_for_its_rows(read, content, skipped):
    with pytest.raises(ToolException, match=f"skip_footer={skipped} "):
        read(content, select="count(*)")
    assert read(content, select="sum(v) AS v", skip_footer=skipped) == [{"v": 47}]


@pytest.mark.parametrize(
    "end", ["\nTotal,,47\n", "\n2026-01-16,Card,\n", '2026-01-16,"Two\nlines",0\n,Pending,0\n']
)
def test_a_blank_line_alone_does_not_end_the_table(read, end):
    assert read(STATEMENT + end, select="sum(v) AS v") == [{"v": 47}]


@pytest.mark.parametrize("end", ["All,19.3", "Average,19.3\nMax,31\nMin,10"])
def test_a_mean_and_the_figures_under_it_are_not_data(read, end):
    content = f"name,v\nAl,10\nBo,31\nCy,17\n{end}\n"
    with pytest.raises(ToolException, match="total_rows"):
        read(content)
    assert read(content, select="sum(v) AS v", total_rows="drop") == [{"v": 58}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("name,zip,v\nAl,10001,10\nBo,10002,33\n\nCy,SW1A 1AA,3\nDi,10003,1\n", {}),
        ("v\n10\n33\n\nN/A\n3\n1\n", {}),
        ("name,v\nAl,10\nBo,33\n\nCy,absent\nDi,4\n", {"null_values": ["absent"]}),
        ("room,v\n101,10\n102,33\n\nLobby,4\n", {"text_columns": ["room"]}),
        ("rating,v,year\nTop,12,2025\nGood,9,2024\nAverage,20,2025\nPoor,6,2025\n", {}),
        ("code,name,v\nUSD,Dollar,1\nEUR,Euro,2\nALL,Lek,44\n", {}),
        ("name,team,v\nAnn,Sales,10\nBo,Legal,21\nSuman,Sales,16\n", {}),
        ("rating,by,v\nGood,Ann,10\nPoor,Bo,19\nAverage,Cy,18\n", {}),
        ("site,name,v\nPune,Ann,10\nPune,Bo,21\nPune,Suman,16\n", {}),
        ("month,rating,v\nJan-25,Good,10\nFeb-25,Poor,19\nMar-25,Average,18\n", {}),
        ("brand,size,v\nAll,2,1\nGain,2,37\nAll,2,9\n", {}),
        ("code,v\nUSD,1\nEUR,2\nALL,44\n", {}),
        ("name,v\nAnn,4\nBo,34\nSuman,9\n", {}),
        ("rating,v\nGood,5\nPoor,9\nAverage,33\n", {}),
        ("day,channel,v\n2025-01-01,Web,10\n2025-01-02,Shop,21\n2025-01-03,All,16\n", {}),
        ("id,scope,note,v\n1,Shoes,Spring,10\n2,Bags,Summer,21\n5,All,Easter,16\n", {}),
        (",v\nNorth,10\nSouth,37\nTotal,47\n", {}),
    ],
)
def test_only_what_sets_a_row_apart_keeps_it_out_of_a_sum(read, content, options):
    assert read(content, select="sum(v) AS v", **options) == [{"v": 47}]


def test_keeping_totals_does_not_let_a_closing_balance_in(read):
    with pytest.raises(ToolException, match="skip_footer=1 "):
        read(STATEMENT + "\n,Closing balance,1047\n", select="sum(v)", total_rows="keep")
    assert len(read(STATEMENT + "\nTotal,,47\n", select="v", total_rows="keep")) == 4


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ('{"data": {"items": ROWS}}', "data.items"),
        ('{"data": {"items": ROWS, "next": "a"}, "meta": {"page": 1, "id": "b"}}', "data.items"),
        ('{"data": {"items": ROWS}, "links": [{"to": "a"}]}', "data.items"),
        ('{"users": ROWS, "links": [{"to": "a"}]}', "users"),
    ],
)
def test_the_wrapper_of_a_json_list_is_not_counted_as_its_rows(read, content, path):
    content = content.replace("ROWS", '[{"v": 1}, {"v": 5}]')
    for select in ("count(*)", "sum(v)"):
        with pytest.raises(ToolException, match=f"pass sheet, one of .*'{path}'"):
            read(content, "t.json", select)
    assert read(content, "t.json", sheet=path) == [{"v": 1}, {"v": 5}]


def test_a_query_may_open_nested_json_itself(tmp_path):
    (tmp_path / "t.json").write_text('{"data": {"items": [{"v": 1}, {"v": 5}]}}')
    for rows in ("(SELECT unnest(data.items) FROM t.json)", "range(2), t.json"):
        assert table_tool(tmp_path).invoke({"sql": f"SELECT count(*) AS n FROM {rows}"}) == [{"n": 2}]


@pytest.mark.parametrize("head", ["year,2024,2025\nregion,,", "product,Tea,Milk\nregion,,"])
def test_the_name_of_a_pivots_index_is_not_counted(read, head):
    content = f"{head}\nNorth,10,5\nSouth,31,15\n"
    with pytest.raises(ToolException, match=r"headings.*total_rows"):
        read(content, select="count(*)")
    assert read(content, select="sum(#2) AS v") == [{"v": 41}]
    assert len(read(content, total_rows="drop")) == 2
    assert len(read(content, total_rows="keep")) == 3


def test_the_years_in_a_pivots_second_header_are_not_summed(read):
    content = ",v,v\nyear,2024,2025\nregion,,\nNorth,10,5\nSouth,31,15\n"
    with pytest.raises(ToolException, match="column_names with skip_rows=3"):
        read(content, select="sum(v)")
    assert read(content, select="sum(a) AS a", column_names=["k", "a", "b"], skip_rows=3) == [{"a": 41}]


def test_a_first_row_with_no_figures_is_data(read):
    assert len(read("name,q1,q2\nAl,,\nBo,10,5\nCy,31,15\n")) == 3


def test_dates_that_are_more_recent_with_the_year_first_are_refused(read):
    with pytest.raises(ToolException, match="%y/%m/%d"):
        read("day,v\n24/01/05,1\n25/02/05,2\n")


def test_a_header_above_a_gap_is_not_skipped_as_a_title(read):
    content = "name,city,score\nAl,Rome,absent\n\nBo,Paris,sick\nCy,Oslo,5\nDi,Oslo,7\nEd,Oslo,4\n"
    with pytest.raises(ToolException, match="skip_rows=0 or skip_rows=3"):
        read(content, select="count(*)")
    assert len(read(content, select="name", skip_rows=0)) == 5


def test_a_total_under_a_single_column(read):
    with pytest.raises(ToolException, match="total_rows"):
        read("v\n10\n25\n7\n42\n", select="sum(v)")
    assert read("v\n10\n25\n7\n42\n", select="sum(v) AS v", total_rows="drop") == [{"v": 42}]
    assert read("v\n10\n20\n30\n", select="sum(v) AS v") == [{"v": 60}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "k,v,All\nNorth,10,6\nSouth,90,60\nAll,18,11.5\n"),
        ("t.csv", "k,v\nNorth,10\nSouth,90\nAll,18\n"),
        ("t.csv", "k,v\nNorth,10\nSouth,90\nMean,18\n"),
        ("t.csv", ",k,v\n0,North,10\n1,South,90\n2,All,18\n"),
        ("t.csv", "k,best,v\nNorth,Tea,10\nSouth,Milk,90\nAll,Tea,18\n"),
        ("t.csv", "k,wait,v\nNorth,1 days 02:00:00,10\nSouth,3 days 00:00:00,90\nAll,2 days 01:00:00,18\n"),
        ("t.csv", "code,k,v\nN,North,10\nS,South,90\nALL,All regions,18\n"),
        ("t.csv", "unit,k,p,v\nkg,North,Tea,10\nkg,South,Milk,90\nkg,All,All,18\n"),
        ("t.csv", "k,p,v\nNorth,Tea,10\nSouth,Tea,90\nAll,,18\n"),
        ("t.json", """{"v": {"('N', 'Tea')": 10, "('S', 'Tea')": 90, "('All', '')": 18}}"""),
    ],
)
def test_a_pivots_weighted_mean_is_not_data(read, name, content):
    with pytest.raises(ToolException, match="total_rows"):
        read(content, name, "sum(v)")
    assert read(content, name, "sum(v) AS v", total_rows="drop") == [{"v": 100}]
    assert read(content, name, "sum(v) AS v", total_rows="keep") == [{"v": 118}]


@pytest.mark.parametrize(
    "content",
    [
        "name,grade,v\nAnn,Poor,10\nBo,Good,90\nCy,Poor,20\nAverage,Fair,40\n",
        "name,grade,v\nAnn,Poor,10\nBo,Good,90\nAverage,Fair,50\n",
        "k,n,v\nNorth,4,10\nSouth,9,90\nAverage,13,18\n",
        "k,a,v\nMen,4,10\nWomen,8,20\nAll,6,14\nMen,5,12\nWomen,9,22\nAll,7,16\n",
    ],
)
def test_a_label_that_may_be_data_is_a_mean_by_its_figures(read, content):
    with pytest.raises(ToolException, match="total_rows"):
        read(content, "t.csv", "sum(v)")


def test_a_short_list_is_not_counted_in_place_of_a_longer_one(read):
    with pytest.raises(ToolException, match="Cannot count"):
        read('{"items": [{"v": 1}], "history": {"orders": [{"v": 1}, {"v": 2}]}}', "t.json", "count(*)")


def test_a_pivots_margin_in_parquet_is_not_data(tmp_path):
    duckdb.sql("FROM (VALUES (10, 'N'), (90, 'S'), (18, 'All')) t(v, k)").to_parquet(f"{tmp_path}/t.parquet")
    with pytest.raises(ToolException, match="total_rows"):
        table_tool(tmp_path).invoke({"sql": "SELECT sum(v) FROM t.parquet"})


def test_the_columns_of_a_report_are_not_its_rows(read):
    with pytest.raises(ToolException, match="Cannot count"):
        read('{"columns": [{"name": "k"}, {"name": "v"}], "rows": [["a", 1]]}', "t.json", "count(*)")


@pytest.mark.parametrize(
    "page",
    [
        *('"data": []', '"orders": []', '"page": {"orders": []}', '"data": null'),
        *('"orders": null', '"orders": [7, 8]', '"orders": {"a": {"v": 1}}'),
    ],
)
def test_the_links_of_an_empty_page_are_not_its_rows(read, page):
    for content in (f'{{{page}, "links": [{{"id": 1}}]}}', f'{{"links": [{{"id": 1}}], {page}}}'):
        for select in ("count(*)", "id"):
            with pytest.raises(ToolException, match="pass sheet"):
                read(content, "t.json", select)
        assert read(content, "t.json", sheet="links") == [{"id": 1}]


@pytest.mark.parametrize(
    ("key", "rest"),
    [
        ("result", '"errors": [], "messages": []'),
        ("issues", '"warningMessages": []'),
        ("orders", '"meta": {"filters": []}, "tags": []'),
        ("users", '"_links": {"self": [{"href": "a"}]}'),
        ("links", '"errors": []'),
        ("errors", '"warnings": []'),
        ("tags", '"next": null, "pagination": {"page": 1}'),
        ("Items", '"Keys": []'),
        ("tasks", '"failures": []'),
        ("members", '"response_metadata": {"warnings": []}'),
        ("lines", '"customer": {"addresses": [{"city": "Pune"}]}'),
        ("previous_orders", '"customer": {"id": 1}'),
        ("vendite", '"data": 20250131'),
        ("vendite", '"data": "2025-01-31"'),
    ],
)
def test_what_describes_a_page_does_not_hide_its_rows(read, key, rest):
    assert read(f'{{"{key}": [{{"v": 1}}, {{"v": 5}}], {rest}}}', "t.json") == [{"v": 1}, {"v": 5}]


def test_a_list_is_not_counted_in_place_of_an_empty_one_beside_it(read):
    with pytest.raises(ToolException, match=r"pass sheet, one of .*'hits'"):
        read('{"facet_counts": [{"field": "a"}], "found": 0, "hits": []}', "t.json", "count(*)")


def test_a_frame_with_its_schema_is_counted(read):
    content = '{"schema": {"fields": [{"name": "k"}, {"name": "v"}]}, "data": [{"k": "a", "v": 1}]}'
    assert read(content, "t.json", "count(*) AS n") == [{"n": 1}]


def test_a_mistaken_path_does_not_read_another_json_list(read):
    content = '{"refunds": [{"v": 1}], "data": {"orders": [{"v": 5}]}}'
    with pytest.raises(ToolException, match=r"no list 'orders'.*'data\.orders'"):
        read(content, "t.json", "sum(v)", sheet="orders")


def test_exponents_of_three_digits(read):
    assert read("p\n0.5\n2.5e-120\n9.6E-002\n1.5E+003\n") == [{"p": p} for p in (0.5, 2.5e-120, 0.096, 1500)]
    with pytest.raises(ToolException, match="not a number"):
        read("p\n0.5\n1.5e999\n")


@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        ("euc_jp", ["営業部", "田中"]),
        ("euc_jp", ["福岡", "担当者"]),
        ("euc_jp", ["會田", "大阪", "國分"]),
        ("euc_kr", ["저장방법을"]),
        *(("cp852", [cell]) for cell in ("Plzeň", "Dušan", "Janša")),
    ],
)
def test_a_few_words_that_fit_two_encodings_are_refused(read, encoding, places):
    content = "\n".join(["k", *places]).encode(encoding)
    with pytest.raises(ToolException, match="encoding="):
        read(content)
    assert [row["k"] for row in read(content, encoding=encoding)] == places


@pytest.mark.parametrize("word", ["Müller", "Västerås", "Besançon"])
def test_a_western_word_is_not_in_doubt_for_cp852(read, word):
    assert read(f"k\n{word}\n".encode("cp1252")) == [{"k": word}]


@pytest.mark.parametrize(
    "rows",
    [
        *(
            f"Al,Web,1|Bo,Shop,2|Cy,Web,4|{end}"
            for end in (
                "Average,Staff,2.3",
                "Average,Staff,2",
                "Class,Average,2.3",
                "Average score,,2.33",
                ",,2.33",
                "Average,,2.3|Max,,4",
                ",Average,2.3|,Max,4",
                "Di,Web,|Average,Staff,2.3",
            )
        ),
        "Average,Staff,2.3|Al,Web,1|Bo,Shop,2|Cy,Web,4",
        "Al,Web,0|Bo,Web,1|Web Average,,0.5|Cy,Shop,2|Di,Shop,4|Shop Average,,3|Grand Average,,1.8",
    ],
)
def test_a_rounded_average_is_not_data(read, rows):
    content = "name,team,v\n" + rows.replace("|", "\n")
    with pytest.raises(ToolException, match="total_rows"):
        read(content, select="sum(v)")
    assert read(content, select="sum(v) AS v", total_rows="drop") == [{"v": 7}]


def test_a_grade_that_comes_again_is_not_an_average(read):
    content = "name,grade,v\nAl,Good,4\nBo,Average,3\nCy,Poor,2\nDi,Good,4\nEd,Poor,2\nFay,Average,3\n"
    assert read(content, select="sum(v) AS v") == [{"v": 18}]


def _sheet(text):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for line in text.split("|"):
        book.active.append([None, *(int(c) if c.isdigit() else c or None for c in line.split(","))])
    book.save(stream)
    return stream.getvalue()


def test_a_side_list_is_not_part_of_the_table(read):
    content = _sheet("name,v,,region,rate|Al,1,,North,7|Bo,5,,South,9|Cy,3")
    with pytest.raises(ToolException, match='sheet="B:C" or sheet="E:F"'):
        read(content, "t.xlsx")
    assert read(content, "t.xlsx", "sum(v) AS v, count(*) AS n") == [{"v": 9, "n": 3}]
    assert read(content, "t.xlsx", sheet="Sheet!E:F") == [
        {"region": "North", "rate": 7},
        {"region": "South", "rate": 9},
    ]
    assert len(read(content, "t.xlsx", sheet="B:F")[0]) == 4


@pytest.mark.parametrize("page", ["WHERE v IS NULL", "OFFSET 2"])
def test_a_longer_side_list_does_not_fill_an_empty_page(tmp_path, page):
    (tmp_path / "t.xlsx").write_bytes(_sheet("name,v,,region|Al,1,,North|Bo,5,,South|,,,East"))
    call = {"sql": f"SELECT * FROM t.xlsx {page}"}
    with pytest.raises(ToolException, match=r'side by side.*sheet="B:C"'):
        table_tool(tmp_path).invoke(call)
    assert table_tool(tmp_path).invoke(call | {"sheet": "B:C"}) == []


def test_an_empty_column_may_be_only_spacing(read):
    assert read("name,v,,note\nAl,1,,\nBo,5,,late\nTotal,6,,\n")[1] == {"name": "Bo", "v": 5, "note": "late"}


def test_a_json_side_list_does_not_fill_an_empty_page(read):
    content = '{"orders": [], "users": [{"id": 1}]}'
    assert read(content, "t.json") == [{"orders": [], "users": [{"id": 1}]}]
    with pytest.raises(ToolException, match="pass sheet"):
        read(content, "t.json", "id")
    assert read(content, "t.json", sheet="users") == [{"id": 1}]


@pytest.mark.parametrize("end", ["Median,,2", "Min,,1|Max,,4", ",Highest:,4|,Spread,3", "Count,,3"])
def test_a_statistic_under_the_rows_is_not_data(read, end):
    content = "name,team,v\nAl,Web,1\nBo,Shop,2\nCy,Web,4\n" + end.replace("|", "\n")
    with pytest.raises(ToolException, match="total_rows"):
        read(content, select="sum(v)")
    assert read(content, select="sum(v) AS v", total_rows="drop") == [{"v": 7}]


def test_a_person_called_max_is_data(read):
    assert read("name,v\nAl,1\nBo,2\nCy,4\nMax,9\n", select="sum(v) AS v") == [{"v": 16}]


def formatted(*formats):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["k", "v"])
    for row, (amount, number_format) in enumerate(zip([15, 1200.125, -7], formats, strict=True), 2):
        book.active.append([f"item {row}", amount])
        book.active.cell(row, 2).number_format = number_format
    book.save(saved)
    return saved.getvalue()


DOLLARS, EUROS = "[$$-409]#,##0.00", "#,##0.00\\ [$€-407];[Red]\\-#,##0.00\\ [$€-407]"
ACCOUNTING_DOLLARS = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    "dollars", [DOLLARS, ACCOUNTING_DOLLARS, '"$"#,##0_);\\("$"#,##0\\)', '"$"#,##0.00_);("$"#,##0.00)']
)
@pytest.mark.parametrize("other", [EUROS, '"£"#,##0', '#,##0.00 "kr"', "[$CHF] #,##0", "\\¥#,##0"])
def test_currencies_that_only_formats_show_are_not_added_up(read, dollars, other):
    content = formatted(dollars, other, dollars)
    with pytest.raises(ToolException, match="mixes currencies"):
        read(content, "t.xlsx", "sum(v)")
    assert read(content, "t.xlsx", "count(k) AS n") == [{"n": 3}]


@pytest.mark.parametrize("other", [ACCOUNTING_DOLLARS, "General", "0.00", '0 "pcs"'])
def test_one_currency_in_several_formats_adds_up(read, other):
    assert read(formatted(DOLLARS, other, DOLLARS), "t.xlsx", "sum(v) AS v") == [{"v": 1208.125}]
