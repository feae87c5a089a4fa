"""Fitting the outcome model, and what it then believes about a row's label."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import pytree, static, take
from drjax._base.sampling import Sample, draw, subsample
from drjax._base.scaling import Labels, Scaler, fit_labels, fit_scaler
from drjax._outcome.basis import CENTRES, KERNEL_COLUMNS, KNEE, Basis, bend, kernels_at
from drjax._outcome.posterior import STEPS, Posterior, State, class_sites, fit_output, moderation, solve, sums
from drjax.solvers._linalg import regular_whitener, row_space

_ROUNDS = 4
_REACH = 2.0  # the line bends no sooner than this many standard deviations out
_EVEN_SHARE = 0.1  # at least this much of the relevance is spread evenly, so that no column is ruled out
_LEAD = 3.0  # the leading columns' extra relevance, beside 1 for all the columns
_JITTER = 1e-3
_NODES, _NODE_MASSES = np.polynomial.hermite_e.hermegauss(12)


def class_chances(scores: Array) -> Array:
    """From one logit, or one for each class, to (rows, classes)."""
    return (
        jax.nn.softmax(scores) if scores.ndim > 1 else lax.logistic(scores[:, None] * np.array([-1, 1], scores.dtype))
    )


class Belief(NamedTuple):
    """Predicted labels or logits as `scores`, their `variance` for each output, and the labels' `noise`."""

    scores: Array
    variance: Array
    noise: Array

    def calibrated(self, y: Array, shares: Array) -> "Belief":
        """With variances at most twice what the errors on real labels `y` at its first rows bear out."""
        errors = shares @ (y.reshape(len(y), -1) - self.scores[: len(y)].reshape(len(y), -1)) ** 2
        factor = jnp.minimum(2 * errors / (shares @ self.variance[: len(y)] + self.noise), 1) + 1e-6
        return Belief(self.scores, factor * self.variance, factor * self.noise)

    def expected_loss(self, loss: Callable[[Array, Array], Array], scores: Array, classes: bool) -> tuple[Array, Array]:
        """Of a model's `scores` at each row, and its deviation from what the source leaves unknown about p(y | x)."""
        if classes:
            chances, unknown = class_chances(self.scores).T, 1 - moderation(self.variance.mean(axis=1)) ** 2
            labels = jnp.broadcast_to(jnp.arange(len(chances), dtype=scores.dtype)[:, None], chances.shape)
        else:
            nodes, chances = (
                jnp.asarray(own[:, None], scores.dtype) for own in (_NODES, _NODE_MASSES / _NODE_MASSES.sum())
            )
            total = self.variance + self.noise
            labels = self.scores + (nodes[..., None] * jnp.sqrt(total)).reshape(len(nodes), *self.scores.shape)
            unknown = (self.variance / total).mean(axis=1)
        losses = jax.vmap(loss, (0, None))(labels, scores)
        if not classes:
            # The caller's loss may be undefined for some labels, such as negative ones.
            defined = jnp.isfinite(losses)
            losses, chances = jnp.where(defined, losses, 0), normalized((chances * defined).T).T
        mean = (chances * losses).sum(axis=0)
        return mean, jnp.sqrt(unknown * (chances * (losses - mean) ** 2).sum(axis=0) + 1e-18)


@pytree
class Outcome:
    """A fitted outcome model. Every field of `posterior` leads with an axis of outputs.

    `missed_amplitudes` scale what the features miss of the line and the two kernels. More than two classes are each
    fitted against the rest. `units` standardise rows and labels that are not yet so.
    """

    basis: Basis
    posterior: Posterior
    missed_amplitudes: Array
    units: tuple[Scaler, Labels] | None
    classes: int | None = static()
    shape: tuple[int, ...] = static()

    def _belief(self, mean: Array, variance: Array) -> Belief:
        noise = self.posterior.noise
        if self.classes:
            mean *= moderation(variance)
            mean = mean if self.classes == 2 else jax.nn.log_softmax(jax.nn.log_sigmoid(mean))
        mean = mean.reshape(mean.shape[0], *self.shape)
        if self.units is None:
            return Belief(mean, variance, noise)
        labels = self.units[1]
        return Belief(labels.restore(mean), labels.spread**2 * variance, labels.spread**2 * noise)

    def believe(self, x: Array) -> Belief:
        def block(x: Array) -> Array:
            features, missed = self.basis(x)
            mean, variance = jax.vmap(Posterior.moments, (0, None), 1)(self.posterior, features)
            return jnp.stack([mean, variance + missed @ self.missed_amplitudes], axis=1)

        moments = map_blocks(block, x if self.units is None else self.units[0](x))
        return self._belief(moments[:, 0], moments[:, 1])

    def __call__(self, x: Array) -> Array:
        return self.believe(x).scores


def _outputs(y: Array, classes: int | None) -> Array:
    """(outputs, rows)."""
    if classes is None or classes == 2:
        return y.reshape(len(y), -1).T
    return (y == jnp.arange(classes, dtype=y.dtype)[:, None]).astype(y.dtype)


