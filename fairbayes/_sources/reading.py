"""What an outside model's score means, found by comparing it with the model's own predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import Logistic, Poisson, Squared
from fairbayes._losses.traits import Traits
from fairbayes._pymc.own_predictions import ModelAccount, OwnPredictions
from fairbayes._sources.link import LinkName, ProbabilityLink
from fairbayes.errors import DataError, ParameterError

_LINKS = [ProbabilityLink(name=name) for name in get_args(LinkName)]
# A model may compute in single precision, or keep its probabilities a little off 0 and 1.
_TOLERANCE = 1e-4
_AS_THEY_ARE = "fb.from_scores takes any scores as they are."
# A link is taken to be mistaken if the mean prediction is this many standard errors off, and this
# many times as far off as under the other link.
_BIAS_ERRORS = 5
_BIAS_RATIO = 4


@dataclass(frozen=True)
class ScoreReading:
    """``sign`` times the model's score rises with the positive label, by ``link`` if it has one."""

    sign: Literal[1, -1] = 1
    link: ProbabilityLink | None = None


def _likelihoods(account: ModelAccount) -> list[OwnPredictions]:
    """The terms that have an outcome for each row. A constraint or a small side table has none."""
    return [
        own
        for own in account.terms
        if own.observed is not None and len(own.observed) == own.scores.shape[1]
    ]


def own_loss(account: ModelAccount, *, classifies: bool) -> Loss:
    """A Gibbs model's loss, or else the one whose link gives the likelihood's mean."""
    for own in _likelihoods(account)[:1]:
        if own.loss is not None:
            return own.loss
        if own.means is not None and not (classifies or own.is_binary):
            for loss in (Squared(), Poisson()):
                if _predicts(loss, own.scores, own.means):
                    return loss
    return Logistic()


def read_model(account: ModelAccount, loss: Loss, y: np.ndarray | None) -> ScoreReading:
    """The reading under which some term of the model predicts ``y``, the outcomes of its rows.

    A model that states no likelihood contradicts nothing, so ``loss`` gives its link.
    """
    if not account.terms:
        return ScoreReading(link=ProbabilityLink() if loss.task == "classification" else None)
    classifies, errors = loss.task == "classification", []
    if not (likelihoods := _likelihoods(account)):
        links = (link for own in account.terms for link in _LINKS if _is_density(own, link))
        return ScoreReading(link=next(links, None) if classifies else None)
    outcomes = _Outcomes(y, account.scores)
    for own in likelihoods:
        try:
            if classifies:
                return _read_classifier(own, outcomes)
            return _read_regression(own, loss, outcomes)
        except (DataError, ParameterError) as error:
            errors.append(error)
    raise errors[0]


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """The training table's outcomes, and its rows' scores, if those rows are the model's."""

    y: np.ndarray | None
    scores: np.ndarray | None

    def are(self, observed: np.ndarray, scores: np.ndarray) -> bool:
        """False if they are known to differ. Rows may be in another order, so scores pair them."""
        if self.y is None or self.scores is None or np.shape(observed) != self.y.shape:
            return True
        spread = float(np.ptp(self.y)) or 1.0
        factor = spread / (float(np.ptp(scores[0])) or 1.0)
        pairs = [(self.y + k * self.scores[0], observed + k * scores[0]) for k in (0, factor)]
        return all(
            np.allclose(np.sort(ours), np.sort(theirs), rtol=1e-6, atol=_TOLERANCE * spread)
            for ours, theirs in pairs
        )


def _other_outcomes() -> DataError:
    return DataError(
        "The model was sampled on other outcomes than the table's. Name the column that it "
        f"observed, on the same scale and in the same rows. {_AS_THEY_ARE}"
    )


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    size = np.abs(theirs).mean()
    return bool(np.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE * size))


@np.errstate(over="ignore")
def _predicts(loss: Loss, scores: np.ndarray, predictions: np.ndarray) -> bool:
    return _close(loss.prediction(scores), predictions)


def _read_regression(own: OwnPredictions, loss: Loss, outcomes: _Outcomes) -> ScoreReading:
    assert own.observed is not None
    known = [] if own.means is None else [own.means]
    if own.loss is not None and own.loss_scores is not None:
        known = [own.loss.prediction(own.loss_scores)]
    elif known and not Traits(loss).estimates_mean:
        known += own.locations
    is_classifier = own.loss is not None and own.loss.task == "classification"
    if is_classifier or (known and not any(_predicts(loss, own.scores, one) for one in known)):
        raise ParameterError(
            f"{loss!r} does not read a score as this model does: it predicts other values than "
            "the model's own. Name as the score the outcome's mean, with loss=\"squared\", or its "
            f'logarithm with any exposure in it, with loss="poisson". {_AS_THEY_ARE}'
        )
    if not outcomes.are(own.observed, own.scores):
        raise _other_outcomes()
    return ScoreReading()


