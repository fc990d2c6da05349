"""A sampled posterior, with everything that can be asked of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairbayes._audit.result import Audit
from fairbayes._base import checks
from fairbayes._base.atomic import check_destination
from fairbayes._base.display import Description, Displayed
from fairbayes._base.executors import ExecutorLike
from fairbayes._base.matrices import dense
from fairbayes._base.messages import warn
from fairbayes._base.progress import show_if_slow
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.stacks import make_idata
from fairbayes._base.types import Chances, FilePath, Label, NormLike, TableLike, UnknownValues
from fairbayes._certify.evidence import Evidence
from fairbayes._design.design import refuse_beyond_memory
from fairbayes._design.sample_design import SampleDesign
from fairbayes._evaluation.auditing import audit_fit, caution_about_probabilities
from fairbayes._evaluation.certifying import certify_fit
from fairbayes._evaluation.changes import fit_changes
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import Notions
from fairbayes._fitted import containers
from fairbayes._fitted.explaining import Explainer
from fairbayes._fitted.exporting import export
from fairbayes._fitted.intervals import coefficient_intervals
from fairbayes._fitted.predicting import Predictor, score_draws
from fairbayes._fitted.probabilities import Spread, require_link
from fairbayes._fitted.projecting import Constraints, cut_fit, project_fit
from fairbayes._fitted.reasons import adverse_reasons
from fairbayes._fitted.state import FitState
from fairbayes._losses.base import Loss
from fairbayes._meet.meeting import meet, plan
from fairbayes._model.sensitivity import sensitivity
from fairbayes._report.write import SUFFIXES, write_report
from fairbayes._reporting.content import fit_content
from fairbayes._reporting.describe import describe_fit
from fairbayes._storage.saving import save_fit
from fairbayes._tables.table import Lazy
from fairbayes.errors import FairbayesWarning, ParameterError

if TYPE_CHECKING:
    import xarray as xr

    from fairbayes._certify.certificate import Certificate
    from fairbayes._convex.convex_set import ConvexSet
    from fairbayes._fitted.leave_one_out import LooRisk


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """Draws from a model's posterior, perhaps projected. It never changes.

    :meth:`Model.sample`, :func:`from_bambi`, :func:`from_pymc`, :func:`from_scores` and
    :func:`load` make one. ``rule`` says which predictor is meant: ``"vote"``, the majority of the
    draws (a tie is negative); ``"randomized"``, a new draw for each row; or, in audits,
    ``"posterior"``, the classifier of one unknown theta.
    """

    _state: FitState

    @property
    def idata(self) -> Any:
        """The draws in a new container of the installed ArviZ, over read-only arrays.

        ``posterior`` holds ``theta`` on the design's scale, ``coefficients`` in your own units and,
        for a scale-free loss, ``direction``. A projected fit also has ``unprojected_posterior``,
        and ``projection`` with each draw's ``distance`` and whether it ``moved``. A group effect
        is also there by name, as ``1|g``, with its scale ``1|g_sigma``.

        Assign it to a name before you add groups. Judge convergence before projection: R-hat means
        nothing for a coefficient that the set fixes.
        """
        return make_idata(containers.with_inherited(self._state))

    def to_arviz(self, *, draws: int | None = None, random_seed: Seed = None) -> Any:
        """:attr:`idata`, with the groups that ArviZ's checks and comparisons read.

        ``observed_data`` holds the training outcomes, with 1 for the positive label.
        ``log_likelihood`` is minus the learning rate times each row's loss, or each cluster's.
        ``log_prior`` leaves out the group effects' own normals. ``posterior_predictive`` is there
        if the loss is a likelihood. A fit from :meth:`Model.sample_prior` gives ``prior`` and
        ``prior_predictive``. A group that would mislead is left out, as both densities are after
        projection, and the result's ``attrs`` say why.

        Parameters
        ----------
        draws : int, optional
            Thins each chain to so many. All the draws times the rows may be at most 250 million.
        random_seed : int or numpy.random.Generator, optional
            For the simulated outcomes.

        Notes
        -----
        ``az.loo`` is the usual estimate only where the loss is a log-likelihood, as the logistic
        one is at a learning rate of 1. ArviZ's power-scaling scales the learning rate in the
        likelihood's place. A second result at another rate gives a warning, since ``az.compare``
        would rank the rates. A penalised fit has no ``log_likelihood``.

        The 0-1, hinge and Huber losses simulate no outcomes. A regression's noise is what its
        learning rate implies, before any allowance for clusters, weights or calibration; Poisson
        outcomes have their own. A row of frequency 2 is there twice. The training rows must be in
        memory.
        """
        with show_if_slow("Scoring each row under each draw"):
            found = export(self._state, draws, as_seed(random_seed))
        return make_idata(found.groups, found.attrs)

    @property
    def loss(self) -> Loss:
        """The model's loss."""
        return self._state.recipe.loss

    @property
    def learning_rate(self) -> float:
        """The learning rate that the draws were made with; NaN if they were made elsewhere."""
        return self._state.recipe.learning_rate

    @property
    def converged(self) -> bool:
        """Whether the sampler's diagnostics passed, before any projection."""
        return self._state.converged

    @property
    def convex_set(self) -> ConvexSet | None:
        """The one set, in terms of theta, that every draw was mapped onto; None if unprojected."""
        return None if self._state.projection is None else self._state.projection.convex_set

    @property
    def achieved(self) -> pd.DataFrame:
        """The real gaps or ratios that projection reached, with a row for each notion's metric.

        A floor's ``measure`` is ``"lowest"``, and a ceiling's ``"highest"``. With strata there is a
        column ``stratum``, and any quota is the last row. ``spread_kept`` is the projected draws'
        spread over the original ones'.
        """
        columns = ["notion", "metric", "measure", "tolerance", "vote", "gibbs", "share_of_draws"]
        if self._state.recipe.schema.control:
            columns.insert(2, "stratum")
        records = [] if self._state.projection is None else self._state.projection.achieved
        table = pd.DataFrame(records, columns=[*columns, "spread_kept", "rows"])
        return table.rename(columns={"gibbs": "randomized"})

    @property
    def evidence(self) -> Evidence | None:
        """What :meth:`meet` showed, as a :class:`Certificate`; None for any other fit."""
        return self._state.evidence

    def design(self, data: TableLike) -> pd.DataFrame:
        """The design matrix of ``data``, on the scale of ``theta``."""
        schema = self._state.recipe.schema
        X, _, index = schema.features(data, offset=False)
        refuse_beyond_memory(len(index) * X.shape[1], "The design matrix")
        return pd.DataFrame(dense(X), index=index, columns=schema.design.names, copy=False)

    def scores(self, data: TableLike) -> xr.DataArray:
        """``design @ theta`` by (chain, draw, row), without any exposure or cut-off."""
        return score_draws(self._state.own_posterior, data)

    def predict(self, data: TableLike, *, rule: str = "vote", random_seed: Seed = None) -> Any:
        """Decisions in your own labels; for regression, the posterior mean prediction.

        Parameters
        ----------
        data : table, path or Dask DataFrame
            It needs the predictors and any exposure, and neither the outcome nor the groups.
        rule : {"vote", "randomized"}
            Under the vote, a row's decision does not depend on which rows come with it.
        random_seed : int or numpy.random.Generator, optional
            For the randomized rule. A row's draw follows from the seed and the row's position.

        Returns
        -------
        numpy.ndarray
            One value for each row; for a Dask DataFrame, a lazy Dask Series.
        """
        if checks.choice("rule", rule, ("vote", "randomized")) == "vote":
            return self._predictor(rule)(data)
        self._state.require_classifier('rule="randomized"')
        return self._predictor(rule, as_seed(random_seed))(data)

    def vote_share(self, data: TableLike) -> Any:
        """The share of draws that predict positive. It is not the probability of the class."""
        self._state.require_classifier("vote_share")
        return self._predictor("vote_share")(data)

    def predict_proba(self, data: TableLike, *, prob: float | None = None) -> Any:
        """Each row's posterior mean probability of the positive label, under the logistic loss.

        Neither unequal costs nor a cut-off changes what it estimates. Projection does, so a
        projected fit warns, and says how far each group's probabilities are off.

        Parameters
        ----------
        data : table, path or Dask DataFrame
        prob : float, optional
            Adds each row's equal-tailed credible interval, widened where the automatic learning
            rate is too high for the row. After projection, it leaves out both the uncertainty of
            the set and the distance from the row's real chance.

        Returns
        -------
        numpy.ndarray or pandas.DataFrame
            One value for each row; with ``prob``, the columns ``estimate``, ``lower`` and
            ``upper``. For a Dask DataFrame they are lazy.

        Notes
        -----
        Undoing unequal costs is exact if the log-odds are linear in the design. Otherwise check the
        audit's ``reliability``. The intervals do not allow for a wrong formula.

        Examples
        --------
        >>> import fairbayes as fb
        >>> train, test = fb.datasets.load_adult()
        >>> loss = fb.losses.Logistic(false_negative_cost=3)
        >>> model = fb.Model("income ~ age", train, sensitive="sex", positive=">50K", loss=loss)
        >>> fit = model.sample(500, random_seed=1, progressbar=False)
        >>> print(abs(fit.predict_proba(test).mean() - (test.income == ">50K").mean()) < 0.02)
        True
        """
        link = require_link(self._state, "predict_proba")
        spread = None if prob is None else Spread.of(self._state, checks.fraction("prob", prob))
        posterior = self._state.own_posterior
        found = Predictor(posterior, self.loss, "probability", link=link, spread=spread)(data)
        if self._probability_caution:
            warn(self._probability_caution, FairbayesWarning)
        return found

    def explain(
        self,
        data: TableLike,
        *,
        reference: TableLike | None = None,
        prob: float | None = 0.95,
        progressbar: bool = True,
    ) -> pd.DataFrame | Lazy:
        """Each term's contribution to each row's score, against the reference rows' mean.

        A row's contributions add up to its mean of :meth:`scores`, less that of the reference. A
        category, a spline and a group effect are each one term. An interaction holds only what
        its factors do together, so that nothing depends on their units or first levels.

        A learner's terms are the columns of X, and their contributions are Shapley values of the
        fair score, without intervals. They need the ``reasons`` extra, and are measured from at
        most 100 rows: by default, made-up ones that stand for the training rows.

        Parameters
        ----------
        data : table, path or Dask DataFrame
        reference : table, path or Dask DataFrame, optional
            The rows to compare with, such as those approved. By default, the training rows.
        prob : float or None
            The intervals' probability, or None for no intervals. After projection they include
            the set's uncertainty, as :meth:`intervals` does, and take as long the first time.
        progressbar : bool

        Returns
        -------
        pandas.DataFrame
            For each row of ``data``, under its index, a line for each ``term`` with its
            ``estimate``, ``lower`` and ``upper``. For a Dask DataFrame it is lazy.

        Notes
        -----
        Contributions are in the score's units. Costs, a cut-off and an exposure are no term. Under
        the 0-1 loss the unit is arbitrary, so read signs and order. With ``x * z``, the term ``x``
        has its slope at the reference's mean of z, as long as the formula has each interaction's
        lower terms. A reference needs only the predictors, and is weighted if it has the weights.

        Bambi's interactions stay as it coded them. With ``var_names``, a term is a variable of
        which each row takes one value, and otherwise each value. A fixed part of the score is
        ``(the rest)``. Projected scores have no terms, and are refused.

        Intervals are the draws' quantiles, widened as an average row's probability would be. They
        are NaN, with a warning, where the set's bootstrap is needed and cannot be run.

        Examples
        --------
        >>> import fairbayes as fb
        >>> train, test = fb.datasets.load_adult()
        >>> model = fb.Model("income ~ age + sex", train[:2000], sensitive="sex", positive=">50K")
        >>> reasons = model.sample(random_seed=1, progressbar=False).explain(test[:1])
        >>> reasons.loc[reasons["upper"] < 0, "term"].tolist()
        ['age']
        """
        return Explainer.of(self._state, reference, prob, progressbar)(data)

    def reasons(
        self,
        data: TableLike,
        *,
        top: int = 4,
        names: Mapping[str, str] | None = None,
        reference: TableLike | None = None,
        adverse: Label | None = None,
    ) -> pd.DataFrame | Lazy:
        """For each row that the vote refuses, the terms that count most against it.

        They are the contributions of :meth:`explain` that lead towards refusal, the strongest
        first. A refused row without any gets one line with no reason, and a warning.

        Parameters
        ----------
        data : table, path or Dask DataFrame
        top : int
            The most reasons for a row.
        names : dict, optional
            Your words for the terms. Terms with the same words are added up as one reason.
        reference : table, path or Dask DataFrame, optional
            The rows to compare with, such as those approved. By default, as for :meth:`explain`.
        adverse : optional
            The label that refuses a row; by default the negative one. In a model of default or
            of fraud, pass the positive label.

        Returns
        -------
        pandas.DataFrame
            For each refused row, under its index, a line for each ``reason`` with its ``rank`` and
            ``contribution``. For a Dask DataFrame it is lazy.

        Examples
        --------
        >>> import fairbayes as fb
        >>> train, test = fb.datasets.load_adult()
        >>> model = fb.Model("income ~ age + sex", train[:2000], sensitive="sex", positive=">50K")
        >>> fit = model.sample(random_seed=1, progressbar=False)
        >>> fit.reasons(test[:1], names={"age": "Too young"})["reason"].tolist()
        ['Too young']
        """
        return adverse_reasons(
            self._state, data, top=top, names=names, reference=reference, adverse=adverse
        )

    def with_cutoff(
        self, *, probability: float | None = None, selection_rate: float | None = None
    ) -> Fit:
        """A new fit that decides at a probability, or fills a quota. Pass one of the two.

        Its predictions, projections, audits, certificates and file all follow the cut-off, and
        weigh errors as it implies: at a probability p, a false negative costs (1 - p) / p false
        positives. A fit that was projected onto a notion of rates is projected again at the new
        cut-off. It keeps any margin from :meth:`meet`, and loses its :attr:`evidence`. The cut-off
        that it already has changes nothing.

        Parameters
        ----------
        probability : float, optional
            A draw calls a row positive if it gives the row a higher probability. It needs the
            logistic loss.
        selection_rate : float, optional
            The share of the training rows that the vote calls positive. Projection keeps it, to
            within a standard error. It needs those rows, and a loss that is not scale-free.

        Notes
        -----
        A quota is a fixed score, so its share of new rows varies. Equal scores are decided alike,
        and a warning says if that leaves it short. Its costs are those of the probability at the
        cut-off or, under a loss without any, of the share of positives among the nearest tenth of
        the rows. If you choose a cut-off on held-out rows, count the tries in ``n_candidates``.
        """
        with show_if_slow("Finding the cut-off"):
            return Fit(cut_fit(self._state, probability, selection_rate))

    def project(
        self,
        constraint: Constraints,
        *,
        norm: NormLike = "posterior",
        var_name: str | None = None,
        solver: str = "auto",
    ) -> Fit:
        """A new fit, whose draws are the nearest points of one convex set.

        The tolerance is for the training rows: for new rows, use :meth:`meet`. Effects that belong
        to single clusters, as in ``(1|id)``, are left out of those rows' scores, and stay.

        Projecting again starts from the original draws, with the constraints accumulated. For a
        notion of 0-1 rates, the vote, the randomized classifier and 95% of the draws meet the
        tolerance on the training rows; with ``split``, on the rows set aside, for their own fit.
        Constraints that the projected draws already keep move nothing, and any evidence stays.
        Otherwise a fit from :meth:`meet` keeps its margin, and loses its evidence.

        Parameters
        ----------
        constraint : notion, ConvexSet, or a list of them
        norm : {"posterior", "euclidean"} or matrix
            The distance between values of theta; a matrix M gives v'Mv.
        var_name : {"theta", "coefficients"}, optional
            The units of any ``ConvexSet`` in this call, for which it is required.
        solver : {"auto", "cvxpy"}

        Raises
        ------
        fairbayes.errors.UnreachableToleranceError
            If no set keeps the tolerance. It holds the best gap found.
        """
        with show_if_slow("Projecting the draws"):
            return Fit(
                project_fit(self._state, constraint, norm=norm, var_name=var_name, solver=solver)
            )

    def meet(
        self,
        constraint: Notions,
        validation: TableLike,
        *,
        prob: float = 0.95,
        rule: str = "vote",
        norm: NormLike = "posterior",
        n_candidates: int = 1,
        progressbar: bool = True,
    ) -> Fit:
        """The most accurate projected fit that validation rows show to meet a tolerance.

        The chance that it returns a fit whose gap in the population is beyond the tolerance is at
        most ``1 - prob``. Candidates are built and ordered from the training rows, and tested in
        that order by the melded bound of Fay, Proschan and Brittain (2015) on each pair of groups.

        Parameters
        ----------
        constraint : notion or list of notions
            Of rates, or ``MeanPredictionParity``, whose test is approximate. A projected fit keeps
            its other constraints with their margins, and drops any on the same rates.
        validation : table, path or Dask DataFrame
            Rows that played no part in fitting or tuning. Training rows, and rows that repeat as
            after a join, are refused.
        prob : float
        rule : {"vote", "randomized"}
            The predictor that must meet the tolerance.
        norm : {"posterior", "euclidean"} or matrix
            As for :meth:`project`.
        n_candidates : int
            How many models or tolerances you try on these rows in all.
        progressbar : bool

        Returns
        -------
        Fit
            Its :attr:`evidence` holds the statement.

        Raises
        ------
        fairbayes.errors.InsufficientEvidenceError
            If no fit passes. It has the best bound and the rows needed.

        Notes
        -----
        With weights that are not whole, a row counts as its weight over the heaviest, or over 1 if
        that is more. Unequal ones get a Chernoff bound, which supposes that the population has no
        heavier row. Rows of a training cluster are refused, and a table that lacks one of the
        training groups fails.

        The chosen fit keeps a margin in each clause: on the training rows, it uses only a share of
        that tolerance. Later steps aim for the same margins, unless their notion is on the same
        rates and columns, and so replaces the clause; a floor replaces only a floor. A further
        ``meet`` tests only its own notions, unless it has the same rows. Then it tests the earlier
        ones again, since candidates may not depend on the rows that test them.

        Examples
        --------
        >>> import fairbayes as fb
        >>> train, held_out = fb.datasets.load_adult()
        >>> formula = "income ~ age + education_num + marital_status"
        >>> model = fb.Model(formula, train, sensitive="sex", positive=">50K")
        >>> fit = model.sample(250, random_seed=1, progressbar=False)
        >>> policy = fb.FalsePositiveRateParity(max_gap=0.03)
        >>> fit.meet(policy, held_out, progressbar=False).evidence.gap.upper
        0.03
        """
        return Fit(
            meet(
                self._state,
                constraint,
                validation,
                prob=prob,
                rule=rule,
                norm=norm,
                n_candidates=n_candidates,
                progressbar=progressbar,
            )
        )

    def plan(
        self,
        constraint: Notions,
        rows: int | Iterable[int],
        *,
        prob: float = 0.95,
        norm: NormLike = "posterior",
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """What :meth:`meet` could show for the vote, judged from the training rows alone.

        Parameters
        ----------
        constraint : notion or list of notions
        rows : int or sequence of int
            Up to 100 numbers of validation rows, with groups and outcomes in the training rows'
            proportions.
        prob, norm, progressbar
            As for :meth:`meet`.

        Returns
        -------
        pandas.DataFrame
            By ``rows``: the ``chance`` that ``meet`` succeeds, and the ``tightest`` tolerance with
            a chance of 80%, or NaN if there is none. Of a policy it is the first gap or ratio,
            with the others in proportion, and any floor or ceiling as it is.

        Notes
        -----
        For a regression with a link, it works on about 10,000 rows and 200 draws.
        """
        norm = self._state.recipe.source.norm(norm)
        return plan(self._state, constraint, rows, prob=prob, norm=norm, progressbar=progressbar)

    def intervals(
        self,
        prob: float = 0.95,
        *,
        n_bootstrap: int = 200,
        executor: ExecutorLike = None,
        random_seed: Seed = 0,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Each coefficient's interval, which after projection includes the set's own uncertainty.

        A notion's set is estimated from the rows, so a Bayesian bootstrap repeats the projection.
        For any other fit these are the draws' quantiles. After :meth:`meet`, the choice among the
        candidates is left out.

        Parameters
        ----------
        prob : float
        n_bootstrap : int
            The number of replicates.
        executor : concurrent.futures.Executor or Dask Client, optional
            Where they run. The result does not depend on it.
        random_seed : int or numpy.random.Generator
        progressbar : bool

        Returns
        -------
        pandas.DataFrame
            By coefficient: ``estimate``, the draws' mean, with ``lower`` and ``upper``. They are in
            your own units; for a scale-free loss, they are of theta's direction.

        Raises
        ------
        fairbayes.errors.TrainingDataError
            If the set was built from rows that a loaded fit lacks.
        fairbayes.errors.ParameterError
            If the projection cannot be repeated: under a matrix norm, or onto another fit's set.

        Notes
        -----
        Each replicate gives the rows, or clusters, random weights. The draws shift to first order,
        by the learning rate times their covariance with the rows' losses, and the search for the
        set is repeated by its first route. A replicate's move is measured from the result for a
        table ten times as large, so it carries the search's bias too. The moves are added to the
        estimate and also subtracted, since under a notion of rates they are skewed, and the
        interval holds the central ``prob`` of each. A table of over 6,000 rows, or 100 for each
        coefficient, is first thinned. Reports and reasons reuse the replicates.

        The target is what the same calls would give on a far larger table; a small table's leaning
        on the prior is not measured. Coverage is approximate, and for one coefficient at a time.
        Intervals are never narrower than the draws' own, which under an uncalibrated 0-1 loss can
        be too wide. Scales, knots, the learning rate, the norm and your own sets count as known.

        It also refuses a loaded fit's curved set, and ``split`` with a calibrated learning rate.
        """
        return coefficient_intervals(
            self._state,
            prob,
            n_bootstrap=n_bootstrap,
            executor=executor,
            random_seed=random_seed,
            progressbar=progressbar,
        )

    def audit(
        self,
        data: TableLike | None = None,
        *,
        sensitive: str | Sequence[str] | None = None,
        control: str | Sequence[str] | None = None,
        clusters: str | None = None,
        sampling_weights: str | None = None,
        unknown: UnknownValues = None,
        group_probabilities: Chances | Sequence[str] | None = None,
        period: str | None = None,
        rule: str = "posterior",
        prob: float = 0.95,
        random_seed: Seed = 0,
        with_scores: bool | None = None,
    ) -> Audit:
        """Each group's rates, and their gaps, with intervals that include the rows' noise.

        Parameters
        ----------
        data : table, path or Dask DataFrame, optional
            Held-out rows. Without them, or if they prove to be training rows, the audit says that
            it used training rows, and no verdict is "met".
        sensitive, control : str or list of str, optional
            Columns of ``data`` that give the groups, and the strata within which they are compared.
            By default they are the model's own; ``control=[]`` compares over all rows.
        clusters, sampling_weights, unknown : optional
            As for :class:`Model`, and by default the model's own. Without clusters, the rows of a
            new level of a group effect are one.
        group_probabilities : list of str or DataFrame, optional
            As for :func:`fairbayes.audit`, or the columns of ``data`` that hold them. The audit
            then has the rates of a classifier's decisions, and no metrics of scores.
        period : str, optional
            The column that says when each row was decided, for ``Audit.monitor``. Outcomes may then
            be missing where they are yet to come, and the rows may have groups that are new.
        rule : {"posterior", "vote", "randomized"}
        prob : float
            The intervals' probability.
        random_seed : int
        with_scores : bool, optional
            Whether a classifier's audit has the metrics and curves of its scores, which need every
            row's probability under every draw. By default they are found on first use, and until
            then the audit keeps the design matrix; for a Dask table they are found at once.

        Notes
        -----
        A classifier's metrics of scores are of one fixed score under every ``rule``: the posterior
        mean probability, with the tilt of unequal costs undone. Without the logistic loss they are
        the ``auc`` and ``mean_score`` of the mean score. Beyond 250,000 distinct scores, they are
        rounded to about three significant digits.

        An audit by other columns still needs the model's own, and does not carry the fit's
        tolerances. With ``group_probabilities``, the sensitive column must be there, if empty.
        """
        with show_if_slow("Auditing"):
            return audit_fit(
                self._state,
                data,
                sensitive=sensitive,
                control=control,
                sample=SampleDesign.of(clusters, sampling_weights, unknown),
                group_probabilities=group_probabilities,
                period=period,
                rule=rule,
                prob=prob,
                random_seed=random_seed,
                with_scores=with_scores,
            )

    def changes(
        self, data: TableLike | None = None, *, reference: Fit | None = None
    ) -> pd.DataFrame:
        """Who gains and who loses in each group, against the unprojected fit or another.

        Parameters
        ----------
        data : table, path or Dask DataFrame, optional
            Rows as for :meth:`audit`; by default the training rows.
        reference : Fit, optional
            Any fit of the same outcome. By default, this one before projection.

        Returns
        -------
        pandas.DataFrame
            By group: ``n``, how many ``gained`` and ``lost`` a positive decision of
            :meth:`predict`, and the weighted ``share_gained`` and ``share_lost``. For a regression,
            ``n`` and the quantiles ``5%`` to ``95%`` of the change in a row's prediction.

        Notes
        -----
        The table pools any strata. With an exposure, a prediction is the row's total. Beyond
        250,000 distinct changes, the quantiles have about three significant digits.
        """
        if reference is not None and not isinstance(reference, Fit):
            raise ParameterError(
                f"reference is a {type(reference).__name__}. Pass a Fit, such as an estimator's "
                "fit_."
            )
        with show_if_slow("Comparing the predictions"):
            return fit_changes(self._state, data, reference._state if reference else None)

    def certify(
        self,
        data: TableLike | None = None,
        notion: Notions | Penalty | None = None,
        *,
        delta: float = 0.05,
        rule: str | None = None,
        method: str | None = None,
        n_candidates: int = 1,
    ) -> Certificate:
        """Bounds on the population's risk and gap that hold together with probability 1 - delta.

        Parameters
        ----------
        data : table or path, optional
            Held-out rows, for ``method="holdout"``. Training rows are refused.
        notion : notion or list of notions, optional
            Whose rates, and worst gap, are bounded.
        delta : float
        rule : {"vote", "randomized"}, optional
            By default the vote with held-out rows, and the randomized rule without.
        method : {"holdout", "particles", "boltzmann"}, optional
            By default whichever the data and the fit allow.
        n_candidates : int
            How many fits you chose this one from, using the same rows.

        Raises
        ------
        fairbayes.errors.CertificateError
            If the certificate would not be valid. The message gives one that would.

        Notes
        -----
        A classifier's risk is its 0-1 error at the costs of its loss or cut-off. A regression needs
        a loss with an ``upper_bound``, and gets no gap. The notion defaults to the first that the
        fit was projected onto, then its penalty's, then the false positive rate.

        A certificate is ``vacuous`` if its bounds on the risk or the gap span half of the possible
        values, if the risk is not shown to be below a coin toss's, or if its KL term is half the
        number of rows. ``"boltzmann"`` at a learning rate of 1 always is.
        """
        if isinstance(data, Notion | Penalty):
            raise ParameterError(f"The first argument is held-out data. Pass notion={data!r}.")
        self._state.require_groups("A certificate")
        with show_if_slow("Certifying"):
            return certify_fit(
                self._state,
                None if data is None else Evaluation(self._state, data),
                notion,
                delta=delta,
                rule=rule,
                method=method,
                n_candidates=n_candidates,
            )

    def frontier(
        self,
        notion: Notion,
        max_gaps: Sequence[float],
        data: TableLike | None = None,
        *,
        norm: NormLike = "posterior",
        rule: str = "posterior",
        prob: float = 0.95,
        random_seed: Seed = 0,
    ) -> pd.DataFrame:
        """Loss against gap, with intervals and each group's rates, from these draws alone.

        Each set is built on the rows of the posterior's loss, from the unprojected draws. A
        projected fit keeps its other constraints, and leaves out any on the same notion.

        Parameters
        ----------
        notion : fairness notion
        max_gaps : sequence of float
            Tolerances of the notion's kind: ratios if it has a ``min_ratio``, and otherwise gaps.
        data : table or path, optional
            Held-out rows on which each point is measured; by default the training rows.
        norm, rule, prob, random_seed
            As for :meth:`project` and :meth:`audit`.

        Returns
        -------
        pandas.DataFrame
            A row for each tolerance, metric and group.

        Notes
        -----
        ``status`` is "projected", "already met", "near-constant" or "unreachable". ``loss``,
        ``gap`` and each group's ``rate`` have ends, as in ``loss_lower`` and ``loss_upper``, which
        hold for one point at a time. ``training_gap`` and ``spread_kept`` are what the set reached.
        There are also ``max_gap``, ``metric``, ``group``, ``n``, ``group_loss``, ``rule`` and
        ``rows``.

        For ratios the columns are ``min_ratio``, ``ratio`` and so on. A notion with only a floor or
        a ceiling has that varied, in ``min_rate`` and ``lowest`` or the like.
        """
        from fairbayes._evaluation.frontier import frontier_of

        return frontier_of(
            self._state,
            notion,
            max_gaps,
            data,
            norm=norm,
            rule=rule,
            prob=prob,
            random_seed=random_seed,
        )

    def sensitivity(
        self,
        constraint: Notions,
        data: TableLike | None = None,
        *,
        rule: str | None = None,
        prob: float = 0.95,
        random_seed: Seed = 0,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """The verdict as the prior's power, and the learning rate, are halved and doubled.

        The draws are reweighted or, where that is unreliable, sampled again. A projected fit is
        projected again each time, onto the same constraints with the same margins.

        Parameters
        ----------
        constraint : notion or list of notions
            The tolerance to judge.
        data : table or path, optional
            Held-out rows, as for :meth:`audit`.
        rule : {"posterior", "vote", "randomized"}, optional
            By default that of the :attr:`evidence`, or else ``"posterior"``.
        prob, random_seed, progressbar

        Returns
        -------
        pandas.DataFrame
            By ``setting``, the rows of a verdict's ``table``, with the whole ``verdict`` and its
            ``probability``, the ``method`` and the weights' ``pareto_k``. ``attrs["survives"]``
            says whether every setting has the same verdict.

        Notes
        -----
        Reweighting follows Kallioinen and others (2024). It is unreliable at a Pareto k above 0.7,
        or under 400 effective draws. The verdict is ``"unreachable"`` where no set is found. The
        training rows must be in memory.
        """
        return sensitivity(
            self._state,
            constraint,
            data,
            rule=rule,
            prob=prob,
            seed=as_seed(random_seed),
            progressbar=progressbar,
        )

    def loo_risk(self) -> LooRisk:
        """The leave-one-out risk, with its standard error and a diagnostic of its reliability.

        It weights the unprojected draws by exp(learning rate * a row's loss), leaving out a
        cluster, or one unit of a frequency, at a time. It warns where a row's weights keep under
        100 effective draws or have a Pareto shape above 0.7, and of rare errors that the draws
        could have missed. With a penalty, it refuses clusters and sampling weights.
        """
        from fairbayes._fitted.leave_one_out import loo_risk
        from fairbayes._sampling import Target

        self._state.recipe.source.require("leave one out")
        self._state.require_posterior("The leave-one-out risk")
        if self._state.projection is not None:
            raise ParameterError(
                "Leave-one-out weights are valid for unprojected draws only. Call loo_risk() on "
                "the fit before projection, and audit this one on held-out rows."
            )
        rows = self._state.rows_for("The leave-one-out risk").rows
        target = Target(rows, self.loss, self.learning_rate, self._state.recipe.penalty)
        with show_if_slow("Leaving each row out"):
            return loo_risk(self._state.sample.theta, target)

    def report(
        self,
        path: FilePath,
        data: TableLike | None = None,
        *,
        constraint: Notions | None = None,
        rule: str | None = None,
        n_candidates: int = 1,
    ) -> Path:
        """Write a self-contained report: HTML or JSON, by the suffix of ``path``.

        Parameters
        ----------
        path : str or path
        data : table or path, optional
            Held-out rows to audit and certify on. By default the training rows are shown.
        constraint : notion or list of notions, optional
            The tolerance to judge. By default what the fit was projected onto. The verdict is about
            ``data`` alone, and the evidence of :meth:`meet` stands beside it. With no ``data``, or
            with the validation rows, the evidence is the verdict.
        rule : {"posterior", "vote", "randomized"}, optional
            By default that of the evidence, or else ``"posterior"``.
        n_candidates : int
            How many fits you chose this one from, using ``data``.

        Notes
        -----
        By default the verdict is on the notions of the projection; mean scores and your own sets
        get none. The certificate is of the first. ``n_candidates`` divides the 5% in the intervals,
        the verdict and the certificate. Evidence is never the verdict for another tolerance or
        rule, or for more candidates than :meth:`meet` was given.

        A gap narrowed mainly by levelling down if it narrowed by 0.01 or more, and 60% or more of
        that came from the best rate getting worse. Lower is better for rates of errors, and higher
        for the others. That, and who bears most of the cost, is judged among groups with 30 rows or
        more. Changes in accuracy, loss and cost have paired t intervals. That in the AUC has
        DeLong's, and is left out for a Dask table.
        """
        check_destination(path, SUFFIXES)
        with show_if_slow("Writing the report"):
            content = fit_content(
                self._state, data, constraint=constraint, rule=rule, n_candidates=n_candidates
            )
            return write_report(content, path)

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, atomically, which ArviZ opens and :func:`load` reads back.

        It holds no training rows and no pickle. Your own loss, prior or curved set is stored as a
        description. A learner is stored with skops, and is refused if it is made of rows, as
        nearest neighbours are. A fit on a Dask DataFrame reads its rows once more.
        """
        save_fit(path, self._state)

    @cached_property
    def _probability_caution(self) -> str | None:
        """Kept, since it scores every training row."""
        return caution_about_probabilities(self._state)

    def _predictor(self, output: str, seed: int = 0) -> Predictor:
        return Predictor(self._state.posterior, self.loss, output, seed)

    def _describe(self) -> Description:
        return describe_fit(self._state)


def state_of(fit: Fit) -> FitState:
    """What a fit is made of, for the front ends."""
    return fit._state