def fit_outcome(
    rows: Sample,
    y: Array,
    classes: int | None,
    *,
    standardized: bool,
    held: Array | None = None,
    favour: Array | float = 1.0,
    leading: int = 0,
) -> tuple[Outcome, Belief]:
    """The model, and its belief about each row with that row left out, or with its fold if `held` marks folds.

    A row's chance to be a centre follows its `favour`. The `leading` columns are expected to matter most.
    Each round sets the amplitudes and the noise, then weights the columns by how steep the fit is along them.
    """
    x, units, size, shape = rows.x, None, rows.size, y.shape[1:] if classes in (None, 2) else (classes,)
    if not standardized:
        scaler, labels = units = fit_scaler(x, rows.weights), fit_labels(y, rows.weights, real=classes is None)
        x, y = scaler(x) * rows.mask[:, None], (y - labels.mean) / labels.spread
    z, y, counts = bend(x, KNEE), _outputs(y, classes), rows.weights * size
    urgency = lax.stop_gradient(favour * rows.mask / np.arange(1, len(x) + 1, dtype=x.dtype))
    chosen = lax.top_k(urgency, min(CENTRES, len(x)))[1]
    centres, kept = take(z, chosen), take(rows.mask, chosen).astype(x.dtype)
    varies = lax.sign(lax.stop_gradient(rows.weights @ z**2))
    even = normalized(varies)
    if leading:
        even = normalized(even + _LEAD * normalized(varies * (np.arange(len(even)) < leading)))
    # With few rows to a column, relevance would fit the noise, which leaving one row out can't show.
    trust = (1 - _EVEN_SHARE) * size / (size + varies.sum())
    unit = jnp.ones_like(y[:, 0]) if classes else y**2 @ rows.weights + 1e-12

    def one_round(carry: tuple[Array, State], last: Array) -> tuple[tuple[Array, State], tuple[Any, ...]]:
        relevance, state = carry
        kernels, distances = kernels_at(z, centres, relevance)
        among = take(kernels.swapaxes(0, 1), chosen).swapaxes(0, 1) * (kept[:, None] * kept) + _JITTER * jnp.eye(
            len(kept), dtype=x.dtype
        )
        roots = jnp.stack([regular_whitener(gram) for gram in among]) * kept
        # The straighter the source looks, the further past it the line is followed.
        linear, additive, joint, _ = state.amplitudes.sum(axis=0)
        scale = varies * jnp.sqrt((relevance + even) / 2 + 1e-12)
        basis = Basis(centres, relevance, scale, _REACH + linear / (additive + joint), roots)
        basis = basis._replace(span=row_space(basis.line(x))) if x.shape[1] > len(x) else basis
        features, missed = basis(x, kernels)
        fit = partial(fit_output, features, basis.parts, counts, held, classes is not None, last)
        state, posterior, (mean, variance) = lax.map(lambda own: fit(*own), (y, unit, state))

        steepness = basis.steepness(posterior.coef, take(distances, chosen), kept) + 1e-12 * even
        relevance = trust * steepness / (steepness.sum() + 1e-18) + (1 - trust) * even
        # What the centres miss of the source is a part of the noise, which therefore bounds it.
        amplitudes = posterior.amplitudes[:, :3].T
        if not classes:
            amplitudes = amplitudes.at[1:].divide(jnp.maximum(rows.weights @ missed @ amplitudes / posterior.noise, 1))
        return (relevance, state), (basis, posterior, amplitudes, mean.T, variance.T + missed @ amplitudes)

    amplitudes, zeros = unit[:, None] * np.array([1, 0.5, 0.5, 100], x.dtype), jnp.zeros_like(y)
    first = even
    if len(even) > KERNEL_COLUMNS:
        # A slight lean towards the columns with a trend or a bend of their own decides which the kernels see first.
        centred = (y - (y @ rows.weights)[:, None]) * rows.weights
        first = normalized(even * (1 + 1e-2 * normalized(((centred @ z) ** 2 + (centred @ z**2) ** 2 / 2).sum(axis=0))))
    start = first, State(amplitudes, unit if classes else unit / 4, zeros, zeros)
    rounds = lax.scan(one_round, start, np.arange(_ROUNDS) == _ROUNDS - 1)[1]
    basis, posterior, amplitudes, mean, variance = take(rounds, _ROUNDS - 1)
    outcome = Outcome(basis, posterior, amplitudes, units, classes, shape)
    return outcome, outcome._belief(mean, variance)


def refine(outcome: Outcome, x: Array, y: Array, counts: Array) -> Outcome:
    """The coefficients from any number of rows, under the same features and amplitudes."""
    basis, classes = outcome.basis, outcome.classes
    if outcome.units is not None:
        scaler, labels = outcome.units
        x, y = scaler(x), (y - labels.mean) / labels.spread

    def sweep(_: int, posteriors: Posterior) -> Posterior:
        def block(x: Array, y: Array, counts: Array) -> tuple[Array, Array]:
            features = basis(x)[0]

            def own_sums(own: tuple[Posterior, Array]) -> tuple[Array, Array]:
                posterior, y = own
                return sums(
                    features,
                    *(class_sites(y, counts, *posterior.moments(features)) if classes else (counts, counts * y)),
                )

            return lax.map(own_sums, (posteriors, _outputs(y, classes)))

        totals = *sum_blocks(block, x, y, counts), posteriors.amplitudes, posteriors.noise
        return lax.map(lambda own: solve(basis.parts, *own)[0], totals)

    return replace(outcome, posterior=lax.fori_loop(0, STEPS if classes else 1, sweep, outcome.posterior))


def cross_fit(x: Array, y: Array, weights: Array, key: Array, classes: int | None) -> tuple[Outcome, Array]:
    """The model of rows in any units, and for each of them a score that didn't see it."""
    rows = subsample(x, weights, draw(key), y.reshape(len(y), -1).sum(axis=1))
    outcome, left_out = fit_outcome(rows, take(y, rows.index), classes, standardized=False)
    return outcome, outcome(x).at[jnp.where(rows.mask, rows.index, len(x))].set(left_out.scores, mode="drop")
