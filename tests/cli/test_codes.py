"""Codes with leading zeros, from a file to a saved fit's levels."""

import io

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main

NEW = pd.DataFrame({"x": 0.0, "branch": ["011", "012", "013"] * 3})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("codes")
    branch = rng.integers(3, size=300)
    table = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(["a", "b"], 300)})
    table["branch"] = NEW["branch"].to_numpy()[branch]
    table["y"] = 2 * (branch - 1) + rng.normal(size=300)
    table.to_csv(folder / "t.csv", index=False)
    model = fb.Model("y ~ x + (1|branch)", folder / "t.csv", sensitive="g", loss="squared")
    model.sample(cores=1, random_seed=0, progressbar=False).save(folder / "f.nc")
    return folder / "f.nc"


def predicted(saved, table, path, capsys):
    getattr(table, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False)
    assert main(["predict", str(saved), str(path)]) == 0
    output, errors = capsys.readouterr()
    return pd.read_csv(io.StringIO(output), dtype={"branch": str}), errors


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("kind", [str, int])
def test_codes_get_their_effects_and_are_passed_on_as_written(
    saved, tmp_path, capsys, suffix, kind
):
    table = NEW.astype({"branch": kind})
    found, _ = predicted(saved, table, tmp_path / f"new.{suffix}", capsys)
    # Each effect is a mean of about 100 rows with noise 1, so 0.4 is four standard errors.
    np.testing.assert_allclose(found["prediction"], [-2, 0, 2] * 3, atol=0.4)
    assert found["branch"].tolist() == table["branch"].astype(str).tolist()


@pytest.mark.parametrize("count", [1, 8])
def test_rows_with_a_new_level_are_counted_once(saved, tmp_path, capsys, count):
    table = NEW.assign(branch=["099"] * count + ["011"] * (9 - count))
    _, errors = predicted(saved, table, tmp_path / "new.csv", capsys)
    assert errors.count(f"'branch' in {count} of 9 rows") == 1
