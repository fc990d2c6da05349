"""Text survives a workbook, a cover sheet is named, and a full disk loses nothing."""

import errno
import io
import os
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

import fairbayes as fb
from fairbayes._base.atomic import write_whole
from fairbayes._cli import main
from fairbayes._tables.files.read import open_table
from fairbayes._tables.files.write import table_bytes
from fairbayes.errors import DataError, DataWarning

PIECES = [*"a \t\r\n\0\x07\x1b\x85\uffff😀=_<&", "\r\n", "x000D", "_x000D_", "_x005F_", "x0041_"]
ROWS = [["x", "y", "g"], *([k / 10, k % 2, "ab"[k // 10]] for k in range(20))]


def written(texts):
    return table_bytes([("k", list(range(len(texts)))), ("note", texts)], ".xlsx")


def notes_in(content):
    return open_table(io.BytesIO(content)).content.written(1)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), min_size=8))
def test_any_text_reads_back_as_it_was(texts):
    assert notes_in(written(texts)) == texts


def test_line_ends_read_back_in_pandas_too():
    texts = ["a\r\nb", "a\rb", "a\nb", "=1+1", "_x00"]
    assert pd.read_excel(io.BytesIO(written(texts)))["note"].tolist() == texts


def test_escapes_in_shared_strings_are_read_as_excel_means_them():
    """Excel keeps text in a part of its own, where openpyxl would undo half of an escape."""
    stored = {"a_x000D_\nb": "a\r\nb", "_x005F_x000D_": "_x000D_", "_xD83D__xDE00_": "😀"}
    items = "".join(f"<si><t>{text}</t></si>" for text in stored)
    source = zipfile.ZipFile(io.BytesIO(written(["0", "1", "2"])))
    parts = {name: source.read(name).decode() for name in source.namelist()}
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{items}</sst>'
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", entry)
    for k in range(3):
        parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(
            f't="inlineStr"><is><t>{k}</t></is>', f't="s"><v>{k}</v>'
        )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as target:
        for name, text in parts.items():
            target.writestr(name, text)
    assert notes_in(stream.getvalue()) == list(stored.values())


def with_cover(path, cover):
    book = openpyxl.Workbook()
    book.active.title = "Cover"
    for sheet, rows in ((book.active, cover), (book.create_sheet("Data"), ROWS)):
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "cover",
    [
        [["Title", "Hiring"], ["Author", "Finance"], ["Status", "Final"]],
        [[2023, 10.5, 3], [2024, 12.5, 7]],
    ],
)
def test_a_command_on_a_cover_names_the_other_sheets_and_the_option(tmp_path, capsys, cover):
    command = ["audit", str(with_cover(tmp_path / "t.xlsx", cover)), "--prediction=y"]
    assert main([*command, "--sensitive=g"]) == 2
    error = capsys.readouterr().err.partition("error:")[2]
    assert "the other sheets are 'Data'" in error and "--sheet NAME" in error
    assert main([*command, "--sensitive=g", "--sheet=Data"]) == 0


def test_a_model_on_a_cover_names_the_other_sheets(tmp_path):
    path = with_cover(tmp_path / "t.xlsx", [["Title", "Hiring"], ["Author", "Finance"]])
    with (
        pytest.warns(DataWarning, match="Several sheets hold tables"),
        pytest.raises(DataError, match=r"no column 'g'.*other sheets are 'Data'.*sheet_name"),
    ):
        fb.Model("y ~ x", path, sensitive="g")


@pytest.mark.parametrize("rows", [60, 5000])  # One fails on closing, the other while it is filled.
def test_a_full_disk_under_the_draft_of_a_workbook_is_one_clear_error(tmp_path, rows):
    code = f"""
import resource
from fairbayes._tables.files.write import table_bytes
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    table_bytes([("k", list(range({rows})))], ".xlsx")
except OSError as error:
    print(error)
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert f"drafted in {tmp_path}" in result.stdout and "set TMPDIR" in result.stdout
    assert (result.stderr, list(tmp_path.iterdir())) == ("", [])


def test_a_full_disk_leaves_the_earlier_file_and_no_draft(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "out.xlsx").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"Cannot write .*out\.xlsx: No space left"):
        write_whole(path, b"later")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")
