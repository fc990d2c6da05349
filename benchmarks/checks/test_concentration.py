"""A small seeded run of the concentration study."""

import pytest

from benchmarks import concentration


@pytest.mark.parametrize(("loss", "theory"), [("logistic", 1 / 2), ("zero_one", 1 / 3)])
def test_projected_draws_close_in_at_least_as_fast(loss, theory, monkeypatch):
    monkeypatch.setenv("FAIRBAYES_WORKERS", "1")
    table = concentration.study(loss, (200, 5000), repeats=4)
    for case in ("inside", "outside"):
        assert (table[case] <= table.unprojected * (1 + 1e-9)).all()
        rate, error = concentration.rate(table, case)
        assert rate == pytest.approx(theory, abs=3 * error) and rate > 3 * error
    assert (table.outside < table.unprojected).all()
