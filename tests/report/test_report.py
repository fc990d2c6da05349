"""The report says what the audit says, in HTML and JSON, and keeps names as text."""

import json
from dataclasses import replace
from html.parser import HTMLParser

import dask.dataframe
import numpy as np
import pytest

import fairbayes as fb
from fairbayes._base.display import format_value
from fairbayes.errors import ParameterError
from tests.report import examples
from tests.report.examples import GROUP, MONEY, NOTION, SCRIPT, audit_of, people


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.sections, self.text = set(), set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))
        if tag == "section":
            self.sections.append(dict(attributes)["id"])

    def handle_data(self, data):
        self.text += data


def both(subject, folder, *arguments, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = subject.report(folder / "r.json", *arguments, **options).read_text()
    page = Page(subject.report(folder / "r.html", *arguments, **options))
    return json.loads(text, parse_constant=refuse), page


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return both(examples.fair(), tmp_path_factory.mktemp("report"), people(1))


def test_the_verdict_comes_first_and_is_the_audits(held_out):
    content, page = held_out
    verdict = examples.fair().audit(people(1)).verdict(NOTION)
    assert content["verdict"]["outcome"] == verdict
    assert verdict.reason in page.text
    order = "verdict impact data rates reliability changes cost calibration model convergence"
    assert page.sections == [*order.split(), "certificate", "provenance"]
    vote = examples.fair().audit(people(1), rule="vote").gap("false_positive_rate")
    assert content["verdict"]["other_rules"][0]["gaps"][0]["estimate"] == vote.estimate


def test_names_stay_text_and_nothing_is_fetched(held_out):
    _, page = held_out
    assert all(name in page.text for name in (GROUP, SCRIPT, MONEY))
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}


def test_the_page_shows_every_figure_of_the_json(held_out):
    content, page = held_out
    text = page.text.replace("\u2212", "-")
    for row in content["audit"]["summary"]:
        assert f"{format_value(row['lower'])} to {format_value(row['upper'])}" in text
    provenance = content["provenance"]
    assert all(digest in text for digest in provenance["hashes"].values())
    assert provenance["seeds"] == {"audit": 0, "sampler": 0}
    assert provenance["versions"]["fairbayes"] == fb.__version__
    assert content["certificate"]["risk"] == examples.fair().certify(people(1)).risk._asdict()


def test_the_cost_agrees_with_the_draws_own_errors(held_out):
    test = people(1)
    right = {}
    for stage, fit in (("before", examples.fit()), ("after", examples.fair())):
        says_yes = (fit.scores(test).values > 0).mean(axis=(0, 1))
        right[stage] = np.where(test["hired"] == "yes", says_yes, 1 - says_yes)
    cost = held_out[0]["cost"]
    (overall,) = [row for row in cost["changes"] if row["quantity"] == "all rows"]
    for stage in right:
        assert overall[stage] == pytest.approx(right[stage].mean())
    change = test.assign(change=right["after"] - right["before"]).groupby(GROUP)["change"].mean()
    assert cost["borne_most_by"] == change.idxmin()


def test_a_dask_table_gives_the_same_rates(held_out, tmp_path):
    table = dask.dataframe.from_pandas(people(1), npartitions=2)
    content = json.loads(examples.fair().report(tmp_path / "r.json", table).read_text())
    assert content["verdict"] == held_out[0]["verdict"]
    assert not content["certificate"]["issued"]


def test_training_rows_are_labelled_and_never_met(tmp_path):
    content, page = both(examples.fair(), tmp_path)
    assert content["verdict"]["outcome"] == "inconclusive"
    assert "1,200 training rows" in page.text
    assert not content["certificate"]["issued"]


def test_a_fit_that_did_not_converge_says_so_beside_the_verdict(tmp_path):
    fit = examples.fit()
    sample = replace(fit._state.sample, attrs={"converged": 0, "r_hat": np.nan})
    stuck = fb.Fit(replace(fit._state, sample=sample))
    content, page = both(stuck, tmp_path)
    assert (content["verdict"]["outcome"], content["cost"]) == (None, None)
    assert page.text.index("has not converged") < page.text.index("Rows audited")


def test_a_regression(tmp_path):
    model = fb.Model("proxy ~ skill + hired", people(0), sensitive=GROUP, loss="squared")
    fit = model.sample(500, cores=1, random_seed=0, progressbar=False)
    content, page = both(fit.project(fb.MeanPredictionParity(max_gap=0.1)), tmp_path, people(1))
    assert content["verdict"]["gaps"][0]["metric"] == "mean_prediction"
    assert "mean loss went from" in page.text


def test_an_audit_with_undefined_rates_and_exclusions(tmp_path):
    audit = audit_of({"a": (0, 200), "b": (90, 200), "c": (0, 0)})
    notion = fb.FalsePositiveRateParity(max_gap=0.05, exclude="c")
    content, page = both(audit, tmp_path, constraint=notion)
    assert content["verdict"]["outcome"] == "violated"
    assert content["data"]["excluded_groups"] == ["c"]
    assert "undefined: 'c' has no rows whose outcome is negative" in page.text
    assert page.sections == ["verdict", "established", "impact", "data", "rates", "provenance"]
    assert both(audit, tmp_path, constraint=notion)[0] == content


@pytest.mark.parametrize(("name", "message"), [("r.pdf", ".html or"), ("no/r.html", "no folder")])
def test_a_bad_destination_is_named(tmp_path, name, message):
    with pytest.raises(ParameterError, match=message):
        examples.fair().report(tmp_path / name)
    assert not list(tmp_path.iterdir())
