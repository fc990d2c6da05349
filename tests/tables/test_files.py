"""A file as people save it gives the clean file's table, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import sys
from contextlib import nullcontext

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairbayes._tables.files.read import open_table, read_table
from fairbayes.errors import DataError, DataWarning, ParameterError

CLEAN = "age,town,pay,hired\n31,Zürich,1200.5,yes\n45,Köln,-80.25,no\n28,Zürich,3.0,no\n"
EXPECTED = pd.read_csv(io.StringIO(CLEAN))
HEADER, *BODY = CLEAN.splitlines()


def read(content, **options):
    return read_table(
        io.BytesIO(content.encode() if isinstance(content, str) else content), **options
    )


def column(*cells, separator=";", **options):
    lines = [f"x{separator}g", *(f'"{cell}"{separator}a' for cell in cells)]
    return read("\n".join(lines), **options)["x"].tolist()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


ROWS = [list(EXPECTED), *EXPECTED.to_numpy().tolist()]
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "mac lines": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "title": "Hiring, 2024\n\n" + CLEAN,
    "padded title": "Hiring,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "comments": "# one, two, three, four\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a separator beyond ASCII": "sep=§\n" + CLEAN.replace(",", "§").replace("Köln", '"Köln"'),
    "blank rows": CLEAN.replace("\n", "\n \n,,,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("Köln", '"Köln"').replace("no", "no\u00a0"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "joined files": "\n".join([HEADER, BODY[0], HEADER, *BODY[1:]]),
    "code fence": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2 of level 1": bz2.compress(CLEAN.encode(), 1),
    "bzip2 of level 9": bz2.compress(CLEAN.encode(), 9),
    "padded with NUL": CLEAN.replace("yes", "yes\0").replace("no", "no\0\0"),
    "xz": lzma.compress(CLEAN.encode()),
    "utf-16, big end first": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "xlsx": workbook(data=ROWS),
    "xlsx with notes": workbook(notes=[["Read me"]], data=[["Title"], [], *ROWS]),
    "xlsx with text numbers": workbook(data=[line.split(",") for line in CLEAN.splitlines()]),
    "parquet": EXPECTED.to_parquet(),
    "parquet with a named index": EXPECTED.set_index("age").to_parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_clean_table(form):
    pd.testing.assert_frame_equal(read(SAME[form]).reset_index(drop=True), EXPECTED)


WARNED = {
    "Windows-1252": CLEAN.encode("cp1252"),
    "has no name": EXPECTED.to_csv(),
    "line 1 was skipped": "who,who,job,job\n" + CLEAN,
    "only 'one' was read": workbook(one=ROWS, two=ROWS[:3]),
    "without 'kg'": CLEAN.replace(",yes", " kg,yes").replace(",no", " kg,no"),
}


@pytest.mark.parametrize("message", WARNED)
def test_says_what_it_assumed(message):
    with pytest.warns(DataWarning, match=message):
        table = read(WARNED[message])
    pd.testing.assert_frame_equal(table.reset_index(drop=True), EXPECTED)


REFUSED = {
    "is empty": "",
    "no rows of data": HEADER,
    "no column names": "\n".join(BODY),
    "the limit is 16,384 columns": ("x," * 20_000 + "g\n") * 2,
    "Line 4 .* has 2 cells": CLEAN[:-8],
    "Line 2 .* has 5 cells": CLEAN.replace("1200.5", "1,200.5"),
    "Line 3 .* quotation mark": CLEAN.replace("Köln", '"Köln'),
    "runs over whole rows": CLEAN.replace("31,Zürich", '31,"').replace("Köln", '"'),
    "Line 5 .* totals": CLEAN + "Total,,1123.25,\n",
    "not UTF-8, UTF-16 or Windows-1252": CLEAN.encode() + b"30,\x81\xd8\xd8\xd8\xd8,1,no",
    "JSON": EXPECTED.to_json(orient="records"),
    "old .xls": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "not a readable xlsx": workbook(data=ROWS)[:500],
    "not readable as Parquet": EXPECTED.to_parquet()[:-20],
    "damaged archive": gzip.compress(CLEAN.encode())[:-12],
    "'1.234' in line 2, which may mean 1.234 or 1234": "x;g\n1.234;a\n950;b\n",
    "'1,234' in line 2, which may mean 1234 or 1.234": 'x,g\n"1,234",a\n950,b\n',
    "'2.125' in line 2, which may mean": 'x,choices\n2.125,"1,2"\n3.250,"2,3"\n',
    "decimal comma, but has '2.5' in line 4": "x;g\n1,5;a\n3,5;a\n2.5;b\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_names_the_cause(message):
    with pytest.raises(DataError, match=message):
        read(REFUSED[message])


def test_a_wrong_guess_of_the_encoding_shows_itself():
    with pytest.warns(DataWarning, match="Windows-1252, which gives 'Ìîñêâà'.*--encoding"):
        read("x,g\n1,Москва\n".encode("cp1251"))
    with pytest.warns(DataWarning, match="Windows-1252, which gives 'ZÃ¼rich'"):
        read(CLEAN.encode() + "30,Köln,1,no".encode("cp1252"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_that_is_unlike_prose_is_decoded(encoding):
    rng = np.random.default_rng(0)
    letters = list("abé€§¶ÀÉñß#*/~" + ("" if encoding == "cp1252" else "男Ж😀"))
    for rows in rng.integers(1, 30, size=60):
        words = ["é" + "".join(rng.choice(letters, rng.integers(6))) + "w" for _ in range(rows)]
        text = "x,g\n" + "".join(f"{i},w{word}\n" for i, word in enumerate(words))
        guessed = encoding == "cp1252"
        with pytest.warns(DataWarning, match="Windows-1252") if guessed else nullcontext():
            assert read(text.encode(encoding))["g"].tolist() == [f"w{word}" for word in words]


@pytest.mark.parametrize("word", ["12 € net", "男", "é", "yes\0\0\0", "\x1b[31mred\x1b[0m"])
@pytest.mark.parametrize("padding", ["", "\n"])
def test_utf_8_is_never_taken_for_another_encoding(word, padding):
    text = "BMI;g\n" + "".join(f"{k};w{word}\n" for k in range(300)) + padding
    assert open_table(io.BytesIO(text.encode())).content.written(1) == [f"w{word}"] * 300


def test_the_last_bytes_of_a_long_file_count_towards_its_encoding():
    text = "x,g\n" + "1,Leeds\n" * 50_000 + "2,Köln\n3,Besançon é"
    assert read(text)["g"].iloc[-2] == "Köln"
    with pytest.warns(DataWarning, match="Windows-1252, which gives 'Köln'"):
        assert read(text.encode("cp1252"))["g"].iloc[-2] == "Köln"
    with pytest.raises(DataError, match="unexpected end of data"):
        read(text.encode()[:-1])


def test_what_unpacks_beyond_the_limit_is_refused(monkeypatch):
    archive = gzip.compress(b"x,g\n") + gzip.compress(b"1,a\n" * 2**21) * 1024
    with pytest.raises(DataError, match="more than 1 GB"):
        read(archive)
    monkeypatch.setattr("fairbayes._tables.files.workbook.MAX_UNPACKED", 1000)
    with pytest.raises(DataError, match="unpacks to more than"):
        read(SAME["xlsx"])


def test_a_named_range_index_is_a_column():
    file = open_table(io.BytesIO(EXPECTED.rename_axis("id").to_parquet()))
    assert file.names == list(file.frame({})) == ["id", *EXPECTED]


def test_options_settle_what_the_file_does_not():
    assert column("1.234", "950", decimal=",") == [1234, 950]
    assert column("1.234", "950", decimal=".") == [1.234, 950]
    assert read("x,g\n1,Москва".encode("cp1251"), encoding="cp1251")["g"].tolist() == ["Москва"]
    assert len(read(workbook(one=ROWS, two=ROWS[:3]), sheet="two")) == 2
    with pytest.raises(DataError, match="no sheet 'three'"):
        read(workbook(one=ROWS), sheet="three")
    with pytest.raises(ParameterError, match="encoding"):
        read(CLEAN, encoding="klingon")


def test_other_columns_settle_the_decimal_mark():
    assert read("x;z\n1.234;0,5\n950;1")["x"].tolist() == [1234, 950]
    assert read("x;z\n1.234;0.5\n950;1")["x"].tolist() == [1.234, 950]
    assert column("1.234", "950", separator=",") == [1.234, 950]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("\u221212.5", -12.5),
        ("\uff11\uff12", 12),
        ("1\u00a0234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("-$1,200.50", -1200.5),
        ("12,5 €", 12.5),
        ("12.5%", 0.125),
        ("1,234E+03", 1234),
    ],
)
def test_numbers_as_people_write_them(cell, value):
    assert column(cell, cell) == [value, value]


@pytest.mark.parametrize(
    "cells",
    [
        ("007", "120"),
        ("18_25", "26_35"),
        ("18-25", "26-35"),
        ("A11", "A12"),
        ("10²", "10³"),
        ("1.2.2020", "3.4.2021"),
        ("1 year", "2 years", "2 years"),
        ("12345678901234567890123", "1"),
        ("None", "Some"),
        ("0x1F", "0x20"),
        ("\u0130NF", "1", "\u0130NF"),
    ],
)
def test_codes_and_levels_stay_text(cells):
    assert column(*cells) == list(cells)


def test_spaces_inside_a_quoted_cell_are_kept():
    assert read('x,g\n1,"a"" ,b" \n2,c')["g"].tolist() == ['a" ,b', "c"]


def test_a_stray_cell_is_kept_for_the_message_that_names_it():
    assert column("1,5", "2,5", "about 3") == ["1.5", "2.5", "about 3"]
    assert column("05", "1,5") == [5, 1.5]
    assert column(*(f"{i} kg" for i in range(20)), "heavy")[-2:] == ["19", "heavy"]
    assert column("$5", "$6", "€7") == ["5", "6", "€7"]


def test_na_is_missing_among_numbers_and_text_among_words():
    np.testing.assert_array_equal(column("1", "NA", "", "2"), [1, np.nan, np.nan, 2])
    with pytest.warns(DataWarning, match="'NA' in line 3"):
        assert column("EU", "NA") == ["EU", "NA"]


def test_booleans_in_any_case_and_columns_asked_for_as_text():
    assert column("TRUE", "false", "True") == [True, False, True]
    assert column("1.10", "1.1", text_columns={"X": ()}) == ["1.10", "1.1"]


def test_rows_are_indexed_by_their_place_in_the_file():
    table = read('Title\n\nx,g\n1,"two\nlines"\n\n2,b\n')
    assert (table.index.name, table.index.tolist()) == ("line", [4, 7])
    table = read(SAME["xlsx with notes"])
    assert (table.index.name, table.index.tolist()) == ("row", [4, 5, 6])


def test_headers_without_numbers_below_and_with_numbers_as_names():
    assert list(read("Title,,\na,b,c\nx,y,z\nx,,z\n")) == ["a", "b", "c"]
    assert list(read("0,1,2,label\n0.5,0.1,7,yes\n0.2,0.3,9,no\n")) == ["0", "1", "2", "label"]


def test_paths(tmp_path, monkeypatch):
    path = tmp_path / "données (2).CSV"
    path.write_bytes(CLEAN.encode())
    assert read_table(path).equals(read_table(str(path)))
    with pytest.raises(DataError, match=r"no file .*absent.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="Cannot read"):
        read_table(tmp_path)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(DataError, match="pip install openpyxl"):
        read(SAME["xlsx"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.floats(-1e9, 1e9),
            st.integers(-(10**12), 10**12),
            st.text('ab ,;|"\né', max_size=6).map(lambda text: f"w{text}w"),
        ),
        min_size=2,
        max_size=12,
    ),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_what_pandas_writes_is_read_back_or_refused(rows, dialect):
    table = pd.DataFrame(rows, columns=["x", "k", "word"])
    text = table.to_csv(index=False, sep=dialect[0], decimal=dialect[1])
    try:
        result = read(text)
    except DataError as error:
        assert "may mean" in str(error) or "whole rows" in str(error)
    else:
        pd.testing.assert_frame_equal(result.reset_index(drop=True), table, check_exact=True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.text('a ;"\r\n\ufeff', max_size=5), min_size=2, max_size=10),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_cells_and_lines_do_not_depend_on_where_blocks_end(words, end, block):
    text, rows, lines = f"g,k{end}", [[f"{word}w", str(k)] for k, word in enumerate(words)], []
    for k, row in enumerate(rows):
        text += ["", end, f"g,k{end}"][k % 3]
        lines.append(len(text.splitlines()) + 1)
        stream = io.StringIO()
        csv.writer(stream).writerow(row)
        text += stream.getvalue().removesuffix("\r\n") + ["", ","][k % 4 == 3] + end
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairbayes._tables.files.records._BLOCK", block)
        grid = open_table(io.BytesIO(f"sep=,{end}{text}".encode())).content
    assert [list(row) for row in zip(*map(grid.written, range(2)), strict=True)] == rows
    assert (grid.lines - 1).tolist() == lines


@pytest.mark.parametrize(
    ("last", "found"),
    [("7.5", 7.5), ("007", "007"), ("0x1F", "0x1F"), ("1,5", 1.5), ("1" * 19, "1" * 19)],
)
def test_the_last_cell_of_a_long_column_counts(last, found):
    assert column(*range(3000), last)[-1] == found


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text('a ,§"\n', max_size=4), st.booleans()), min_size=2, max_size=6),
    st.sampled_from(",;\t§"),
)
def test_quoted_cells_and_stray_quotes_split_as_in_the_standard_library(cells, separator):
    lines = [f"k{separator}g"]
    for k, (text, is_quoted) in enumerate(cells):
        quoted = '"w' + text.replace('"', '""') + '"'
        bare = "w" + text.replace(separator, "").replace("\n", "")
        lines.append(separator.join([str(k), quoted if is_quoted else bare, *[""] * (k % 3)]))
    text = "\n".join(lines)
    _, *expected = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    grid = open_table(io.BytesIO(f"sep={separator}\n{text}".encode())).content
    assert grid.written(1) == [row[1] for row in expected]


@pytest.mark.parametrize("known", [["011", "012"], ["011", "012", "A1"], ["11", "12"], []])
@pytest.mark.parametrize("cells", [["011", "012"], ["011", "11"], ["011", "1.5"]])
def test_a_code_among_labels_keeps_its_zeros_unless_the_model_knows_numbers(known, cells):
    is_number = known == ["11", "12"] and "1.5" in cells
    assert column(*cells, text_columns={"x": known}) == ([11, 1.5] if is_number else cells)


def test_a_stray_quote_is_a_character_in_a_long_file():
    table = read("k,size\n" + "".join(f'{k},{k % 7}"\n' for k in range(12_000)))
    assert table["k"].tolist() == (table.index - 2).tolist() == list(range(12_000))
    assert table["size"].iloc[-1] == '1"'
