"""A saved learner, built again and used only if it gives the scores that the file holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._base.messages import warn
from fairbayes._base.records import Arrays, require
from fairbayes._design.schema import Schema
from fairbayes._sources.learners.archive import require_skops, restore
from fairbayes._sources.learners.columns import LearnedColumns
from fairbayes._sources.learners.features import FeatureColumns
from fairbayes._sources.learners.frames import read_frame
from fairbayes._sources.learners.held import HeldColumns
from fairbayes._sources.learners.releases import other_releases
from fairbayes._sources.learners.saved import SavedLearner
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes._sources.learners.scores import CrossFit, cause_of
from fairbayes._sources.probing import agree
from fairbayes.errors import FairbayesWarning, FileFormatError

_SAME_RELEASES = (
    "Its libraries are the releases that it was saved with. Check that any class or function of "
    "your own can be imported, and has not changed; or else save the fit again."
)


@dataclass(frozen=True, eq=False)
class StoredLearner:
    """A file's ``learner``. ``example`` is the design of the ``made_up`` rows, as it was saved."""

    saved: SavedLearner
    archive: bytes
    made_up: pd.DataFrame
    example: np.ndarray

    def attach(self, plain: Schema, trusted: list[str]) -> LearnedSchema:
        """The schema with the learner in it, or an error that says what to install."""
        require_skops()
        try:
            schema = self.rebuilt(plain, trusted)
        except FileFormatError:
            raise
        except Exception as error:  # Another release of a library may fail in any way.
            remedy = other_releases(self.saved.releases, underneath=True) or _SAME_RELEASES
            raise FileFormatError(
                f"This fit's learner cannot be used here: {cause_of(error)}. {remedy}"
            ) from error
        if others := other_releases(self.saved.releases, underneath=False):
            warn(
                f"This fit's learner was saved with other libraries. It gives its stored scores "
                f"for {len(self.made_up)} made-up rows, but other rows were not checked. {others}",
                FairbayesWarning,
            )
        return schema

    def rebuilt(self, plain: Schema, trusted: list[str]) -> LearnedSchema:
        saved = self.saved
        first, *others = restore(self.archive, trusted)
        learned = LearnedColumns(
            features=self._features(),
            outcome=saved.outcome,
            sensitive=plain.sensitive,
            group_names=saved.group_names,
            large_groups=saved.large_groups,
            use_groups=saved.use_groups,
            of_outcome=CrossFit(first, saved.of_outcome.yes, saved.of_outcome.platt),
            of_groups={
                one.group: CrossFit(copies, one.scores.yes, one.scores.platt)
                for one, copies in zip(saved.of_groups, others, strict=True)
            },
            knots={one.group: np.array(one.knots) for one in saved.of_groups},
            monotone=HeldColumns(dict(saved.held)),
            has_monotone_part=saved.has_monotone_part,
            n_rows=saved.rows,
        )
        schema = LearnedSchema.around(plain, learned, saved.description, self.made_up)
        require(
            agree(schema.matrix(self.made_up), self.example), "it gives other scores than it did"
        )
        return schema

    def _features(self) -> FeatureColumns:
        saved, empty = self.saved.features, None
        if saved.labels is not None:
            empty = self.made_up[list(saved.names)].iloc[:0].set_axis(list(saved.labels), axis=1)
        return FeatureColumns(saved.names, empty, saved.levels, saved.blanks)


def read_learner(saved: SavedLearner, arrays: Arrays, plain: Schema) -> StoredLearner:
    """Nothing of the learner is built yet."""
    own = {name.removeprefix("learner/"): values for name, values in arrays.items()}
    made_up, example = read_frame(saved.categorical, own), own["example"]
    fits = example.shape == (len(made_up), len(plain.design.columns)) and example.size
    require(fits and np.isfinite(example).all(), "its learner's scores do not suit its design")
    return StoredLearner(saved, own["archive"].tobytes(), made_up, example)
