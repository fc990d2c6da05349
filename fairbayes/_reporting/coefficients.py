"""What a report says about the coefficients before and after projection."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._base.rows import flat
from fairbayes._fitted.intervals import coefficient_intervals, has_estimated_set
from fairbayes._fitted.state import FitState
from fairbayes._report.content import Content
from fairbayes.errors import ConstraintError, ParameterError, ProjectionError, TrainingDataError


def coefficient_changes(fit: FitState, prob: float) -> Content:
    """Each coefficient's mean and interval at both stages, and which changed sign."""
    source, loss = fit.recipe.source, fit.recipe.loss
    shown, units = source.shown(is_projected=fit.projection is not None), source.units(loss)
    table = pd.DataFrame({"coefficient": fit.recipe.schema.design.names[shown]})
    if table.empty:
        summary = "The projection moved the scores themselves, which have no coefficients."
        return {"summary": summary, "scale": "coefficients", "intervals": "", "table": table}
    for stage, draws in (("before", fit.sample.theta), ("after", fit.theta)):
        values = source.reported(flat(draws), loss)[:, shown]
        table[stage] = values.mean(axis=0)
        ends = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        table[f"{stage}_lower"], table[f"{stage}_upper"] = ends
    about = f"The {100 * prob:g}% intervals are the draws' own."
    if has_estimated_set(fit):
        try:
            whole = coefficient_intervals(fit, prob)
        except (ConstraintError, ParameterError, ProjectionError, TrainingDataError) as error:
            about += (
                " After projection they are too narrow: they leave out the uncertainty of a set "
                f"that was built from the training rows. Wider ones could not be made. {error}"
            )
        else:
            table[["after_lower", "after_upper"]] = whole[["lower", "upper"]].to_numpy()
            about = (
                f"The {100 * prob:g}% intervals after projection include the uncertainty of the "
                "set, which was built from the training rows."
            )
    # A coefficient that a set holds at 0 lands there only to the solver's precision.
    clear = table["after"].abs() > 1e-6 * (table["before_upper"] - table["before_lower"])
    table["sign_changed"] = (table["before"] * table["after"] < 0) & clear
    turned = table.loc[table["sign_changed"], "coefficient"].tolist()
    summary = f"The sign changed for {listed(turned)}." if turned else "No sign changed."
    if units == "correction":
        summary = "These terms of the correction were added to the scores."
    return {
        "summary": summary,
        "scale": "direction" if units == "direction" else "coefficients",
        "intervals": about,
        "table": table,
    }
