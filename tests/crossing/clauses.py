"""One tolerance of a policy, as a notion and as a command's options."""

from dataclasses import dataclass, replace

import fairbayes as fb

# For each metric: its notion, and that notion's name on the command line.
_NOTIONS = {
    "selection_rate": (fb.DemographicParity, "demographic-parity"),
    "false_positive_rate": (fb.FalsePositiveRateParity, "false-positive-rate"),
    "true_positive_rate": (fb.TruePositiveRateParity, "true-positive-rate"),
    "mean_prediction": (fb.MeanPredictionParity, "mean-prediction"),
}


@dataclass(frozen=True)
class Clause:
    metric: str
    measure: str
    value: float
    by: str | None = None

    @property
    def sign(self):
        """1 if the value bounds a figure from above, and -1 if from below."""
        return 1 if self.measure.startswith("max") else -1

    def with_room(self, room):
        """Looser for a ``room`` above 1, and tighter below."""
        values = {"max_gap": room * self.value, "max_rate": 1 - (1 - self.value) ** room}
        return replace(self, value=round(values.get(self.measure, self.value**room), 6))

    @property
    def notion(self):
        return _NOTIONS[self.metric][0](**{self.measure: self.value}, by=self.by)

    @property
    def options(self):
        by = ["--by", self.by] if self.by else []
        tolerance = [f"--{self.measure.replace('_', '-')}", self.value]
        return ["--notion", _NOTIONS[self.metric][1], *by, *tolerance]
