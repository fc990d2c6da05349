"""The independence sampler against exact posteriors, and its estimator against plain sums."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fairbayes as fb
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._sampling import BlockTarget, Gaussian, Target, sample
from fairbayes._sampling.bends import fit_bends
from fairbayes._sampling.expansion import Expansion, Whitening, bound
from fairbayes._sampling.proposals import Proposal
from fairbayes.errors import ConvergenceWarning, SamplingError
from tests.sampling.exact import FORMULAS, LIMIT, Exact, normal_points, summed, table

QUIET = {"random_seed": 1, "progressbar": False}
STANDARD = Gaussian.standard(2)
LOSSES = {
    "logistic": fb.losses.Logistic(),
    "squared": fb.losses.Squared(),
    "poisson": fb.losses.Poisson(),
    "gamma": fb.losses.Gamma(),
    "tweedie": fb.losses.Tweedie(power=1.3),
}


class Pieces:
    """Blocks of unlike sizes, one of them empty, which tasks reach as if from another process."""

    most_fetched = np.inf

    def __init__(self, rows):
        self.rows, self.passes = rows, 0

    def __len__(self):
        return len(self.rows)

    def map(self, task):
        self.passes += 1
        task, edges = pickle.loads(pickle.dumps(task)), [0, 7, 7, len(self) // 3, len(self)]
        return [task(k, self.rows.take(slice(*edges[k : k + 2]))) for k in range(4)]


def rows_for(name, n, d=2, seed=0):
    """With a skewed predictor, weights of which some are 0, and an offset."""
    rng = np.random.default_rng(seed)
    X, score, y = table(n, d, seed)
    X[:, 1] = np.expm1(X[:, 1] / 2)
    if name != "logistic":
        y = rng.poisson(np.exp(score / 2)) * 1.0
        y = {"gamma": rng.gamma(y + 1), "tweedie": rng.gamma(y)}.get(name, y)
    return Rows(X, y, rng.integers(0, 3, n) * 1.0, offset=rng.normal(0, 0.5, n))


def energy_of(name, rows):
    return summed(FORMULAS[name], rows.X, rows.y, rows.weights, rows.offset)


def on_a_grid(energy, rate, near, count=41):
    """The posterior of two coefficients under N(0, I), on a grid far wider than these draws."""
    points = near.reshape(-1, 2)
    steps = np.stack(np.meshgrid(*[np.linspace(-7, 7, count)] * 2), axis=-1).reshape(-1, 2)
    grid = points.mean(axis=0) + steps @ np.linalg.cholesky(np.cov(points.T)).T
    return Exact(grid, energy, rate, -(grid**2).sum(axis=1) / 2, is_quadrature=True)


@pytest.mark.parametrize("name", LOSSES)
def test_few_rows_are_read_in_full(name):
    rows, rate = rows_for(name, 40, 3), 0.4 if name == "logistic" else 0.06
    prior = Gaussian(np.full(3, 0.3), np.array([[1.5, 0, 0], [0.8, 0.6, 0], [-0.5, 0.2, 1.0]]))
    draws = sample(Target(rows, LOSSES[name], rate), prior=prior, **QUIET)
    assert draws.attrs["sampler"] == "independence sampler"
    energy = energy_of(name, rows)
    Exact(prior.mean + normal_points(3, 15) @ prior.root.T, energy, rate).check(draws.theta)
    np.testing.assert_allclose(draws.stats["risk"][0], energy(draws.theta[0]) / rows.n)


@pytest.mark.parametrize(
    ("name", "far"), [*((name, False) for name in LOSSES), ("logistic", True), ("poisson", True)]
)
def test_rows_drawn_from_blocks(name, far, monkeypatch):
    """The rate is low, so that the posterior is skewed and the remainders matter."""
    monkeypatch.setattr("fairbayes._sampling.expansion.WHOLE_ROWS", 0)
    monkeypatch.setattr("fairbayes._sampling.proposals._forecast_rows", lambda *_: 100)
    monkeypatch.setattr("fairbayes._sampling.expansion._most_reach", lambda _: 1.0)
    for module in ("expansion", "proposals"):
        monkeypatch.setattr(f"fairbayes._sampling.{module}.full_read_cost", lambda _: 60)
    if far:
        monkeypatch.setattr("fairbayes._sampling.expansion.most_reads", lambda *_: 1.0)
    rows, rate = rows_for(name, 300), 0.1 if name == "logistic" else 0.02
    draws = sample(BlockTarget(Pieces(rows), rows.n, LOSSES[name], rate), prior=STANDARD, **QUIET)
    assert draws.attrs["sampler"].startswith("subsampled") == (name != "squared")
    on_a_grid(energy_of(name, rows), rate, draws.theta).check(draws.theta)


def test_unequal_costs_on_a_table_that_is_tall_enough_by_default():
    X, _, y = table(5000, 2)
    loss, pieces = fb.losses.Logistic(false_negative_cost=3), Pieces(Rows(X, y, np.ones(5000)))
    draws = sample(BlockTarget(pieces, 5000, loss, 0.5), prior=STANDARD, **QUIET)
    assert draws.attrs["sampler"].startswith("subsampled") and pieces.passes < 8
    energy = summed(FORMULAS["logistic"], X, y, 1 + 2 * y)
    on_a_grid(energy, 0.5, draws.theta, 21).check(draws.theta[:, :250])
    errors = 0.5 * (5000 * draws.stats["risk"][0, :250] - energy(draws.theta[0, :250]))
    assert errors.std() < 0.1  # of the log density, which itself varies by 1


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(LOSSES)), st.integers(0, 10**6), st.floats(0.01, 20))
def test_no_remainder_passes_its_bound(name, seed, radius):
    rng, formula = np.random.default_rng(seed), FORMULAS[name]
    whitening = Whitening(
        LOSSES[name], 0.7, rng.normal(size=3), 0.1 * rng.normal(size=(3, 3)), False
    )
    rows, is_heavy, masses, reach = whitening.split(rows_for(name, 50, 3, seed))
    s, y, h = rows.offset, rows.y, 1e-3
    slopes = (formula(s + h, y) - formula(s - h, y)) / (2 * h)
    bends = (formula(s + h, y) - 2 * formula(s, y) + formula(s - h, y)) / h**2
    for t in np.outer([-radius, radius], np.linalg.norm(rows.X, axis=1)):  # the worst directions
        remainders = formula(s + t, y) - formula(s, y) - t * slopes - t**2 / 2 * bends
        errors = 1e-5 * (1 + t**2) * (1 + formula(s, y))
        is_within = (
            0.7 * rows.weights * (np.abs(remainders) - errors)
            <= masses * bound(reach, radius) / 1.25
        )
        assert (is_within | is_heavy).all()


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_the_estimated_density_is_unbiased(name, monkeypatch):
    monkeypatch.setattr("fairbayes._sampling.expansion._most_reach", lambda _: 0.4)
    rows, rng, rate = rows_for(name, 300), np.random.default_rng(0), 0.05
    whitening = Whitening(LOSSES[name], rate, np.array([0.5, 0.5]), 0.2 * np.eye(2), False)
    expansion, u = Expansion.of(Pieces(rows), whitening), np.tile([2.0, 0.5], (20_000, 1))
    assert 0 < len(expansion.heavy) < 100
    reads = rng.poisson(expansion.expected_reads(u))
    estimates = expansion.energy(u, reads, *expansion.draw(Pieces(rows), reads.sum()[None], rng))
    [truth] = energy_of(name, rows)(whitening.centre + u[:1] @ whitening.root.T)
    ratios = np.exp(-rate * (estimates - truth))
    assert abs(ratios.mean() - 1) < LIMIT * stats.sem(ratios)
    # The control: without the remainders it is wrong.
    assert abs(np.expm1(-rate * (expansion.known_energy(u[:1]) - truth))) > LIMIT * stats.sem(
        ratios
    )
    np.testing.assert_allclose(expansion.exact_energy(Pieces(rows), u[:1]), truth)


def test_bent_proposals_have_the_density_that_they_state():
    slant = np.array([[1.0, 0.0], [0.6, 0.8]])
    bends = fit_bends(lambda x: stats.gumbel_r.logpdf(x @ slant.T).sum(axis=1), slant)
    proposal = Proposal(np.zeros(2), np.eye(2), slant, bends)
    u, densities = proposal.draw(np.random.default_rng(0), 200_000)
    assert len(bends) == 2
    for centre in ([0.0, 0.0], [2.0, 1.0]):  # any density must integrate to 1
        ratios = 2 * np.pi * stats.multivariate_normal(centre, 0.1).pdf(u) / np.exp(densities)
        assert abs(ratios.mean() - 1) < LIMIT * stats.sem(ratios)


@pytest.mark.parametrize(("d", "width"), [(3, 1000.0), (12, 2.5), (12, 100.0)])
@pytest.mark.parametrize("mixed", [False, True], ids=["one coefficient", "a sum of all"])
def test_both_ends_of_a_separated_level(d, width, mixed):
    """Its rows have no other predictor, so its marginal is known: a cliff and the prior's tail."""
    X, _, y = table(200, d)
    X[:, -1], X[:30], y[:30] = 0, np.eye(d)[-1], 0
    turn = stats.ortho_group.rvs(d, random_state=0) if mixed else np.eye(d)
    target = Target(Rows(X @ turn.T, y, np.ones(200)), LOSSES["logistic"], 1.0)
    draws = sample(target, prior=Gaussian(np.zeros(d), width * np.eye(d)), **QUIET)
    assert draws.attrs["sampler"] == "independence sampler"
    grid = np.linspace(-7 * width, 7 * width, 200_001)
    below = np.cumsum(np.exp(-30 * np.logaddexp(0, grid) - (grid / width) ** 2 / 2))
    for share in (0.025, 0.5, 0.975):
        seen = 1.0 * (draws.theta @ turn[:, -1] < np.interp(share * below[-1], below, grid))
        assert abs(seen.mean() - share) < LIMIT * az.mcse(seen, method="mean")


