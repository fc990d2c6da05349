"""A fit's learner as a part of a file, which is read back before it is written."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import plain
from fairbayes._sources.learners import archive
from fairbayes._sources.learners.frames import write_frame
from fairbayes._sources.learners.loading import read_learner
from fairbayes._sources.learners.parts import refuse_rows
from fairbayes._sources.learners.releases import releases_of
from fairbayes._sources.learners.saved import (
    SavedCrossFit,
    SavedFeatures,
    SavedGroupLearner,
    SavedLearner,
)
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes._sources.learners.scores import CrossFit, cause_of
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import xarray as xr


def write_learner(schema: LearnedSchema) -> tuple[SavedLearner, xr.Dataset]:
    """The manifest's ``learner``, and the file's group of that name."""
    import xarray as xr

    archive.require_skops()
    learned = schema.learned
    copies = [one.copies for one in (learned.of_outcome, *learned.of_groups.values())]
    refuse_rows(copies, learned.n_rows)
    categorical, arrays = write_frame(schema.made_up)
    saved = _record(schema, categorical, releases_of(copies))
    try:
        content, example = archive.dump(copies), schema.matrix(schema.made_up)
        arrays["archive"] = np.frombuffer(content, np.uint8)
        stored = read_learner(saved, {**arrays, "example": example}, schema)
        stored.rebuilt(schema, archive.unknown_types(content))
    except Exception as error:  # A part of the user's own may fail in any way.
        raise ParameterError(
            f"This learner would not come back from a file: {cause_of(error)}. Define any class or "
            "function of your own at the top of a module, and use no lambda; or keep this fit with "
            "pickle."
        ) from error
    variables = {name: (f"{name}_byte", values) for name, values in arrays.items()}
    return saved, xr.Dataset({**variables, "example": (("made_up_row", "coef"), example)})


def _record(
    schema: LearnedSchema, categorical: dict[str, bool], releases: dict[str, str]
) -> SavedLearner:
    learned, features = schema.learned, schema.learned.features
    labels = None if features.empty is None else tuple(map(plain, features.empty.columns))
    return SavedLearner(
        description=schema.learner,
        releases=releases,
        features=SavedFeatures(features.names, labels, features.levels, features.blanks),
        categorical=categorical,
        rows=learned.n_rows,
        outcome=learned.outcome,
        group_names=learned.group_names,
        large_groups=learned.large_groups,
        use_groups=learned.use_groups,
        of_outcome=_scores(learned.of_outcome),
        of_groups=[
            SavedGroupLearner(name, _scores(one), learned.knots[name].tolist())
            for name, one in learned.of_groups.items()
        ],
        held=[(place, plain(value)) for place, value in learned.monotone.values.items()],
        has_monotone_part=learned.has_monotone_part,
    )


def _scores(fitted: CrossFit) -> SavedCrossFit:
    return SavedCrossFit(plain(fitted.yes), fitted.platt)
