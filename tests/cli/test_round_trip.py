"""What passes through a file, or through a command, keeps its value."""

import csv
import datetime
import io
import json
import os
import re
import shlex
import stat
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._tables.files.read import open_table
from fairbayes.errors import DataError
from tests.report import examples

ROWS = 8
LETTERS = [*"ab é男😀,;|\t\"'\n\r=+-@#\\1.\x1b\x07\u202e", "\r\n", "_x000D_"]
WORDS = ["NA", "null", "007", "1e5", "4.10", "4.1", "-5", "1,2", "5 kg", "12%", "TRUE", " a "]
AUDIT = "audit t.csv --prediction skill --threshold 0 --sensitive hired --json"
QUICK = {"draws": 300, "cores": 1, "random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "f.nc"
    examples.fit().save(path)
    return path


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        return main(shlex.split(command)), *capsys.readouterr()

    return run


def awkward_table(rng):
    def text():
        return "".join(LETTERS[i] for i in rng.integers(len(LETTERS), size=rng.integers(1, 6)))

    def moment():
        return datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=rng.uniform(0, 1e8))

    makers = {
        "id": (pa.int64(), lambda: int(rng.integers(-(2**63), 2**63))),
        "serial": (pa.int64(), lambda: int(rng.integers(10**16, 10**17))),
        "unsigned": (pa.uint64(), lambda: int(rng.integers(2**64, dtype=np.uint64))),
        "small": (pa.int8(), lambda: int(rng.integers(-128, 128))),
        "double": (pa.float64(), lambda: rng.normal() * 10.0 ** rng.integers(-30, 30)),
        "single": (pa.float32(), lambda: round(rng.random(), 2)),
        "flag": (pa.bool_(), lambda: bool(rng.integers(2))),
        "money": (pa.decimal128(30, 2), lambda: Decimal(int(rng.integers(10**18))) * 10**4 / 100),
        "day": (pa.date32(), lambda: moment().date()),
        "moment": (pa.timestamp("us"), moment),
        "zoned": (pa.timestamp("us", "UTC"), moment),
        "list": (pa.list_(pa.float64()), lambda: rng.random(3).tolist()),
        "level": (pa.dictionary(pa.int32(), pa.string()), text),
        "word": (pa.string(), lambda: WORDS[rng.integers(len(WORDS))]),
        f" ={text()} ": (pa.string(), text),
    }
    columns = {"skill": rng.normal(size=ROWS), "proxy": rng.normal(size=ROWS)}
    for name, (kind, make) in makers.items():
        share = rng.choice([0, 0.3, 1], p=[0.4, 0.5, 0.1])
        columns[name] = pa.array(
            [None if rng.random() < share else make() for _ in range(ROWS)], kind
        )
    return pa.table(columns)


def cells_of(path):
    """Each column under its name, read without fairbayes."""
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pydict()
    if path.endswith(".xlsx"):
        rows = openpyxl.load_workbook(path).active.values
        rows = [[unescape(c) if isinstance(c, str) else c for c in row] for row in rows]
    else:
        with open(path, newline="", encoding="utf-8-sig") as stream:
            rows = list(csv.reader(stream, delimiter="\t" if path.endswith(".tsv") else ","))
        rows = [[re.sub(r"^'(?='*\s*[=+\-@])", "", c) or None for c in row] for row in rows]
    return {name: list(cells) for name, *cells in zip(*rows, strict=True)}


def value_of(cell, kind):
    """The value of this Arrow type that a cell holds, whether it is stored as such or as text."""
    if cell is None:
        return None
    if pa.types.is_list(kind):
        return json.loads(cell) if isinstance(cell, str) else cell
    if pa.types.is_float32(kind):
        return float(np.float32(cell))
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return Decimal(str(cell))
    return pa.array([cell]).cast(kind)[0].as_py()


@pytest.mark.parametrize("seed", range(6))
def test_any_table_passes_through_predict_in_every_format(run, saved, seed):
    table = awkward_table(np.random.default_rng(seed))
    pq.write_table(table, "in.parquet")
    expected = examples.fit().vote_share(table).tolist()
    suffixes = ("csv", "tsv", "xlsx", "parquet")
    steps = [("in.parquet", f"once.{suffix}", "") for suffix in suffixes]
    steps += [(f"once.{a}", f"{a}.{b}", "--column again") for a in suffixes for b in suffixes]
    for source, target, options in steps:
        status, _, errors = run(f"predict {saved} {source} -o {target} {options}")
        assert status == 0, errors
        cells = cells_of(target)
        assert list(cells)[: table.num_columns] == table.column_names
        for field, column in zip(table.schema, table.columns, strict=True):
            found = [value_of(cell, field.type) for cell in cells[field.name]]
            assert found == column.to_pylist(), (source, target, field.name)
        assert list(map(float, list(cells.values())[-1])) == expected
    assert pq.read_table("once.parquet").select(table.column_names).equals(table)


