"""Checked rows as arrays: the form in which data passes between the layers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from fairbayes._base.held_effects import HeldEffects

UNKNOWN = "(not known)"
"""The label of rows whose group is not known. They have totals, but are never compared."""


def is_known(name: str) -> bool:
    """Whether a group, or an intersection in every one of its columns, is a real one."""
    return UNKNOWN not in name


@dataclass(frozen=True)
class Strata:
    """Every one of ``groups`` within every stratum of ``names``, whether or not it has rows there.

    Group ``g`` of stratum ``s`` is at the position ``s * len(groups) + g``. Only groups of the
    same stratum are ever compared.
    """

    names: tuple[str, ...]
    groups: tuple[str, ...]

    @property
    def crossed(self) -> tuple[str, ...]:
        """A name for each position, for messages."""
        return tuple(f"{group} in {name}" for name in self.names for group in self.groups)

    @property
    def positions(self) -> np.ndarray:
        """The positions, of shape (strata, groups)."""
        return np.arange(len(self.names) * len(self.groups)).reshape(len(self.names), -1)


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's group, as an index into ``names``. A named group may have no rows.

    With ``strata``, a group within a stratum counts as a group: ``codes`` are its positions, and
    ``names`` are ``strata.crossed``. ``columns`` are those whose intersections the groups are, if
    they have names.
    """

    codes: np.ndarray
    names: tuple[str, ...]
    strata: Strata | None = None
    columns: tuple[str, ...] = ()

    def within(self, control: Groups) -> Groups:
        """These groups within the strata that ``control`` gives the same rows."""
        strata = Strata(control.names, self.names)
        codes = control.codes.astype(np.intp) * len(self.names) + self.codes
        return Groups(codes, strata.crossed, strata, self.columns)

    def pooled(self) -> Groups:
        """The groups without their strata."""
        if self.strata is None:
            return self
        return Groups(self.codes % len(self.strata.groups), self.strata.groups, None, self.columns)


@final
@dataclass(frozen=True, eq=False)
class Sampling:
    """How some rows were sampled, if not one by one with equal chances.

    The rows' weights are then their frequencies times any sampling weights, at any one scale.

    Attributes
    ----------
    clusters : ndarray of integers, or None
        Each row's cluster, the same in every block of a table. None if each copy is its own.
    copies : ndarray
        How many rows each stands for in the sample: its frequency. It is 0 where the weight is.
    unevenness : ndarray, optional
        The mean square of the copies' weights over their squared mean, if they are not equal.
    """

    clusters: np.ndarray | None
    copies: np.ndarray
    unevenness: np.ndarray | None = None

    def take(self, index: np.ndarray | slice) -> Sampling:
        return Sampling(
            None if self.clusters is None else self.clusters[index],
            self.copies[index],
            None if self.unevenness is None else self.unevenness[index],
        )

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """The sum of the squared weights of each row's copies."""
        squares = weights**2 / np.maximum(self.copies, 1)
        return squares if self.unevenness is None else squares * self.unevenness


@dataclass(frozen=True, eq=False)
class Rows:
    """A finite float64 design with its outcomes. A row's score is ``X @ theta + offset``.

    ``X`` is sparse if its design is ``wide``.
    For classification ``y`` holds 0.0 and 1.0, and a score above 0 predicts 1. ``weights`` are
    frequencies, and are ones when the user gave none. ``offset`` is None when there is none.
    ``unknown`` holds the predictors of ``UnknownEffects``, and is None unless a level is new.
    ``sampling`` is None unless the rows have clusters or sampling weights. ``chances`` has a column
    for each known group, if the other rows' groups are to be estimated. Only a projection's rows
    have ``held`` effects.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: Groups | None = None
    offset: np.ndarray | None = None
    unknown: np.ndarray | None = None
    sampling: Sampling | None = None
    chances: np.ndarray | None = None
    held: HeldEffects | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n(self) -> float:
        """The sample size: the sum of the frequency weights."""
        return float(self.weights.sum())

    @property
    def copies(self) -> np.ndarray:
        """The weights without any sampling weights."""
        return self.weights if self.sampling is None else self.sampling.copies

    def take(self, index: np.ndarray | slice) -> Rows:
        """The rows at ``index``, with the same group names."""
        groups = self.groups
        return Rows(
            self.X[index],
            self.y[index],
            self.weights[index],
            None if groups is None else replace(groups, codes=groups.codes[index]),
            None if self.offset is None else self.offset[index],
            None if self.unknown is None else self.unknown[index],
            None if self.sampling is None else self.sampling.take(index),
            None if self.chances is None else self.chances[index],
            None if self.held is None else self.held.take(index),
        )

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Scores of shape (rows,) for one ``theta``, or (draws, rows) for a stack of them."""
        scores = theta @ self.X.T
        return scores if self.offset is None else scores + self.offset


def flat(theta: np.ndarray) -> np.ndarray:
    """Chains laid end to end."""
    return theta.reshape(-1, theta.shape[-1])
