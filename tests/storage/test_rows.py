"""A loaded fit knows the rows that it has used, though it holds none of them."""

import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import CertificateError, DataWarning
from tests.model.tables import fit_of, people

TRAIN, VALIDATION, NEW = people(1500), people(1500, seed=1), people(600, seed=2)


def mixed(used):
    return pd.concat([used[:1400], NEW]).sample(frac=1, random_state=0, ignore_index=True)


def saved_twice(fit, path):
    fit.save(path)
    fb.load(path).save(path)
    return fb.load(path)


@pytest.fixture(scope="module")
def met():
    notion = fb.DemographicParity(max_gap=0.2)
    return fit_of(data=TRAIN).meet(notion, VALIDATION, progressbar=False)


@pytest.mark.parametrize("probability", [None, 0.4], ids=["from meet", "after a later step"])
def test_used_rows_among_new_ones_get_no_certificate(met, probability, tmp_path):
    fit = met if probability is None else met.with_cutoff(probability=probability)
    loaded = saved_twice(fit, tmp_path / "fit.nc")
    with pytest.warns(DataWarning, match="of these rows are training rows"):
        assert loaded.audit(mixed(TRAIN)).training
    with pytest.raises(CertificateError, match="training rows"):
        loaded.certify(mixed(TRAIN))
    with pytest.raises(CertificateError, match=r"validation rows|chosen on these rows"):
        loaded.certify(mixed(VALIDATION))
    assert not loaded.audit(NEW).training
    assert loaded.certify(NEW).risk == fit.certify(NEW).risk


def test_margins_and_sketches_come_back_equal(met, tmp_path):
    fit = met.with_cutoff(probability=0.4)
    before, after = fit._state, saved_twice(fit, tmp_path / "fit.nc")._state
    assert after.trained_on.sketch == before.trained_on.sketch
    assert after.projection.margins == before.projection.margins != ()
    [was], [now] = before.projection.chosen_on, after.projection.chosen_on
    assert now.sketch == was.sketch


def test_the_evidence_still_counts_the_rows_that_were_left_out(tmp_path):
    holed = VALIDATION.assign(z=VALIDATION.z.where(VALIDATION.index >= 7))
    fit = fit_of(data=TRAIN, missing="drop")
    met = fit.meet(fb.DemographicParity(max_gap=0.2), holed, progressbar=False)
    evidence = saved_twice(met, tmp_path / "fit.nc").evidence
    assert evidence.notes == met.evidence.notes and "7 validation rows" in " ".join(evidence.notes)
