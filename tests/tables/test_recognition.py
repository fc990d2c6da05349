"""Rows are known again however they come back, and new ones raise no alarm."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairbayes._tables import memory
from fairbayes._tables.hashing import hash_table
from fairbayes._tables.memory import RowMemory
from fairbayes._tables.recognition import Seen, count_repetition, find_overlap


def remembered(table):
    weights = table["w"].to_numpy(float) if "w" in table else np.ones(len(table))
    return RowMemory.of(hash_table(dict(table.items()), len(table), "w"), table.index, weights)


def in_memory(table):
    return Seen.of(remembered(table))


def as_saved(table):
    seen = in_memory(table)
    return Seen(seen.rows, seen.checksum, seen.sketch)


def overlap(offered, training, seen=in_memory):
    return find_overlap(remembered(offered), seen(training), "training")


def measured(n, seed, columns=3, scale=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(shift + scale * rng.normal(size=(n, columns))).add_prefix("x")
    return table.assign(y=rng.random(n) < 0.4, g=rng.choice(["a", "b"], n))


def discrete(n, seed, levels=3):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.geometric(1 / levels, n).clip(0, 3 * levels)}).assign(
        y=rng.random(n) < 0.4, g=rng.choice(["a", "b"], n)
    )


def shuffled(table):
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def test_hashes_are_those_that_saved_fits_hold():
    table = pd.DataFrame({"x": [0.1, -0.0, 3e300], "g": ["A b", "011", "true"], "k": [1, 2, 3]})
    exact, rough = hash_table(dict(table.items()), 3)
    assert exact.tolist() == [0xCA4E94E70D31AA47, 0x9E1B0E540AE44264, 0xA04516BB7C31FEE3]
    assert rough.tolist() == [0x9E3A2728EBEEB5E7, 0xD5775B3B065F200B, 0x2D497448420225A2]


HARMLESS = {
    "float32": lambda t: t.astype(dict.fromkeys(["x0", "x1", "x2"], "float32")),
    "four decimals": lambda t: t.round(4),
    "other units and back": lambda t: t.assign(x0=t.x0 * 2.54 / 2.54 + 1e-9),
    "text": lambda t: t.astype(str),
    "a part": lambda t: t[:800].round(6),
    "among others": lambda t: pd.concat([t, measured(len(t), 9)]).round(6),
}


@pytest.mark.parametrize("seen", [in_memory, as_saved])
@pytest.mark.parametrize("change", HARMLESS)
def test_training_rows_are_known_after_a_harmless_change(change, seen):
    training = measured(2000, 0)
    assert overlap(shuffled(HARMLESS[change](training)), training, seen)
    assert not overlap(shuffled(HARMLESS[change](measured(2000, 1))), training, seen)


@pytest.mark.parametrize("levels", [1, 3, 30])
def test_a_whole_discrete_table_is_known_by_its_labels(levels):
    whole = discrete(3000, 0, levels)
    training = whole.sample(frac=0.7, random_state=0)
    assert "2,100 of these 3,000" in overlap(whole, training).words
    assert not overlap(whole.drop(training.index), training)
    assert not overlap(discrete(3000, 1, levels), training)


def test_copies_on_both_sides_of_a_split_are_found():
    doubled = shuffled(pd.concat([measured(1500, 0)] * 2))
    assert "each row 2 times" in overlap(doubled[2000:], doubled[:2000]).words
    assert not overlap(pd.concat([measured(500, 1)] * 2), doubled)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**30),
    sizes=st.tuples(*[st.sampled_from([40, 400, 4000])] * 2),
    kind=st.sampled_from(["discrete", "measured", "drifted", "population", "designed", "counts"]),
    width=st.sampled_from([1, 2, 5, 40]),
)
def test_new_rows_raise_no_alarm(seed, sizes, kind, width):
    def draw(n, k):
        if kind == "population":
            return measured(300 * width, seed).sample(n, replace=True, random_state=seed + k)
        if kind == "designed":
            return discrete(n, seed + k).assign(x=np.arange(n) % width, g=np.arange(n) % 2)
        if kind == "counts":
            return discrete(n, seed + k, width).value_counts().rename("w").reset_index()
        if kind == "discrete":
            return discrete(n, seed + k, width)
        drift = {"scale": 0.5, "shift": 1.0} if kind == "drifted" and k else {}
        return measured(n, seed + k, min(width, 3), **drift)

    training, new = draw(sizes[0], 0), draw(sizes[1], 1)
    for seen in (in_memory, as_saved):
        assert not overlap(new, training, seen)
        assert count_repetition(remembered(new), seen(training)) == 1


@pytest.mark.parametrize("seen", [in_memory, as_saved])
@pytest.mark.parametrize("make", [measured, lambda n, seed: discrete(n, seed, 30)])
@pytest.mark.parametrize("copies", [2, 10])
def test_a_bad_join_is_counted(make, copies, seen):
    joined = shuffled(pd.concat([make(300, 1)] * copies))
    assert count_repetition(remembered(joined), seen(make(3000, 0))) == pytest.approx(copies)


def test_uneven_repeats_count_as_their_design_effect():
    copies = np.random.default_rng(0).integers(1, 8, 400)
    joined = measured(400, 1).loc[np.repeat(np.arange(400), copies)]
    found = count_repetition(remembered(joined), in_memory(measured(3000, 0)))
    assert found == pytest.approx(copies @ copies / copies.sum())


def test_a_sketch_says_little_of_one_row():
    training, others = measured(20_000, 0), measured(20_000, 1)
    sketch, error = in_memory(training).sketch, 0.5 / np.sqrt(20_000)
    assert len(sketch.signs) * 8 <= len(training) / 4
    assert sketch.agreeing(remembered(training).rough) / 20_000 < 0.7 + 4 * error
    assert sketch.agreeing(remembered(others).rough) / 20_000 == pytest.approx(0.5, abs=4 * error)


@pytest.mark.parametrize("patterns", [30, 3000, 10**5, 10**9])
def test_a_bounded_memory_knows_training_rows_from_new_ones(patterns, monkeypatch):
    monkeypatch.setattr(memory, "_REMEMBERED", 2000)
    rng, n = np.random.default_rng(patterns), 40_000
    old, new = (
        pd.DataFrame({"x": one}).astype(str).add("!") for one in rng.integers(patterns, size=(2, n))
    )
    seen = Seen.of(RowMemory.total([remembered(old[i::4]).sampled(n) for i in range(4)]))
    assert len(seen.detail.hashes) < 3 * 2000
    assert not find_overlap(remembered(new), seen, "training")
    assert count_repetition(remembered(new), seen) == 1
    assert find_overlap(remembered(shuffled(old)), seen, "training")
    if patterns > n:
        assert find_overlap(remembered(shuffled(old[:2000])), seen, "training")
