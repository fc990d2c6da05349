"""Each row's strongest contributions, in the user's own words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import counted, listed, warn
from fairbayes._base.types import Label, TableLike
from fairbayes._design.schema import narrowed
from fairbayes._fitted.explaining import Contributions, contributions_of
from fairbayes._fitted.predicting import Predictor
from fairbayes._fitted.state import FitState
from fairbayes._tables.levels import position_of
from fairbayes._tables.table import Lazy
from fairbayes._tables.values import text_of
from fairbayes.errors import ParameterError

# A contribution that is smaller, beside the row's largest, is what rounding leaves of 0.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Ranking:
    """The ``top`` contributions that lead towards an ``adverse`` label, or else the largest.

    ``sign`` is that of such a contribution, and 0 where either will do.
    """

    contributions: Contributions
    top: int
    names: dict[str, str]
    sign: int

    @classmethod
    def of(
        cls,
        fit: FitState,
        top: int,
        names: Mapping[str, str] | None,
        reference: TableLike | None,
        sign: int,
    ) -> Ranking:
        top, contributions = checks.count("top", top), contributions_of(fit, reference, None)
        return cls(contributions, top, _checked(names, contributions.names), sign)

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """By row and rank, the reason and its contribution: None and NaN where there is none."""
        terms, figures = self.contributions.figures(frame)
        # Terms that the user gives one name are one reason.
        places, words = pd.Index([self.names.get(term, term) for term in terms]).factorize()
        reasons = words.to_numpy(object)
        values = figures[..., 0] @ np.eye(len(reasons))[places]
        strength = self.sign * values if self.sign else np.abs(values)
        order = np.argsort(-strength, axis=1, kind="stable")[:, : self.top]
        found = np.take_along_axis(values, order, axis=1)
        if not self.sign:
            return reasons[order], found
        largest = np.abs(values).max(axis=1, initial=0, keepdims=True)
        counts = self.sign * found > _ROUNDING * largest
        if lacking := int((~counts.any(axis=1)).sum()):
            warn(
                f"No reason is given for {counted(lacking, 'refused row')}: no term is worse than "
                "in the reference. Pass rows that were approved as reference=."
            )
        given = reasons[order]
        given[~counts], found[~counts] = None, np.nan
        return given, found


def _checked(names: Mapping[str, str] | None, terms: list[str]) -> dict[str, str]:
    if names is None:
        return {}
    has_words = isinstance(names, Mapping) and all(isinstance(w, str) for w in names.values())
    if not has_words or not all(words.strip() for words in names.values()):
        raise ParameterError(
            'names gives each term its words, as in {"income": "Income too low"}. Pass such a '
            "dict, without empty text."
        )
    if unknown := [term for term in names if term not in terms]:
        raise ParameterError(
            f"names has words for {listed(unknown)}, but the fit's terms are {listed(terms, 50)}. "
            "Correct or remove those."
        )
    return dict(names)


def adverse_sign(fit: FitState, adverse: Label | None) -> int:
    """1 if the label that refuses a row is the positive one, and otherwise -1."""
    fit.require_classifier("A reason for a refusal")
    labels = fit.recipe.schema.labels
    assert labels is not None
    both = [labels.negative, labels.positive]
    place = 0 if adverse is None else position_of(adverse, list(map(text_of, both)))
    if place < 0:
        raise ParameterError(f"adverse is {adverse!r}. Pass one of the labels, {listed(both)}.")
    return 1 if place else -1


def adverse_reasons(
    fit: FitState,
    data: TableLike,
    *,
    top: int,
    names: Mapping[str, str] | None,
    reference: TableLike | None,
    adverse: Label | None = None,
) -> pd.DataFrame | Lazy:
    """A line for each reason of each row to which the vote gives the ``adverse`` label."""
    schema = fit.recipe.schema
    ranking = Ranking.of(fit, top, names, reference, adverse_sign(fit, adverse))
    votes = Predictor(fit.posterior, fit.recipe.loss, "vote_share")
    table = narrowed(schema.table(data), schema.predictor_roles)
    like = _lines(table.empty.index, np.empty((0, 0), object), np.empty((0, 0)))
    found = table.map(partial(_of_refused, ranking, votes), like, one_to_one=False)
    return cast("pd.DataFrame | Lazy", found)


def _of_refused(
    ranking: Ranking, votes: Predictor, frame: pd.DataFrame, first: int
) -> pd.DataFrame:
    refused = frame[(np.asarray(votes(frame)) > 0.5) == (ranking.sign > 0)]
    return _lines(refused.index, *ranking(refused))


def _lines(index: pd.Index, reasons: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """A refused row without any reason keeps one line, so that it is not taken for approved."""
    rows, ranks = np.nonzero(~np.isnan(values) | (np.arange(values.shape[1]) == 0))
    columns = {
        "rank": ranks + 1,
        "reason": pd.array(reasons[rows, ranks], dtype="string"),
        "contribution": values[rows, ranks],
    }
    return pd.DataFrame(columns, index[rows])
