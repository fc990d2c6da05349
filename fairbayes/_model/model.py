"""A Gibbs posterior over the coefficients of a formula."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread
from fairbayes._base.display import Description, Displayed
from fairbayes._base.executors import ExecutorLike
from fairbayes._base.rows import Rows, flat
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Label, TableLike, UnknownValues, Vector
from fairbayes._design.ratios import why_no_ratio
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.training import read_training
from fairbayes._fairness.cells import cell_sums
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import refuse_ratios
from fairbayes._fairness.rates import rates_on
from fairbayes._fitted.state import FitState, Recipe
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._model.constant import warn_if_constant
from fairbayes._model.drawing import (
    Settings,
    automatic_rate,
    draw_posterior,
    draw_prior,
    refuse_unless_swept,
    target_of,
)
from fairbayes._model.fit import Fit
from fairbayes._model.out_of_memory import block_target, notes_on_sample, refuse_unless_smooth
from fairbayes._model.priors import AskedPriors, choose_prior, common_part
from fairbayes._model.scales import warn_of_raw_predictors, warn_of_shrunk_outcome, warn_of_weights
from fairbayes._projection.draws import check_notions
from fairbayes._reporting.describe import describe_model
from fairbayes._tables.table import is_lazy
from fairbayes.errors import ConstraintError, ParameterError

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.tensor import TensorVariable

    from fairbayes._learning_rate.calibration import Calibration
    from fairbayes._sampling import BlockTarget, Gaussian


class Model(Displayed):
    """The Gibbs posterior prior(theta) * exp(-learning_rate * sum of losses), from a table.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ age + job + bs(income, df=5)"``. A dot stands for every column but the
        outcome, ``sensitive``, ``exposure`` and those of weights and clusters. ``(1|region)`` adds
        an intercept that varies by region, and ``(age|region)`` a slope too.
    data : table or path
        A pandas or polars frame, a dict of columns, an array, or a CSV, TSV, Parquet or xlsx file.
        A Dask DataFrame stays with its workers; it needs a smooth built-in loss and a normal prior.
    sensitive : str, list of str or None
        The groups' column, or several for their intersections. It is a predictor only if the
        formula names it. With None there are no audits and no fairness notions.
    control : str or list of str, optional
        The column of strata, or several for their intersections. Audits, projection, ``meet`` and
        certificates then compare groups within each stratum only. It may also be a predictor.
    positive : optional
        The label that counts as positive; required unless the outcome is boolean or 0/1.
    loss : str or fairbayes.losses.Loss
    learning_rate : float or "auto"
    prior : PyMC distribution, optional
        Such as ``pm.StudentT.dist(nu=3)``, for the design's coefficients. By default N(0, I)
        for a classifier, and for a regression normals in the outcome's units. Group effects keep
        their own: normal, with a half-normal scale of the default's width.
    priors : dict, optional
        Priors in your own units, such as ``{"age": pm.Normal.dist(0.03, 0.01)}``, for a term, one
        coefficient, the ``"Intercept"`` or a scale such as ``"1|region_sigma"``. The others keep
        ``prior``. Printing the model lists them all.
    weights : str or array, optional
        Frequency weights: 2 means the row twice. Held-out tables need the same column: the one
        named here, that of a Series's name, or else ``"(weights)"``.
    clusters : str, optional
        The column that says which rows belong together, such as a person's id. The automatic
        learning rate, ``split``, bootstraps, audits and ``meet`` take a cluster as the unit.
    sampling_weights : str, optional
        The column of how many people each row stands for. Their scale never matters: in the loss
        they add up to the effective number of rows.
    unknown : list, optional
        The values of ``sensitive`` that mean "not known", with None for a missing one. Such rows
        train the model and are counted, but are no group.
    exposure : str, optional
        For the Poisson, Gamma and Tweedie losses: the column of which the outcome is a total, such
        as years insured, or claims. The score is then the logarithm of the mean for one unit.
    penalty : Penalty, optional
        Adds the real 0-1 gap to the risk.
    standardize : bool or dict
        Whether numeric predictors get mean 0 and standard deviation 1; or fixed constants,
        ``{column: (centre, scale)}``, which leave the other columns as they are.
    split : float, optional
        The share of rows set aside to build the features and the constraint sets. The posterior
        uses the others, which lets them certify it.
    missing : {"raise", "drop"}
        What to do with incomplete rows, here and in audits. Dropped rows are counted.
    progressbar : bool
        For a Dask DataFrame: whether passes over it are shown, here and in ``Fit.project``.

    Notes
    -----
    The default prior is independent normals on the standardised design. For a classifier they are
    N(0, 1). For a regression the intercept's mean is the constant score with the least loss, and
    the standard deviation is 2.5 times the outcome's without a link, 1 under a log link, and
    otherwise the prediction over its slope there, but at least 1. A formula that cannot express a
    constant gets the mean 0 and a wider prior. ``Model`` warns if the default would still shrink
    the predictions, or does not suit unstandardised predictors.

    A certificate without held-out rows needs a prior that does not depend on them, and is known to
    be proper: one of PyMC's, or a ``pm.CustomDist`` with ``dist=`` and no ``logp=``. So a
    regression loss with an ``upper_bound`` keeps N(0, I), unless there is a ``split`` or the design
    has learned from the rows.

    The rows that ``split`` sets aside give the scaling, knots, levels and default prior. A separate
    fit on them, at a higher learning rate, gives each projection's set and norm. The split follows
    the rows' positions and no seed. Whole weights are divided copy by copy, and a cluster goes
    whole. A level that those rows lack is coded like the first, or gets no group effect, with a
    warning.

    Examples
    --------
    >>> import fairbayes as fb
    >>> train, test = fb.datasets.load_adult()
    >>> model = fb.Model("income ~ age + education_num", train, sensitive="sex", positive=">50K")
    >>> fit = model.sample(random_seed=1, progressbar=False)
    >>> fit.predict(test.head(2)).tolist()
    ['<=50K', '<=50K']
    """

    def __init__(
        self,
        formula: str,
        data: TableLike,
        *,
        sensitive: str | Sequence[str] | None,
        control: str | Sequence[str] | None = None,
        positive: Label | None = None,
        loss: str | Loss = "logistic",
        learning_rate: float | str = "auto",
        prior: TensorVariable | None = None,
        priors: Mapping[str, TensorVariable] | None = None,
        weights: str | Vector | None = None,
        clusters: str | None = None,
        sampling_weights: str | None = None,
        unknown: UnknownValues = None,
        exposure: str | None = None,
        penalty: Penalty | None = None,
        standardize: bool | Mapping[str, tuple[float, float]] = True,
        split: float | None = None,
        missing: str = "raise",
        progressbar: bool = True,
    ) -> None:
        loss = resolve_loss(loss)
        _check_options(loss, sensitive, control, positive, exposure, penalty)
        if isinstance(learning_rate, str):
            checks.choice("learning_rate", learning_rate, ("auto",))
            self._given_rate = None
        else:
            self._given_rate = checks.positive("learning_rate", learning_rate)
        split = None if split is None else checks.fraction("split", split)
        asked = AskedPriors.of(prior, priors)
        if is_lazy(data):
            refuse_unless_smooth(loss, asked.by_argument, penalty)
        schema, self._training = read_training(
            formula,
            data,
            classify=loss.task == "classification",
            sensitive=sensitive,
            control=control,
            positive=positive,
            weights=weights,
            exposure=exposure,
            standardize=standardize,
            split=split,
            missing=missing,
            sample=SampleDesign.of(clusters, sampling_weights, unknown),
            check_outcome=Traits(loss).check_outcome,
            progressbar=progressbar,
        )
        training = self._training
        rows, aside, survey = training.rows, training.aside, training.survey
        for part in [rows] if aside is None else [rows, aside]:
            Traits(loss).check_outcome(part.y)
            if penalty is not None:
                _check_penalised_cells(penalty, part, split)
        if weights is not None and sampling_weights is None:
            own = rows.weights if survey is None else survey.census.odd_weights
            warn_of_weights(training.n + (aside.n if aside else 0.0), training.n_rows, own)
        design = schema.design
        self._priors = chosen = choose_prior(asked, training, design, loss)
        if design.wide is not None:
            refuse_unless_swept(loss, chosen.density, penalty)
        self._pymc_model: pm.Model | None = None
        self._calibration: Calibration | None = None
        self._block_target: BlockTarget | None = None
        if training.whole is None:
            with one_blas_thread(sharing=True):
                rate = self._given_rate or automatic_rate(rows, loss, design)
        else:
            gaussian = cast("Gaussian", chosen.density)
            self._block_target = block_target(training, loss, self._given_rate, gaussian)
            rate = self._block_target.learning_rate
        self._recipe = Recipe(
            formula=formula,
            schema=schema,
            loss=loss,
            learning_rate=rate,
            rate_source="auto" if self._given_rate is None else "given",
            penalty=penalty,
            prior=chosen.words,
            proper_prior=chosen.is_proper,
            density=chosen.density,
            split=split,
            n=training.n,
            n_aside=0.0 if aside is None else aside.n,
            n_rows=training.n_rows,
            dropped=training.dropped,
            data_hash=training.digest,
            checksum=training.checksum,
            n_clusters=training.n_clusters,
            n_unknown=training.n_unknown,
            notes=notes_on_sample(design, survey),
        )
        if prior is None and standardize is not True:
            warn_of_raw_predictors(design, rows, loss, chosen.given)
        if prior is None and not chosen.given[: design.n_common].any():
            default = cast("Gaussian", getattr(chosen.density, "common", chosen.density))
            common = common_part(rows, design)
            warn_of_shrunk_outcome(schema.outcome.name, common, loss, self.learning_rate, default)

    def __getstate__(self) -> dict[str, object]:
        # A pm.Model cannot be pickled, and is built again when it is asked for.
        return {**vars(self), "_pymc_model": None}

    @property
    def learning_rate(self) -> float:
        """The learning rate in use, as a number."""
        return self._recipe.learning_rate

    @property
    def dropped(self) -> int:
        """How many rows were left out, by ``missing="drop"`` or for having no exposure."""
        return self._recipe.dropped

    @property
    def calibration(self) -> Calibration | None:
        """After :meth:`calibrate`: ``learning_rate``, ``converged`` and the ``path``. Else None."""
        return self._calibration

    @property
    def pymc_model(self) -> pm.Model:
        """The same posterior as a ``pm.Model``, with the variable ``theta``.

        With group effects, ``theta`` is computed from ``common``, ``scales`` and ``offsets``.
        """
        self._training.require_memory("A PyMC model")
        if self._pymc_model is None:
            from fairbayes._pymc.prior import build_model

            target, chosen = target_of(self._recipe, self._training), self._priors
            design = self._recipe.schema.design
            self._pymc_model = build_model(target, chosen.density, design, chosen.scales)
        return self._pymc_model

    def sample(
        self,
        draws: int = 1000,
        *,
        method: str = "mcmc",
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        sweeps: int | None = None,
        executor: ExecutorLike = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Fit:
        """Draw from the posterior. A fit that is unconverged or all but constant warns.

        Parameters
        ----------
        draws, chains : int
            Stored draws in each chain, and chains; for particles, independent runs.
        method : {"mcmc", "particles"}
            Particles make the fit that can be certified without held-out rows.
        tune, sweeps : int, optional
            Tuning draws, and updates between stored draws (for particles, at each stage). By
            default both are chosen from the data.
        cores : int, optional
            By default all of them.
        executor : concurrent.futures.Executor or Dask client, optional
            Where the chains run. The draws do not depend on it.
        random_seed : int or numpy.random.Generator, optional
            The fit records the seed, also one that it drew itself.
        progressbar : bool

        Notes
        -----
        Ctrl-C keeps the draws made so far, with a warning. Numba caches the compiled moves beside
        the package, or in ``NUMBA_CACHE_DIR``; if the cache cannot be used, they are compiled
        again.

        ``cores`` limits the sampler alone. Other steps use up to four threads, and no more than
        NumPy's matrix library may: limit them with ``OMP_NUM_THREADS`` or ``threadpoolctl``. That
        library is held to one thread until the last fairbayes call ends.

        A classifier is all but constant if its vote's rarer decision is under a tenth as frequent
        as the rarer class. Under the 0-1 loss at the default rate, it also warns if it makes that
        decision a third less often than a logistic fit, and is no more accurate. So does an
        absolute, pinball or Huber fit that hardly beats a constant, as when most outcomes are 0.
        """
        settings = Settings.checked(
            draws, method, tune, chains, cores, sweeps, executor, progressbar
        )
        recipe, training = self._recipe, self._training
        sample = draw_posterior(
            recipe,
            training,
            settings,
            as_seed(random_seed),
            self._block_target,
            given_rate=self._given_rate,
        )
        warn_if_constant(recipe, training.rows, flat(sample.theta))
        return Fit(FitState(recipe, sample, None, training))

    def sample_prior(self, draws: int = 1000, *, random_seed: Seed = None) -> Fit:
        """Independent draws of the prior alone, as a fit that predicts and can be audited.

        Parameters
        ----------
        draws : int
        random_seed : int or numpy.random.Generator, optional

        Examples
        --------
        >>> import fairbayes as fb
        >>> train, test = fb.datasets.load_adult()
        >>> model = fb.Model("income ~ age + sex", train, sensitive="sex", positive=">50K")
        >>> model.sample_prior(random_seed=1).audit(test).gap("selection_rate").upper > 0.5
        True
        """
        sample = draw_prior(self._recipe, checks.count("draws", draws), as_seed(random_seed))
        return Fit(FitState(self._recipe, sample, None, self._training))

    def calibrate(
        self,
        prob: float = 0.95,
        *,
        region: str = "marginal",
        n_bootstrap: int = 200,
        executor: ExecutorLike = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Model:
        """A model whose credible regions cover as often as they claim (Syring and Martin).

        Parameters
        ----------
        prob : float
            The regions' nominal probability.
        region : {"marginal", "joint"}
            Intervals for single coefficients, or one region for all. For a scale-free loss they
            are regions for the direction.
        n_bootstrap : int
            The bootstrap samples whose posteriors are checked.
        executor : concurrent.futures.Executor or Dask client, optional
            By default the local cores. The result does not depend on it.
        random_seed, progressbar
            As for :meth:`sample`.

        Returns
        -------
        Model
            A new model with the chosen rate; its ``calibration`` holds the search's path.

        Notes
        -----
        It samples the posterior of each resample of the rows or clusters, and counts the regions
        that hold the full data's risk minimiser. The search starts at ``"auto"``, and stops within
        0.01 of ``prob``, or warns. The sampler is tuned once, and nearby rates are reached by
        reweighting draws.

        ``"marginal"`` calibrates the mean coverage. One rate cannot suit every coefficient, so read
        the path's ``worst_coverage`` too. ``"joint"`` takes up to 50 coefficients. Calibrate before
        projecting, and without a penalty or group effects.
        """
        from fairbayes._learning_rate.calibration import calibrate
        from fairbayes._sampling import Hierarchy

        self._training.require_memory("Calibration")
        if isinstance(self._priors.density, Hierarchy):
            raise ParameterError(
                "Calibration tunes intervals to cover the risk's minimiser, but group effects are "
                "shrunk away from it on purpose, and only the prior tells them from the common "
                'coefficients. Keep learning_rate="auto"; or calibrate the formula with the '
                "grouping as a plain category, and pass on that learning_rate."
            )
        calibration = calibrate(
            replace(
                target_of(self._recipe, self._training), rows=self._training.rows
            ),  # It resamples rows, not exposure.
            prob=checks.fraction("prob", prob),
            region=checks.choice("region", region, ("marginal", "joint")),
            n_bootstrap=checks.count("n_bootstrap", n_bootstrap),
            prior=self._priors.density,
            executor=executor,
            random_seed=as_seed(random_seed),
            progressbar=progressbar,
        )
        model = copy.copy(self)
        model._calibration, model._pymc_model = calibration, None
        model._recipe = replace(
            self._recipe,
            learning_rate=float(calibration.learning_rate),
            rate_source="calibrated" if calibration.converged else "calibration not converged",
        )
        return model

    def _describe(self) -> Description:
        return describe_model(self._recipe, self._priors.table)


def _check_options(
    loss: Loss,
    sensitive: str | Sequence[str] | None,
    control: str | Sequence[str] | None,
    positive: Label | None,
    exposure: str | None,
    penalty: Penalty | None,
) -> None:
    if penalty is not None and not isinstance(penalty, Penalty):
        raise ParameterError(
            f"penalty is {penalty!r}. Pass fb.Penalty(notion, strength), or project the fit onto "
            "a notion with a tolerance."
        )
    if penalty is not None and sensitive is None:
        raise ParameterError("A penalty compares groups. Name their column in sensitive=.")
    if penalty is not None and control is not None:
        raise ParameterError(
            "A penalty compares groups over all rows, and control= only within strata. Sample "
            "without the penalty, and project onto its notion afterwards."
        )
    if loss.task == "regression" and (positive is not None or penalty is not None):
        raise ParameterError(
            f"{'positive' if penalty is None else 'penalty'} is for classification, but {loss!r} "
            'is a regression loss. Leave it out, or pass loss="logistic" or "zero_one".'
        )
    has_link = Traits(loss).has_link
    if exposure is not None and not (loss.task == "regression" and has_link):
        raise ParameterError(
            f"exposure multiplies a predicted rate, which {loss!r} does not have. Pass "
            'loss="poisson", "gamma" or "tweedie", or leave exposure out.'
        )


def _check_penalised_cells(penalty: Penalty, rows: Rows, split: float | None) -> None:
    assert rows.groups is not None
    try:
        rates_on(penalty.notion, rows.groups.names, cell_sums(rows.groups, rows.y, rows.weights))
    except ConstraintError as error:
        raise ConstraintError(f"{'In a part of the split: ' if split else ''}{error}") from None


def recipe_of(model: Model) -> Recipe:
    """The model without its rows."""
    return model._recipe


def check_notions_early(model: Model, notions: list[Any]) -> None:
    """Refuse now what ``Fit.project`` would refuse only after a whole fit."""
    training = model._training
    refuse_ratios(notions, why_no_ratio(model._recipe.schema))
    check_notions(notions, training.aside or training.rows, model._recipe.loss)
