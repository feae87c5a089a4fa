"""Fitting the outcome model. Its settings are chosen on a subsample, which for a short table is all of it."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized, safe_divide, safe_sqrt
from drjax._base.ordering import sort_order
from drjax._base.programs import run
from drjax._base.pytrees import take
from drjax._base.sampling import Sample
from drjax._base.scaling import Labels
from drjax._outcome.basis import ROWS_PER_CENTRE, Basis, Centres, add_centres, build_basis, choose_centres
from drjax._outcome.held_out import held_out_moments
from drjax._outcome.likelihood import likelihood_of, mean_count
from drjax._outcome.long_tables import predict_the_rest, refit
from drjax._outcome.many_classes import sharpness
from drjax._outcome.model import FittedOutcome, Moments, Outcome, line_deviation, missed_variance
from drjax._preprocessing.labelled import Source, Subsampled
from drjax.solvers._evidence import (
    FLAT,
    Likelihood,
    Posterior,
    Prior,
    State,
    maximize_evidence,
)
from drjax.solvers._linalg import solve_positive, weighted_gram
from drjax.solvers._shared_evidence import Posteriors, SharedPosterior, maximize_shared_evidence

CENTRES = 128
_MOST_CENTRES = 1024  # over all outputs
_WORK = 1 << 37  # rows × centres², which bounds the time of a pass over a very long table
_ROUNDS, _STEPS = 4, 3
_LEVELLING = 8
_PRIOR_COUNT = 0.5  # an amplitude's guess counts as this many coefficients


def _prior(loadings: Array, noise: Array) -> Prior:
    """The kernels' amplitudes are expected to be as large as the noise, so they vanish where a line fits exactly.

    The whitened line has no guess, and so counts only if the rows call for it.
    """
    guess = jnp.stack([1 + 0 * noise, 0 * noise, noise, noise, FLAT + 0 * noise])
    count = np.array([_PRIOR_COUNT, 0, _PRIOR_COUNT, _PRIOR_COUNT, FLAT], noise.dtype)
    return Prior(loadings, 1.0, guess, jnp.asarray(count))


def _squared_slopes(basis: Basis, posterior: Posteriors, line_amplitude: Array, centres: Sample) -> Array:
    """For each output, the mean over the centres of (∂f/∂xⱼ)².

    The whitened line is left out, as its slopes along collinear columns are huge and cancel.
    """

    def of_output(coef: Array, prior_variance: Array, line_amplitude: Array) -> Array:
        on_line = np.arange(len(coef)) < basis.axes.shape[1]
        coef = coef * jnp.where(on_line, jnp.minimum(safe_divide(line_amplitude, prior_variance), 1), 1)
        inside = replace(basis, limit=basis.limit + jnp.inf)
        slopes = jax.grad(lambda x: inside.combine(x, coef[None]).sum())(centres.x)
        return centres.weights @ slopes**2

    prior_variance = jnp.broadcast_to(posterior.prior_variance, posterior.coef.shape)
    return jax.vmap(of_output)(posterior.coef, prior_variance, line_amplitude)


def _curvature(
    basis: Basis, features: Array, rows: Sample, coef: Array, determined: Array, noise: Array
) -> tuple[Array, Array]:
    """The variance of the fit that no line explains, less what noise would put there; and the slopes that it costs.

    The more the fit curves within the source, the less of its line is followed beyond it: (1 − c)⁸, if that variance is
    the share c of the fit's. So all of it is followed if the truth is a line.
    """
    line = basis.split(features)[0]
    line -= rows.weights @ line
    fitted = features @ coef
    fitted -= rows.weights @ fitted
    best_line = line @ solve_positive(weighted_gram(line, rows.weights), (rows.weights * fitted) @ line)
    by_chance = sum(part.sum() for part in basis.split(determined)[1:3]) * noise / rows.size
    curved = jnp.maximum(rows.weights @ (fitted - best_line) ** 2 - by_chance, 0)
    followed = (1 - jnp.minimum(safe_divide(curved, rows.weights @ fitted**2), 1)) ** _LEVELLING
    return curved, (1 - followed) * (basis.axes @ basis.split(coef)[0])


def _fit_each(features: Array, likelihood: Likelihood, loadings: Array, state: State) -> tuple[Posterior, State]:
    def fit_output(output: tuple[Array, State]) -> tuple[Posterior, State]:
        y, start = output
        return maximize_evidence(features, replace(likelihood, y=y), _prior(loadings, start.noise), start, _STEPS)

    return lax.map(fit_output, (likelihood.y, state))


def _fit_together(
    features: Array, likelihood: Likelihood, loadings: Array, state: State
) -> tuple[SharedPosterior, State]:
    start = State(state.amplitudes[0], state.noise[0], state.scores)
    posterior, end = maximize_shared_evidence(features, likelihood, _prior(loadings, start.noise), start, _STEPS)
    return posterior, State(jnp.broadcast_to(end.amplitudes, state.amplitudes.shape), state.noise, end.scores)


def _fit_subsample(
    source: Source,
    leading: Array,
    pinned: Array | None,
    classes: int | None,
    counts: bool,
    folds: int | None,
    centres: int,
    most_centres: int,
) -> tuple[Outcome, Moments]:
    """Each round maximises the evidence, and then sets each column's relevance by how steep the fit is along it.

    Those are the gradient weights of Kpotufe and Boularias (2012), shrunk towards even ones: with few rows to a
    column they would fit the noise, which leaving one row out can't show.
    """
    rows = replace(source.subsample, x=source.scaler(source.subsample.x))
    limit = source.scaler.limit
    likelihood = likelihood_of(source, source.subsample, classes, counts)
    winsorized = replace(rows, x=jnp.clip(rows.x, -limit, limit))
    if pinned is None:
        points = choose_centres(winsorized, centres)
    else:
        points = Sample(source.scaler.winsorized(pinned), jnp.full_like(pinned[:, 0], 1 / len(pinned)))
    low = rows.x.min(axis=0)
    high = rows.x.max(axis=0)
    varies = (high > low).astype(low.dtype)
    even = normalized(normalized(varies) + normalized(varies * leading))
    trust = rows.size / (rows.size + varies.sum())
    many_classes = classes is not None and classes > 2
    fit = _fit_together if many_classes else _fit_each

    def one_round(carry: tuple[Array, State], _: None) -> tuple[tuple[Array, State], tuple[Basis, Posteriors, Array]]:
        relevance, state = carry
        basis, loadings = build_basis(rows, limit, points, relevance, even, len(points.x))
        posterior, state = fit(basis(rows.x), likelihood, loadings, state)
        squared_slopes = varies * _squared_slopes(basis, posterior, state.amplitudes[:, 0], points)
        relevance = trust * normalized(safe_sqrt(squared_slopes.sum(axis=0)) + 1e-6 * even) + (1 - trust) * even
        return (relevance, state), (basis, posterior, squared_slopes)

    ones = jnp.ones_like(likelihood.y[:, 0])
    amplitudes = ones[:, None] * np.array([1, 1e-2, 0.5, 0.5, FLAT], ones.dtype)
    start = State(amplitudes, ones if classes or counts else ones / 4, jnp.zeros_like(likelihood.y))
    (_, state), rounds = lax.scan(one_round, (even, start), length=_ROUNDS)
    basis, posterior, squared_slopes = take(rounds, _ROUNDS - 1)

    if most_centres > centres:
        more_points = add_centres(points, winsorized, most_centres)
        basis, loadings = build_basis(rows, limit, more_points, basis.relevance, even, len(points.x))
    features = basis(rows.x)
    if most_centres > centres:
        posterior, _ = fit(features, likelihood, loadings, state)
    mean, variance = held_out_moments(features, likelihood, posterior, rows, folds)
    variance += missed_variance(basis, posterior, features)
    outputs = posterior.coef, posterior.determined, posterior.noise
    curved, lost_slopes = jax.vmap(partial(_curvature, basis, features, rows))(*outputs)
    shape = rows.y.shape[1:] if classes in (None, 2) else (classes,)
    hull = line_deviation(basis, posterior, rows.x).max(axis=0)
    beyond = low, high, hull, squared_slopes, lost_slopes
    model = Outcome(source.scaler, source.labels, basis, posterior, *beyond, curved, classes, shape)
    if counts:
        labels = Labels(jnp.log(mean_count(source)), jnp.ones((), low.dtype))
        model = replace(model, labels=labels, ceiling=jnp.log(jnp.maximum(likelihood.y.max(), 1)))
    if many_classes:
        model = replace(model, sharpness=sharpness(mean, likelihood))
    return model, Moments(mean, variance)


def _rows_at(rows: Sample, positions: Array) -> Array:
    """The rows at these `positions` of the caller's table, whatever their order is now."""
    return take(rows.x, take(sort_order(rows.index), positions))


