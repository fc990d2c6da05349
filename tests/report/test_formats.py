"""Each version of the JSON report keeps the keys of the last, with their meaning.

`python -m tests.report.test_formats` writes the samples of the present version.
"""

import json
from pathlib import Path

import pytest

import fairbayes as fb
from tests.report import examples

SAMPLES = Path(__file__).with_name("samples")
# These say when and with what a report was written.
CIRCUMSTANCES = ("format_version", "date", "versions")


def audit_report(path, **period):
    table = examples.people(0, 600)
    groups = table[examples.GROUP].eq(examples.SCRIPT).map({True: "a", False: "b"})
    audit = fb.audit(None, table.proxy > 0, sensitive_features={"group": groups}, **period)
    return json.loads(audit.report(path, constraint=fb.DemographicParity(max_gap=0.1)).read_text())


def fit_report(path):
    return json.loads(examples.met().report(path, examples.people(1)).read_text())


def monitor_report(path):
    return audit_report(path, period=[1, 2, 3] * 200)


def first_entries(value):
    """A fit's report is long, so its sample has only the start of each list."""
    if isinstance(value, dict):
        return {key: first_entries(one) for key, one in value.items()}
    return [first_entries(one) for one in value[:1]] if isinstance(value, list) else value


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    kept = (leaves(one, (*path, key)) for key, one in entries if key not in CIRCUMSTANCES)
    return {key: one for found in kept for key, one in found.items()}


def sample(name):
    return leaves(json.loads((SAMPLES / f"{name}.json").read_text(encoding="utf-8")))


def but_for_rounding(values):
    return {key: pytest.approx(one) if type(one) is float else one for key, one in values.items()}


def test_an_audit_gives_every_value_of_version_2(tmp_path):
    content, old = audit_report(tmp_path / "r.json"), sample("audit_2")
    new = leaves(content)
    assert content["format_version"] == 3
    assert new["verdict", "reason"].startswith(old.pop(("verdict", "reason")))
    assert {key: new[key] for key in old} == but_for_rounding(old)


def test_a_fit_gives_every_key_of_version_2_and_just_those_of_version_3(tmp_path):
    new = leaves(first_entries(fit_report(tmp_path / "r.json")))
    kinds = [
        {key: type(one) for key, one in found.items() if "versions_at_sampling" not in key}
        for found in (sample("fit_2"), new, sample("fit_3"))
    ]
    assert kinds[0].items() <= kinds[1].items() == kinds[2].items()


def test_a_monitor_gives_the_values_of_version_3(tmp_path):
    new = leaves(monitor_report(tmp_path / "r.json"))
    assert new == but_for_rounding(sample("monitor_3"))


if __name__ == "__main__":
    monitor_report(SAMPLES / "monitor_3.json")
    shortened = first_entries(fit_report(SAMPLES / "fit_3.json"))
    (SAMPLES / "fit_3.json").write_text(json.dumps(shortened, indent=2) + "\n", encoding="utf-8")
