"""The plots of a monitor and of changes draw their tables' own numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import ParameterError
from tests.audit.test_monitor import PARITY, RECALL, audit_of, months
from tests.report import examples


def test_a_monitor():
    table = months().assign(month=lambda t: t.month.map(r"$\frac {}$".format))
    monitor = audit_of(table).monitor([PARITY, RECALL])
    gaps, _, evidence = fb.plot_monitor(monitor)
    own = monitor.table.query("metric == 'selection_rate'")
    before, after, limit, alarm = gaps.lines
    np.testing.assert_allclose([*before.get_ydata(), *after.get_ydata()], own.estimate)
    assert (limit.get_ydata()[0], alarm.get_xdata()[0]) == (0.05, 3)
    np.testing.assert_allclose(evidence.lines[0].get_ydata()[:3], own.evidence[:3])
    gaps.figure.canvas.draw()  # The periods' names are no mathematics.
    with pytest.raises(ParameterError, match="needs 3 axes"):
        fb.plot_monitor(monitor, ax=plt.subplots()[1])


def test_changes_of_decisions_and_of_prices():
    table = examples.fair().changes(examples.people(1))
    lost, gained = fb.plot_changes(table).containers
    np.testing.assert_allclose(lost.datavalues, -table.share_lost)
    np.testing.assert_allclose(gained.datavalues, table.share_gained)
    prices = pd.DataFrame([[9, -4, -1, 2, 3, 8]], ["a"], ["n", "5%", "25%", "50%", "75%", "95%"])
    ax = fb.plot_changes(prices)
    assert [one.get_segments()[0][:, 0].tolist() for one in ax.collections] == [[-4, 8], [-1, 3]]
    assert ax.lines[0].get_xdata()[0] == 2
    with pytest.raises(ParameterError, match=r"Fit\.changes"):
        fb.plot_changes(examples.fair())