def _read_classifier(own: OwnPredictions, outcomes: _Outcomes) -> ScoreReading:
    assert own.observed is not None
    if own.loss is not None and own.loss.task == "classification":
        return _read_gibbs(own, own.loss, outcomes)
    values, means = np.unique(own.observed), own.means
    if own.loss is not None and own.loss_scores is not None:
        means = own.loss.prediction(own.loss_scores)
    if len(values) != 2:
        if not outcomes.are(own.observed, own.scores):
            raise _other_outcomes()
        return ScoreReading()
    rising, link = own.observed == values[1], None
    if means is not None:
        chances = (means - values[0]) / (values[1] - values[0])
        if _decides_alike(own.scores, 0.5 - chances) or _link_to(1 - chances, own.scores):
            rising, chances = ~rising, 1 - chances
        link = _link_to(chances, own.scores)
        if link is None and not _decides_alike(own.scores, chances - 0.5):
            raise _other_decisions()
    if outcomes.are(rising, own.scores):
        return ScoreReading(link=link)
    if not outcomes.are(~rising, own.scores):
        raise _other_outcomes()
    return ScoreReading(link=None) if means is None else ScoreReading(-1, link and link.mirrored())


def _read_gibbs(own: OwnPredictions, loss: Loss, outcomes: _Outcomes) -> ScoreReading:
    assert own.observed is not None
    if own.loss_scores is not None and not _decides_alike(own.scores, own.loss_scores):
        raise _other_decisions()
    if not outcomes.are(own.observed, own.scores):
        if outcomes.are(1 - own.observed, own.scores):
            raise ParameterError(
                "The model's GibbsLoss took the other label as positive. Name that one in "
                "positive=."
            )
        raise _other_outcomes()
    is_whole = own.loss_scores is not None and _close(own.scores, own.loss_scores)
    return ScoreReading(link=ProbabilityLink.of(loss) if is_whole else None)


def _other_decisions() -> ParameterError:
    return ParameterError(
        "A score above 0 must predict the positive label, and the model's own decisions differ "
        "from this score's. Name the whole score before its link, or the logit of the model's "
        f"probability. {_AS_THEY_ARE}"
    )


def _link_to(chances: np.ndarray, scores: np.ndarray) -> ProbabilityLink | None:
    return next((link for link in _LINKS if _close(link(scores), chances)), None)


def _decides_alike(scores: np.ndarray, margins: np.ndarray) -> bool:
    clear = np.abs(margins) > _TOLERANCE * np.abs(margins).max()
    return bool(((scores > 0) == (margins > 0))[clear].all())


@np.errstate(all="ignore")
def _is_density(own: OwnPredictions, link: ProbabilityLink) -> bool:
    """Whether a potential holds, in every draw, one multiple of each row's log probability."""
    logs = np.log([link(own.scores), link.mirrored()(-own.scores)])
    for density in own.log_densities:
        weights = density.sum(axis=0) / logs.sum(axis=1, keepdims=True)
        errors = np.abs(weights * logs - density).max(axis=1)
        # Draws that are all alike would agree with any link.
        allowed = _TOLERANCE * np.ptp(density, axis=0).max()
        if allowed > 0 and (np.fmin(*errors) <= allowed).all():
            return True
    return False


@np.errstate(all="ignore")
def check_link_on_outcomes(scores: np.ndarray, y: np.ndarray, loss: Loss) -> None:
    """Refuse mean scores that miss the outcomes under the loss's link, and meet them under another.

    A function makes no predictions of its own, so only the outcomes can show this.
    """
    is_log = Traits(loss).link == "log"
    other = Squared() if is_log else Poisson()
    ours, theirs = (y - one.prediction(scores) for one in (loss, other))
    least = max(_BIAS_ERRORS * y.std() / np.sqrt(len(y)), _BIAS_RATIO * abs(theirs.mean()))
    if abs(ours.mean()) > least and np.mean(theirs**2) < y.var():
        kind, name = ("means", "squared") if is_log else ("logarithms of means", "poisson")
        raise ParameterError(
            f"The scores are {kind}, it seems: {loss!r} makes their mean prediction "
            f"{y.mean() - ours.mean():.3g}, and the mean outcome is {y.mean():.3g}. Pass "
            f'loss="{name}", or give the scores that this loss reads.'
        )