def test_a_row_of_no_weight_has_no_say_even_if_its_loss_overflows():
    rows = rows_for("poisson", 40)
    X = np.where(rows.weights[:, None] > 0, rows.X, 1e6)
    plain, wild = (
        sample(Target(own, LOSSES["poisson"], 0.1), **QUIET) for own in (rows, replace(rows, X=X))
    )
    np.testing.assert_array_equal(plain.theta, wild.theta)


def test_a_subclass_is_not_trusted_with_the_built_in_bound():
    class Doubled(fb.losses.Logistic):
        def __call__(self, score, y):
            return 2 * super().__call__(score, y)

    rows = rows_for("logistic", 40)
    draws = sample(Target(rows, Doubled(), 0.2), **QUIET)
    assert "independence" not in draws.attrs["sampler"]
    Exact(normal_points(2, 13), energy_of("logistic", rows), 0.4).check(draws.theta)


def test_a_posterior_that_is_far_from_gaussian_is_refused_or_left_to_the_compiled_moves():
    X, score, _ = table(60, 12)
    rows, loss = Rows(X, 1.0 * (score > 0), np.ones(60)), LOSSES["logistic"]
    prior = Gaussian(np.zeros(12), 100 * np.eye(12))
    with pytest.raises(SamplingError, match=r"far from a Gaussian.*narrow the prior"):
        sample(BlockTarget(Pieces(rows), 60, loss, 1.0), prior=prior, **QUIET)
    assert "HMC" in sample(Target(rows, loss, 1.0), prior=prior, **QUIET).attrs["sampler"]


