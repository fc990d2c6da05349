"""Whatever is read as an affine score has PyTensor's own value."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from fairbayes._pymc import structure
from fairbayes._pymc.structure import ValueLayout, is_affine, read_affine

X = np.random.default_rng(0).normal(size=(4, 4))
AFFINE = [
    lambda t: X @ t,
    lambda t: (10 * X).astype("int8") @ t - np.arange(4, dtype="uint8"),
    lambda t: t * np.array([True, False, True, True]),
    lambda t: pt.cumsum(t),
    lambda t: pt.cumsum(t.reshape((2, 2)), axis=0).T.flatten(),
    lambda t: t[::-1] / np.float32(3),
    lambda t: t[[0, 0, 3, -1]],
    lambda t: pt.set_subtensor(t[1:3], 2.0),
    lambda t: pt.inc_subtensor(t[[0, 0]], t[2:]),
    lambda t: pt.concatenate([t[2:], pt.ones(1), t.mean(keepdims=True)]),
    lambda t: pt.stack([t[1], t[0], t.sum(), -t[3]]),
    lambda t: (X[None] @ t[None, :, None]).ravel(),
    lambda t: pt.full_like(t, t[0]) + pt.zeros_like(t, dtype="int64"),
]
OTHER = [
    lambda t: pt.cumprod(t),
    lambda t: t + t.sum(dtype="int64"),
    lambda t: t + t.sum(dtype="float64", acc_dtype="float64") * t[0],
    lambda t: pt.set_subtensor(pt.zeros(4, dtype="int64")[:], t) * 1.0,
    lambda t: t * t[t > -500].shape[0],
    lambda t: t // 2,
    lambda t: t % 1000,
    lambda t: 1 / (t + 0.1),
    lambda t: pt.sort(t),
    lambda t: t[pt.argsort(t)],
    lambda t: pt.maximum(t, -1e4),
    lambda t: t.astype("int32") * 1.0,
    lambda t: t.prod() + t,
]


def read(*steps):
    """The reading, and the function that PyTensor makes of the same steps."""
    with pm.Model() as model:
        score = pm.Normal("t", shape=4)
    value = given = pt.dvector(shape=(4,))
    for step in steps:
        score, value = step(score), step(value)
    function = pytensor.function([given], value, mode=pytensor.compile.Mode("py", None))
    return read_affine(model, score, ValueLayout(model, {"t": np.zeros(4)})), function


@pytest.mark.parametrize("step", OTHER)
def test_the_graph_alone_rules_out_what_is_not_affine(step):
    t = pt.dvector(shape=(4,))
    assert not is_affine(X @ step(t), [t])


def test_any_reading_has_pytensors_value_at_random_points():
    rng = np.random.default_rng(0)
    for _ in range(80):
        steps = [rng.choice(AFFINE if rng.random() < 0.85 else OTHER) for _ in range(3)]
        with np.errstate(all="ignore"):
            reading, function = read(*steps)
        assert reading is not None or set(steps) & set(OTHER)
        for point in () if reading is None else rng.standard_cauchy((5, 4)) * 100:
            found = reading[0] @ point + (0 if reading[1] is None else reading[1])
            np.testing.assert_allclose(found, function(point), rtol=1e-9, atol=1e-7)


def test_a_reading_that_pytensors_values_contradict_is_dropped(monkeypatch):
    monkeypatch.setattr(structure, "is_affine", lambda score, inputs: True)
    assert read(pt.cumprod)[0] is None


def test_a_large_offset_does_not_blur_a_small_slope():
    np.testing.assert_allclose(read(lambda t: 1e-8 * X @ t + 1e9)[0][0], 1e-8 * X, rtol=1e-8)
