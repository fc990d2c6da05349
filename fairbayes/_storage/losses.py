"""A loss as a part of a saved fit's manifest, and back. A user's own is only described."""

from __future__ import annotations

import msgspec
import numpy as np

from fairbayes._base.records import Finite, Record, require
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN
from fairbayes._losses.traits import Traits, option_names
from fairbayes.errors import ParameterError


class _BuiltInLoss(Record, frozen=True, tag="built_in"):
    name: str
    options: dict[str, Finite]

    def __post_init__(self) -> None:
        require(self.name in BUILT_IN, f"its loss is {self.name[:40]!r}")
        require(set(option_names(self.name)) <= set(self.options), "its loss lacks an option")


class _DescribedLoss(Record, frozen=True, tag="own", rename={"class_name": "class"}):
    class_name: str
    description: str
    task: str
    scale_free: bool
    upper_bound: Finite | None
    has_link: bool


SavedLoss = _BuiltInLoss | _DescribedLoss


class AbsentLoss(Loss):
    """Stands for a user's own loss, whose code a file cannot hold."""

    def __init__(self, saved: _DescribedLoss) -> None:
        self.saved = saved
        vars(self).update(task=saved.task, scale_free=saved.scale_free)

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise ParameterError(
            f"This needs your own loss, {self!r}, whose code a saved fit does not hold. Give it "
            "back with fb.load(path, loss=...)."
        )

    @property
    def upper_bound(self) -> float | None:
        return self.saved.upper_bound

    def __repr__(self) -> str:
        return self.saved.description


class AbsentLossWithLink(AbsentLoss):
    def prediction(self, score: np.ndarray) -> np.ndarray:
        return self(score, score)


def write_loss(loss: Loss) -> SavedLoss:
    if isinstance(loss, AbsentLoss):
        return loss.saved
    name = Traits(loss).name
    if name is not None:
        return _BuiltInLoss(name, {key: getattr(loss, key) for key in option_names(name)})
    return _DescribedLoss(
        class_name=type(loss).__name__,
        description=repr(loss),
        task=loss.task,
        scale_free=bool(loss.scale_free),
        upper_bound=None if loss.upper_bound is None else float(loss.upper_bound),
        has_link=Traits(loss).has_link,
    )


def read_loss(saved: SavedLoss) -> Loss:
    if isinstance(saved, _BuiltInLoss):
        return BUILT_IN[saved.name](**{key: saved.options[key] for key in option_names(saved.name)})
    return (AbsentLossWithLink if saved.has_link else AbsentLoss)(saved)


def check_given_loss(loaded: Loss, given: Loss) -> None:
    """Raise unless ``given`` is the loss that a file described."""
    theirs, ours = write_loss(loaded), write_loss(given)
    # An address differs in every process.
    if isinstance(ours, _DescribedLoss) and " at 0x" in repr(loaded):
        ours = msgspec.structs.replace(ours, description=repr(loaded))
    if theirs != ours:
        raise ParameterError(f"The fit was made with {loaded!r}, not {given!r}. Pass that loss.")