def fit_outcome(
    source: Source,
    classes: int | None,
    *,
    counts: bool = False,
    folds: int | None = None,
    all_rows: bool = True,
    leading: int = 0,
    centres: Centres = CENTRES,
) -> FittedOutcome:
    """The model of the source's labels.

    Args:
        counts: Fit the logarithm of the mean of labels that are never negative, and weren't standardised.
        folds: Hold rows out by the fold, as groups demand, and not one by one.
        all_rows: False leaves the coefficients as the subsample gives them, which is quicker for a long table.
        leading: So many first columns start with half of all the relevance.
        centres: Their number, or the positions of their rows. None lets the joint kernel's grow with the rows, once the
            settings are chosen on the usual number.
    """
    only_subsample = replace(source, rows=source.subsample)
    favoured = np.arange(source.rows.x.shape[1]) < leading
    outputs = math.prod(source.rows.y.shape[1:])  # classes share their factorisation, and count as one
    rows = len(source.rows.x)
    affordable = min(rows // ROWS_PER_CENTRE, min(_MOST_CENTRES, math.isqrt(_WORK // rows)) // outputs)
    pinned = None
    if centres is None:
        few, most = CENTRES, max(affordable, CENTRES)
    elif isinstance(centres, int):
        few = most = centres
    else:
        few = most = len(centres)
        pinned = run(_rows_at, source.rows, centres)
    model, held_out = run(
        _fit_subsample,
        only_subsample,
        favoured,
        pinned,
        classes=classes,
        counts=counts,
        folds=folds,
        centres=few,
        most_centres=most,
    )
    if not source.is_long:
        return FittedOutcome(model, *held_out)
    return run(refit, source, model, folds=folds) if all_rows else run(predict_the_rest, source, model, held_out)


def predict_target(model: Outcome, target: Subsampled) -> Moments:
    """The mean of f at all the rows, and its variance at those of the subsample."""
    moments = model.moments(target.subsample.x)
    return moments._replace(mean=model.mean(target.rows.x)) if target.is_long else moments