def test_long_ids_beside_a_null_and_a_frames_own_types(run, saved):
    ids = pd.array([1_200_000_000_000_000_001, None, 1_200_000_000_000_000_003])
    frame = pd.DataFrame({"skill": 0.5, "proxy": np.float32(0.7), "id": ids}, index=[5, 3, 9])
    frame["band"] = pd.Categorical(["high", "low", None], ["low", "high"], ordered=True)
    frame.to_parquet("in.parquet")
    assert run(f"predict {saved} in.parquet -o out.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[list(frame)], frame)
    pq.write_table(pq.read_table("in.parquet").replace_schema_metadata(), "bare.parquet")
    lines = run(f"predict {saved} bare.parquet")[1].splitlines()
    assert lines[1].startswith("0.5,0.7,1200000000000000001,high,")


def test_units_codes_and_spaces_in_other_columns_stay(run, saved, tmp_path):
    text = "skill,proxy,w,code,picks,town,k,k\n"
    text += '1,2,5 kg,4.1,"1,2", Bonn,1,2\n1,2,6 kg,4.10,"2,3",Ulm,3,4\n'
    (tmp_path / "in.csv").write_text(text)
    rows = list(csv.reader(io.StringIO(run(f"predict {saved} in.csv")[1])))
    assert [row[:-2] for row in rows] == list(csv.reader(io.StringIO(text)))
    run(f"predict {saved} in.csv -o out.parquet")
    first = pq.read_table("out.parquet").to_pylist()[1]
    assert list(first.values())[:-2] == [1, 2, "6 kg", "4.10", "2,3", "Ulm", "3", "4"]


def test_a_workbooks_cells_keep_their_types(run, saved):
    row = [0.5, 1, "12", datetime.datetime(2024, 2, 29), True, datetime.time(8, 30), 7]
    book = openpyxl.Workbook()
    for cells in (["skill", "proxy", *"abcde"], row, row):
        book.active.append(cells)
    book.save("in.xlsx")
    run(f"predict {saved} in.xlsx -o out.xlsx")
    found = list(list(openpyxl.load_workbook("out.xlsx").active.values)[1][:-2])
    assert (found, list(map(type, found))[2:]) == (row, list(map(type, row))[2:])


@pytest.mark.parametrize("kind", ["float16", "float32", "Float32", "float64"])
def test_a_short_float_at_the_threshold_is_positive(run, kind):
    scores = pd.Series([0.7, 0.1] * 200).astype(kind)
    pd.DataFrame({"s": scores, "g": ["a", "b"] * 200}).to_parquet("t.parquet")
    command = "audit t.parquet --prediction s --sensitive g --notion demographic-parity"
    assert run(f"{command} --max-gap 0.1 --check --threshold 0.7")[0] == 3
    assert run(f"{command} --max-gap 0.1 --check --threshold 0.70000001")[0] == 0


def groups_in(output):
    rows = json.loads(output)["audit"]["summary"]
    return sorted({row["group"] for row in rows if row["quantity"] == "rate"})


@pytest.mark.parametrize(
    "labels",
    [("4.1", "4.10"), ("4.10", "4.20"), ("1", "1.0"), ("1.100", "950"), ("1e3", "1000"),
     ("4,1", "4.1"), ("$5", "$5.0"), ("12345678901234567", "12345678901234568")],
)  # fmt: skip
def test_group_labels_stay_as_written(run, tmp_path, labels):
    lines = [f"{i % 2};{label}" for i, label in enumerate([*labels, "NA"] * 4)]
    (tmp_path / "t.csv").write_text("\n".join(["p;g", *lines]))
    output = run("audit t.csv --prediction p --sensitive g --missing drop --json")[1]
    assert (groups_in(output), json.loads(output)["data"]["dropped"]) == (sorted(labels), 4)


def test_long_group_codes_beside_a_null_stay_apart(run):
    codes = [2**60 + 1, 2**60 + 2]
    pq.write_table(pa.table({"p": [0, 1, 1] * 4, "g": [*codes, None] * 4}), "t.parquet")
    output = run("audit t.parquet --prediction p --sensitive g --missing drop --json")[1]
    assert groups_in(output) == list(map(str, codes))


def test_codes_in_the_names_of_parquet_folders_keep_their_zeros(run):
    table = pd.DataFrame({"p": [0, 1] * 4, "g": ["007", "7"] * 4, "year": [2020] * 4 + [2021] * 4})
    table.to_parquet("parts", partition_cols=["g", "year"])
    output = run("audit parts --prediction p --sensitive g --sensitive year --json")[1]
    assert groups_in(output) == ["007 & 2020", "007 & 2021", "7 & 2020", "7 & 2021"]


def coded(seed, codes):
    rng = np.random.default_rng(seed)
    table = examples.people(seed, 400)[["skill", "hired"]]
    return table.assign(**{name: rng.choice(codes, 400) for name in ("g", "h", "zone")})


@pytest.mark.parametrize("sensitive", [["g"], ["g", "h"]])
def test_a_model_reads_labels_as_written_in_every_file(tmp_path, sensitive):
    train, new = coded(0, ["4.1", "4.10"]), coded(1, ["4.1", "4.10"])
    paths = [tmp_path / name for name in ("train.csv", "new.csv", "part.csv")]
    part = new.query("zone == '4.10'")
    for table, path in zip((train, new, part), paths, strict=True):
        table.to_csv(path, index=False)
    model = fb.Model("hired ~ skill + C(zone)", paths[0], sensitive=sensitive, positive="yes")
    fit = model.sample(**QUICK)
    assert fit.design(paths[2]).shape[1] == 3
    np.testing.assert_array_equal(fit.design(paths[2]), fit.design(part))
    pd.testing.assert_frame_equal(fit.audit(paths[1]).summary(), fit.audit(new).summary())
    assert len(fit.audit(paths[1]).rate("accuracy")) == 2 ** len(sensitive)


def test_a_model_that_knows_numbers_takes_one_spelling_of_each(tmp_path):
    fit = fb.Model("hired ~ skill", coded(0, [1.5, 2]), sensitive="g", positive="yes").sample(
        **QUICK
    )
    coded(1, ["1.50", "2.00"]).to_csv(tmp_path / "new.csv", index=False)
    expected = fit.audit(coded(1, [1.5, 2])).summary()
    pd.testing.assert_frame_equal(fit.audit(tmp_path / "new.csv").summary(), expected)
    coded(1, ["1.50", "1.5", "2"]).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(DataError, match=r"holds '1\.50' .* may be the model's '1\.5'"):
        fit.audit(tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    [("predict {} t.csv", "1"), (AUDIT, "1"), (AUDIT, "")],
)
def test_a_full_disk_under_stdout_is_an_error(tmp_path, saved, command, unbuffered):
    examples.people(1, 400).to_csv(tmp_path / "t.csv", index=False)
    code = (
        "import resource, sys; from fairbayes._cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); sys.exit(main())"
    )
    with open(tmp_path / "out", "wb") as stream:
        result = subprocess.run(
            [sys.executable, "-B", "-c", code, *command.format(saved).split()],
            cwd=tmp_path,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
            stdout=stream,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert result.returncode == 2
    assert result.stderr.endswith("File too large\n")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_rewritten_file_keeps_its_mode(run, saved, tmp_path, mode):
    examples.people(1, 200).to_csv("t.csv", index=False)
    files = [tmp_path / name for name in ("p.csv", "r.json", "again.nc")]
    for file in files:
        file.touch()
        file.chmod(mode)
    run(f"predict {saved} t.csv -o p.csv")
    run(f"audit t.csv --fit {saved} --report r.json")
    examples.fit().save("again.nc")
    assert all(file.stat().st_size and stat.S_IMODE(file.stat().st_mode) == mode for file in files)


def test_a_terminal_is_shown_escapes_as_text(run, saved, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("skill,proxy,\x1b[2Jnote\n1,2,\x1b]0;owned\x07\n")
    assert "\x1b]0;owned\x07" in run(f"predict {saved} t.csv")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = run(f"predict {saved} t.csv")[1]
    assert r"\x1b]0;owned\x07" in output and "\x1b" not in output


def test_a_name_twice_matters_only_if_it_is_used_and_the_copies_differ(run, tmp_path):
    table = coded(0, ["a", "b"]).assign(p=[0, 1] * 200)
    twice = pd.concat([table, table[["skill", "p"]], table[["g"]].set_axis(["h"], axis=1)], axis=1)
    twice.to_csv("t.csv", index=False)
    assert run("audit t.csv --prediction p --sensitive g")[0] == 0
    assert "'h', and they differ" in run("audit t.csv --prediction p --sensitive h")[2]
    for data in ("t.csv", twice):
        fb.Model("hired ~ . - h", data, sensitive="g", positive="yes")
        with pytest.raises(DataError, match="'h', and they differ"):
            fb.Model("hired ~ .", data, sensitive="g", positive="yes")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("share", [0.1, 0.7])
def test_the_remedy_for_text_among_numbers_works(run, suffix, share):
    table = coded(0, ["a", "b"]).astype({"skill": str})
    exempt = np.random.default_rng(0).random(400) < share
    table.loc[exempt, "skill"] = "Exempt"
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(f"t.{suffix}", index=False)
    audit = f"audit t.{suffix} --prediction skill --threshold 0 --sensitive g --json"
    fit = f"fit t.{suffix} --formula hired~skill --positive yes --sensitive g --cores 1 --json"
    for command in (audit, f"{fit} --draws 200"):
        status, _, errors = run(command)
        assert status == 2 and "'Exempt'" in errors and "--na-values TEXT --missing drop" in errors
        data = json.loads(run(f"{command} --na-values Exempt --missing drop")[1])["data"]
        assert (data["n"], data["dropped"]) == (400 - exempt.sum(), exempt.sum())


def test_a_number_can_mean_missing():
    table = awkward_table(np.random.default_rng(0))
    pq.write_table(table, stream := io.BytesIO())
    marked = open_table(io.BytesIO(stream.getvalue()), na_values=["-999", "Exempt"]).frame({})
    pd.testing.assert_frame_equal(marked, open_table(table))
    for content in (b"x,g\n-99.0,a\n1.5,b\n", pd.DataFrame({"x": [-99.0, 1.5]}).to_parquet()):
        table = open_table(io.BytesIO(content), na_values=["-99"]).frame({})
        np.testing.assert_array_equal(table["x"], [np.nan, 1.5])


@pytest.mark.parametrize("filler", ["w", "7", "a, ", "'", " x"])
def test_a_cell_of_200_000_characters(run, saved, filler):
    long = filler * (200_000 // len(filler))
    table = pd.DataFrame({"skill": [1, 2, 3], "proxy": 2, "note": [long, "b", "c"]})
    table.to_csv("t.csv", index=False)
    assert run(f"predict {saved} t.csv -o out.parquet")[0] == 0
    assert pd.read_parquet("out.parquet")["note"].tolist() == [long, "b", "c"]


def test_a_dot_for_20_000_columns_is_refused_before_it_is_expanded():
    table = pd.DataFrame(np.random.default_rng(0).random((6, 20_000))).add_prefix("x")
    table = table.assign(y=[0, 1] * 3, g=[*"aaabbb"])
    with pytest.raises(DataError, match=r"dot stands for .* limit on coefficients is 2,000"):
        fb.Model("y ~ . - x1", table, sensitive="g")
    fb.Model("y ~ x1 + I(x2 * 0.5)", table, sensitive="g")


def test_rows_without_exposure_or_events_are_left_out_and_counted():
    rng = np.random.default_rng(0)
    table = coded(0, ["a", "b"]).assign(years=rng.choice([0, 1, 2], 400))
    table["claims"] = rng.poisson(table["years"])
    idle = (table["years"] == 0).to_numpy()
    options = {"sensitive": "g", "loss": "poisson", "exposure": "years"}
    model = fb.Model("claims ~ skill", table, **options)
    fit = model.sample(**QUICK)
    assert model.dropped == fit.audit(table).dropped == idle.sum()
    alone = fb.Model("claims ~ skill", table[~idle], **options).sample(**QUICK)
    np.testing.assert_array_equal(fit.predict(table), alone.predict(table))
    np.testing.assert_array_equal(fit.predict(table) == 0, idle)
    with pytest.raises(DataError, match="or 0 in a row without events"):
        fb.Model("claims ~ skill", table.assign(claims=table["claims"] + 1), **options)
