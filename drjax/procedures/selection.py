"""How much each candidate counts in the final model.

The candidates are, in order: the unweighted model, its corrections along the grid, and the weighted model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from drjax.base.arrays import Array, by_row
from drjax.base.engines import ops
from drjax.base.results import effective_rows
from drjax.procedures.tuning import Data, Paths, least

CLOSE_TO_UNSHIFTED = 0.8
_ENOUGH_ROWS = 40
_TEMPERATURE = 1.5
_CAUTION = 10.0
# A logit that moves by d changes the expected log loss by p(1 − p) d² / 2, about this times d².
_LOGIT_CURVATURE = 0.1


class Candidates(NamedTuple):
    """Held-out scores and losses on the source; scores on the target, and their mean squared move from the first's."""

    scores: Array
    losses: Array
    probed: Array
    moves: Array


Rule = Callable[[Candidates, Data, Array, bool], Array]


def gather_candidates(paths: Paths, probe_shares: Array) -> Candidates:
    def line_up(field: str) -> Array:
        unweighted, corrected, weighted = (
            getattr(path, field) for path in (paths.unweighted, paths.corrected, paths.weighted)
        )
        return ops.concatenate(
            [unweighted[paths.best_unweighted][None], corrected, weighted[paths.best_weighted][None]]
        )

    probed = line_up("probed")
    moves = ((probed - probed[0]) ** 2).reshape(*probed.shape[:2], -1).mean(axis=2) @ probe_shares
    return Candidates(line_up("scores"), line_up("losses"), probed, moves)


def mix(shares: Array, scores: Array) -> Array:
    """The blend's scores. A candidate with no share adds nothing, even if it failed."""
    return ops.where(by_row(shares, scores) == 0, 0, by_row(shares, scores) * scores).sum(axis=0)


def by_paper(candidates: Candidates, data: Data, rows: Array, regression: bool) -> Array:
    """Step 3 as printed: the weighted model if m_eff is close to m, else the correction that validates best."""
    weights = rows * data.weights
    last = len(candidates.losses) - 1
    close = effective_rows(weights) >= CLOSE_TO_UNSHIFTED * effective_rows(rows * data.base)
    best = 1 + least(data.mean_loss(candidates.losses[1:-1], weights))
    return (ops.arange(last + 1) == ops.where(close, last, best)).astype(weights.dtype)


def _scoring_weights(data: Data, rows: Array) -> Array:
    """The weights, flattened as little as leaves enough effective rows to compare candidates on."""
    powers = np.array([1, 0.75, 0.5, 0.25, 0], data.weights.dtype)[:, None]
    options = rows * (data.weights + 1e-12) ** powers * (data.base + 1e-12) ** (1 - powers)
    sizes = ops.vmap(effective_rows)(options)
    return options[ops.argmax(sizes >= ops.minimum(_ENOUGH_ROWS, 0.7 * sizes[-1]))]


def by_evidence(candidates: Candidates, data: Data, rows: Array, regression: bool) -> Array:
    """A posterior over the candidates.

    The likelihood is the weighted held-out loss, counted as m_eff rows. The prior falls with how far a candidate moves
    the unweighted model's scores on the target rows, so a large move needs many effective rows behind it.
    """
    weights = _scoring_weights(data, rows)
    risks = data.mean_loss(candidates.losses, weights)
    if regression:
        risks += np.finfo(risks.dtype).eps ** 1.5
        surprise, moves = ops.log(risks) / 2, candidates.moves / (2 * risks[0])
    else:
        surprise, moves = risks, _LOGIT_CURVATURE * candidates.moves
    log_posterior = -effective_rows(weights) * (surprise - surprise[0]) / _TEMPERATURE - _CAUTION * moves
    return ops.softmax(ops.nan_to_num(log_posterior, nan=-np.inf))


RULES: dict[str, Rule] = {"evidence": by_evidence, "paper": by_paper}
