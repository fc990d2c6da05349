"""A saved source, joined again with the user's code once that is known to be the same."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import listed
from fairbayes._base.records import Arrays, require
from fairbayes._design.schema import Schema
from fairbayes._losses.base import Loss
from fairbayes._pymc.bambi_scorer import BambiScorer
from fairbayes._pymc.sampled import account_of_model
from fairbayes._pymc.scorer import Inputs, PyMCScorer
from fairbayes._sources.design import (
    ExternalDesign,
    ExternalSchema,
    Subspace,
    columns_named,
    with_design,
)
from fairbayes._sources.external import SAME_CODE
from fairbayes._sources.levels import Level, levels_in
from fairbayes._sources.link import ProbabilityLink
from fairbayes._sources.probing import MADE_UP_ROWS, agree, read_made_up
from fairbayes._sources.reading import ScoreReading, read_model
from fairbayes._sources.saved import SavedSource, read_posterior, read_subspace
from fairbayes._sources.scorers import FunctionScorer, ScoreFunction, Scorer, run
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import bambi
    import pymc
    import xarray as xr

_NEEDS = {"scores": ("scores",), "pymc": ("model", "inputs"), "bambi": ("model",)}


@dataclass(frozen=True)
class Code:
    """What ``load`` was given."""

    scores: ScoreFunction | None
    model: pymc.Model | bambi.Model | None
    inputs: Inputs | None

    def require(self, kind: str | None) -> None:
        given = tuple(name for name, value in vars(self).items() if value is not None)
        if kind is None and given:
            raise ParameterError(
                f"This fit is all in its file, and needs no code. Drop {given[0]}=."
            )
        if kind is not None and given != _NEEDS[kind]:
            arguments = ", ".join(f"{name}=..." for name in _NEEDS[kind])
            raise ParameterError(
                f"This fit came from fb.from_{kind}, and a saved fit holds no code. Give it back "
                f"in Python, with fb.load(path, {arguments})."
            )


@dataclass(frozen=True, eq=False)
class StoredSource:
    """A file's ``source``, checked. Nothing of the user's is called until :meth:`attach`."""

    saved: SavedSource
    posterior: xr.Dataset | None
    subspace: Subspace | None
    group_means: np.ndarray
    example: np.ndarray | None

    @property
    def kind(self) -> str:
        return self.saved.kind

    @property
    def size(self) -> int:
        return len(self.saved.names)

    def attach(self, schema: Schema, code: Code, has_rows: bool, loss: Loss) -> ExternalSchema:
        """The schema with the user's code in it, if that gives the stored scores."""
        saved, scorer = self.saved, self._scorer(code)
        design = ExternalDesign(
            factors=schema.design.factors,
            columns=columns_named(list(saved.names)),
            scorer=scorer,
            inputs=saved.inputs,
            shape=saved.shape,
            made_up=saved.made_up_rows,
            levels=self._levels(scorer),
            reading=self._reading(scorer, schema, loss),
            subspace=self.subspace,
            group_means=self.group_means,
        )
        if self.example is not None:
            _check_example(design, self.example, is_of_format_2=saved.reading is None)
        elif not has_rows:
            raise ParameterError(
                "This fit's code could not score the made-up rows by which it would be known "
                "again. Also pass the training rows, as data=, to check it on those."
            )
        return with_design(ExternalSchema, schema, design)

    def _scorer(self, code: Code) -> Scorer:
        if code.scores is not None:
            return FunctionScorer(code.scores)
        assert self.posterior is not None
        options, names = self.saved.options, self.saved.var_names
        if code.inputs is not None:
            score = options["score"]
            return PyMCScorer(
                code.model, self.posterior, score=score, inputs=code.inputs, var_names=names
            )
        scorer = BambiScorer(code.model, self.posterior)
        if (scorer.var_names, scorer.options) != (names, options):
            raise ParameterError(
                f"The fit has the terms {listed(names, 12)} and the {options['link']} link, and "
                f"this model differs. {SAME_CODE}"
            )
        return scorer

    def _reading(self, scorer: Scorer, schema: Schema, loss: Loss) -> ScoreReading:
        if (saved := self.saved.reading) is not None:
            return ScoreReading(saved.sign, saved.link and ProbabilityLink(saved.tilt, saved.link))
        if schema.labels is None:
            return ScoreReading()
        if isinstance(scorer, BambiScorer):
            link = ProbabilityLink(name="probit" if scorer.link == "probit" else "logit")
            return ScoreReading(1 if scorer.models(schema.labels.positive) else -1, link)
        if not isinstance(scorer, PyMCScorer):
            return ScoreReading(link=ProbabilityLink())
        with suppress(ParameterError):  # The fit still decides as it did, without probabilities.
            return read_model(account_of_model(scorer), loss, None)
        return ScoreReading()

    def _levels(self, scorer: Scorer) -> dict[str, tuple[Level, ...]]:
        if self.saved.levels is not None:
            return self.saved.levels
        if isinstance(scorer, BambiScorer):
            return levels_in(scorer.model.data[list(scorer.columns)], scorer.groupings)
        # The made-up rows hold a category's every level, and text's too unless they are full.
        example = read_made_up(self.saved.made_up_rows)
        return {
            name: levels
            for name, levels in levels_in(example).items()
            if len(levels) < MADE_UP_ROWS or example[name].dtype == "category"
        }


def _check_example(design: ExternalDesign, stored: np.ndarray, *, is_of_format_2: bool) -> None:
    scores = design.reading.sign * run(design.scorer, design.example)
    if agree(scores, stored):
        return
    if is_of_format_2 and design.bambi and agree(-scores, stored):
        raise ParameterError(
            "This fit was saved with its labels inverted, as earlier releases did for a "
            "categorical outcome of 0 and 1. Make it again with fb.from_bambi."
        )
    raise ParameterError(f"This code does not give the fit's stored scores. {SAME_CODE}")


def read_source(saved: SavedSource, arrays: Arrays, schema: Schema) -> StoredSource:
    """``schema`` holds the correction's design, or an intercept."""
    means, shape = (
        arrays["source/group_means"],
        (len(schema.group_names) or 1, len(saved.names) + 1),
    )
    require(means.shape == shape, "its means are ragged")
    return StoredSource(
        saved=saved,
        posterior=read_posterior(saved, arrays),
        subspace=read_subspace(saved, arrays, schema.design),
        group_means=means,
        example=arrays.get("source/example"),
    )
