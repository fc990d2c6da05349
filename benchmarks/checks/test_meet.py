"""A small seeded run of the study of ``Fit.meet``."""

from benchmarks import meet


def test_meet_keeps_the_tolerance_where_project_breaks_it(monkeypatch):
    monkeypatch.setenv("FAIRBAYES_WORKERS", "1")
    adult = next(one for one in meet.SETTINGS if one.table == "Adult, sex")
    counts = meet.study(adult, None, repeats=8, validations=3).sum()
    assert counts["meet wrong"] <= 1 < counts["project wrong"] and counts["meet found"] >= 6