def test_a_seed_repeats_on_any_cores_and_executor(monkeypatch):
    monkeypatch.setattr("fairbayes._sampling.blocks._BLOCK_VALUES", 0)
    target = Target(rows_for("logistic", 5000), LOSSES["logistic"], 1.0)
    first = sample(target, cores=1, **QUIET)
    assert first.attrs["sampler"].startswith("subsampled")
    with ThreadPoolExecutor(3) as executor:
        for options in ({"cores": 2}, {"executor": executor}):
            np.testing.assert_array_equal(sample(target, **options, **QUIET).theta, first.theta)


def test_ctrl_c_keeps_the_rounds_so_far(monkeypatch):
    target, done = Target(rows_for("logistic", 40), LOSSES["logistic"], 1.0), []
    monkeypatch.setattr("fairbayes._sampling.independent._round_moves", lambda *_: 1600)
    whole = sample(target, sweeps=1, **QUIET).theta

    def interrupt(self, amount):
        done.append(amount)
        if sum(done) > 3300:
            raise KeyboardInterrupt

    monkeypatch.setattr(Bar, "advance", interrupt)
    with pytest.warns(ConvergenceWarning, match="interrupted, and 4 chains of 700 draws"):
        np.testing.assert_array_equal(sample(target, sweeps=1, **QUIET).theta, whole[:, :700])
