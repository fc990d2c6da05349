"""Descriptions in a terminal and in a notebook."""

import pandas as pd

from fairbayes._base.display import Description, Displayed, format_value

NAME = "<b>$5 & $6</b>\x1b[2J"


class Thing(Displayed):
    def _describe(self):
        table = pd.DataFrame({"n": [1200.0], "rate": [0.25]}, index=pd.Index([NAME], name="group"))
        return Description(NAME, [(NAME, NAME)], table, [NAME])


def test_names_stay_text():
    html, text = Thing()._repr_html_(), repr(Thing())
    assert html.count("&lt;b&gt;") == text.count("<b>$5 & $6</b>\\x1b[2J") == 5
    assert "<b>" not in html
    assert "\x1b" not in html + text
    assert "1,200  0.2500" in text


def test_a_small_number_is_not_shown_as_zero():
    assert [format_value(x) for x in (0.0, 2e-7, float("nan"))] == ["0.0000", "2e-07", "NaN"]
