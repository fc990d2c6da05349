import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks.trees import accuracy_at


@pytest.mark.parametrize("common", [0.0, 0.03, 0.1, 0.5])
def test_the_accuracy_at_a_gap_is_the_best_mixtures(common):
    rng = np.random.default_rng(0)
    gaps = np.append(rng.uniform(0.01, 0.2, 7), 0)
    accuracies = 0.6 + np.sqrt(gaps) / 3 + rng.normal(0, 0.02, 8)
    best = linprog(-accuracies, [gaps], [common], [np.ones(8)], [1])
    assert accuracy_at(gaps, accuracies, common) == pytest.approx(-best.fun)
