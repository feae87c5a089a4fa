"""Kernel mean matching (Gretton et al. 2008): weights that bring the source's kernel mean to the target's.

    minimise    ‖mean(w φ(source)) − mean(φ(target))‖² + penalty · mean((w − 1)²)
    subject to  0 ≤ w ≤ upper  and  mean(w) = 1

The kernel's feature map is φ, and means count each row by its normalised weight. The paper has no penalty.
"""

from dataclasses import dataclass

import numpy as np
from jax import Array

from drjax._base.arithmetic import by_precision
from drjax._base.pytrees import bind
from drjax._base.results import Weights
from drjax._inputs.arrays import is_traced
from drjax._inputs.checks import count, limit_rows
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction, check_kernel
from drjax.kernels._nystrom import check_rank, default_rank, nystrom_map
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._kmm_penalty import choose_penalty
from drjax.weights._kmm_solvers import Matching, solve_dual, solve_primal

MAX_DENSE_ROWS = 20_000
_DENSE_BY_DEFAULT = 512
_DEFAULT_UPPER = 1000.0
# In float32 and in float64.
_EXACT_TOLERANCE = 1e-4, 1e-6
_DUAL_TOLERANCE = 1e-5, 1e-12
_PRIMAL_TOLERANCE = 1e-6, 1e-13


def _match_means(
    samples: Samples,
    kernel: Kernel,
    penalty: Array | None,
    rank: int,
    dual: bool,
    dense: bool,
    upper: Array,
    tol: Array,
    max_steps: int,
) -> Estimate:
    kernel = with_bandwidth(kernel, samples.pooled(BANDWIDTH_ROWS))
    features = nystrom_map(kernel, samples.pooled(rank))
    penalty = choose_penalty(samples, features) if penalty is None else penalty
    problem = Matching(samples.source, samples.target, features, penalty, upper, tol, max_steps)
    found = solve_dual(problem) if dual else solve_primal(problem, dense)
    return found._replace(settings={"bandwidth": kernel.bandwidth, "penalty": penalty})


@dataclass(frozen=True)
class KMM(EstimatorSettings):
    bandwidth: Scalar | None
    upper: Scalar | None
    penalty: Scalar | None
    rank: int | str | None
    standardize: bool
    tol: Scalar | None
    kernel: str | KernelFunction
    max_steps: int | None

    def configure(self, pair: Pair) -> Estimator:
        automatic = isinstance(self.rank, str) and self.rank == "auto"
        dense = self.rank is None or (automatic and pair.rows <= _DENSE_BY_DEFAULT)
        if dense:
            limit_rows("kmm with rank=None", pair.rows, MAX_DENSE_ROWS, 'Pass rank="auto" or a number of features.')
        exact = self.penalty is not None and not is_traced(self.penalty) and bool(np.all(np.asarray(self.penalty) == 0))
        dual = not dense and not exact
        tolerances = _EXACT_TOLERANCE if exact else _DUAL_TOLERANCE if dual else _PRIMAL_TOLERANCE
        tol = by_precision(pair.dtype, *tolerances) if self.tol is None else self.tol
        upper = _DEFAULT_UPPER if self.upper is None else self.upper
        kernel = check_kernel(pair.checks, self.kernel, self.bandwidth, pair.dtype)
        core = bind(
            _match_means,
            kernel=kernel,
            penalty=pair.number("penalty", self.penalty, at_least=0),
            upper=pair.number("upper", upper, at_least=1, at_most=np.inf),
            rank=default_rank(pair.width) if dense or automatic else check_rank(self.rank),
            dual=dual,
            dense=dense,
            tol=pair.number("tol", tol, at_least=0),
            max_steps=(200 if dual else 100_000) if self.max_steps is None else count("max_steps", self.max_steps),
        )
        return Estimator(
            "kmm",
            core,
            "Raise max_steps, tol or the penalty.",
            standardize=self.standardize,
            centred=kernel.radial,
            own_width=not kernel.radial,
            dense=dense and not automatic,
        )


@configured_by(KMM)
def kmm(
    x_source: Rows,
    x_target: Rows,
    bandwidth: Scalar | None = None,
    upper: Scalar | None = None,
    penalty: Scalar | None = None,
    rank: int | str | None = "auto",
    standardize: bool = True,
    tol: Scalar | None = None,
    key: Key | None = None,
    *,
    kernel: str | KernelFunction = "gaussian",
    max_steps: int | None = None,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
) -> Weights:
    """Minimise MMD²(w) + penalty · mean((w − 1)²) subject to 0 ≤ w ≤ upper and mean(w) = 1.

    The paper's exact problem is `penalty=0.0, rank=None, standardize=False`. Its optimum overfits, hence the penalty.

    Args:
        bandwidth: The kernel's σ. The default is the median distance.
        upper: The largest weight, 1000 by default.
        penalty: By default, the one that maximises the evidence for the gap between the samples' kernel means.
        rank: The number of Nyström features, or None for the whole Gram matrix, which takes at most 20,000 source
            rows. "auto" is None up to 512 rows, and 128 or more features beyond.
        tol: How far the objective may be from its minimum, as a share of the uniform weights' MMD².

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(kmm(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    settings = KMM(bandwidth, upper, penalty, rank, standardize, tol, kernel, max_steps)
    return estimate(settings, x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
