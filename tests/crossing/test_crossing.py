"""Every two features meet in some case, and whatever its fit says is recounted."""

from dataclasses import replace
from itertools import combinations, product

import pytest

from fairbayes._audit.result import Audit
from tests.crossing import checks
from tests.crossing.covering import covering_design, pairs_in
from tests.crossing.features import FEATURES, SLOW, is_possible
from tests.crossing.journey import Case, Journey, travel

CASES = covering_design(
    {name: list(values) for name, values in FEATURES.items()}, is_possible, SLOW, 0
)


@pytest.mark.parametrize("choices", CASES, ids=lambda choices: "-".join(choices.values()))
def test_what_a_fit_says_is_what_its_decisions_count_to(choices, tmp_path):
    case = Case(choices, tmp_path)
    journey = travel(case)
    for check in checks.CHECKS:
        check(case, journey)


def test_every_two_values_meet_unless_they_conflict():
    covered = set().union(*map(pairs_in, CASES))
    for one, other in combinations(FEATURES, 2):
        for pair in ({one: a, other: b} for a, b in product(FEATURES[one], FEATURES[other])):
            assert (pairs_in(pair) <= covered) == is_possible(pair)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A case with each feature's first value, but for its step; and its journey."""
    choices = {name: next(iter(values)) for name, values in FEATURES.items()} | {"step": "meet"}
    case = Case(choices, tmp_path_factory.mktemp("control"))
    journey = travel(case)
    for check in checks.CHECKS:
        check(case, journey)
    return case, journey


def changed(case, **choices):
    return replace(case, choices=case.choices | choices)


@pytest.mark.parametrize(
    ("check", "what"),
    [
        (checks.check_audit, "the audit"),
        (checks.check_promise, "the promise"),
        (checks.check_evidence, "the evidence"),
        (checks.check_certificate, "the certificate"),
        (checks.check_periods, "the periods"),
    ],
)
def test_control_a_fit_that_forgets_its_weights_fails(sound, check, what):
    case, journey = sound
    with pytest.raises(AssertionError, match=what):
        check(changed(case, weights="column"), journey)


@pytest.mark.parametrize("sample", ["clusters", "survey"])
def test_control_a_fit_that_forgets_how_its_rows_were_sampled_fails(sound, sample):
    case, journey = sound
    with pytest.raises(AssertionError, match="the audit"):
        checks.check_audit(changed(case, sample=sample), journey)


def test_control_a_fit_that_loses_its_projection_fails(sound):
    case, journey = sound
    plain = travel(changed(case, step="plain")).used
    with pytest.raises(AssertionError, match="the decisions"):
        checks.check_decisions(case, replace(journey, used=plain))
    with pytest.raises(AssertionError, match="the promise"):
        checks.check_promise(case, Journey(plain, plain, plain))


def test_control_evidence_that_outlives_a_new_cutoff_fails(sound):
    case, journey = sound
    with pytest.raises(AssertionError, match="whose evidence"):
        checks.check_evidence(changed(case, later="new_cutoff"), journey)


@pytest.mark.parametrize(
    ("rows", "check", "instead"),
    [
        ("drifted", checks.check_audit, {"violated": "met"}),
        ("drifted", checks.check_audit, {"violated": "inconclusive"}),
        ("fresh", checks.check_audit, {"met": "inconclusive"}),
        ("no_group", checks.check_audit, {"inconclusive": "met"}),
        ("fresh", checks.check_used_rows, {"inconclusive": "met"}),
    ],
)
def test_control_a_wrong_verdict_fails(sound, monkeypatch, rows, check, instead):
    case, journey = sound

    def verdict(audit, policy, true=Audit.verdict):
        said = str(true(audit, policy))
        return instead.get(said, said)

    monkeypatch.setattr(Audit, "verdict", verdict)
    with pytest.raises(AssertionError, match="the verdict"):
        check(changed(case, rows=rows), journey)
