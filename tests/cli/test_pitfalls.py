"""Small inputs that other tools showed wrongly."""

import json

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.report import examples


@pytest.mark.parametrize(("kind", "label"), [("hist", "100% at 0.25"), ("forest", "100%")])
def test_every_projected_draw_has_the_same_value(kind, label, tmp_path):
    pinned = examples.fit().project(fb.ConvexSet(lambda t: [t[2] == 0.25]), var_name="theta")
    ax = plt.Figure().subplots()
    fb.plot_projection(pinned, coefs=["proxy"], kind=kind, ax=ax)
    assert [text.get_text() for text in ax.texts] == [label]
    content = json.loads(pinned.report(tmp_path / "r.json").read_text())
    assert content["cost"]["changes"]


def test_a_vote_share_is_never_called_a_probability(tmp_path, capsys):
    examples.fair().save(tmp_path / "f.nc")
    examples.people(1, 5)[["skill", "proxy"]].to_csv(tmp_path / "t.csv", index=False)
    main(["predict", str(tmp_path / "f.nc"), str(tmp_path / "t.csv")])
    assert capsys.readouterr().out.splitlines()[0] == "skill,proxy,prediction,vote_share"


def test_a_group_with_no_negatives_does_not_pass_the_check(tmp_path, capsys):
    table = pd.DataFrame({"y": [0] * 400 + [1] * 3, "p": 0, "g": ["a", "b"] * 200 + ["c"] * 3})
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--outcome y --prediction p --sensitive g --notion false-positive-rate --max-gap 0.1"
    command = ["audit", str(tmp_path / "t.csv"), *options.split(), "--check"]
    assert main(command) == 4
    assert "'c' has no rows whose outcome is negative" in capsys.readouterr().out
    assert main([*command, "--exclude", "c"]) == 0
