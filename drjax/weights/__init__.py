"""Estimates of target density over source density, at the source rows.

Every estimator is called as `estimator(x_source, x_target, **options)` and returns `Weights`. All take:

- `source_weight`, `target_weight`: the rows' own weights, such as survey weights, on any scale. The ratio is then of
  the weighted target to the weighted source. A weight of 2 acts as a repeated row, and 0 as a deleted one.
- `source_mask`, `target_mask`: booleans that leave rows out, for samples of varying size under `vmap`.
- `key`: a JAX key for the choice of centres and folds. None is a fixed key.

Unless `standardize=False`, outlying cells are winsorised, at 6.6 standard deviations for a normal column, and the
columns are standardised by the pooled mean and standard deviation. A `bandwidth` is in those units. Copies of a row
count as one row with their combined weight, unless the table is so discrete that equal rows are independent draws.
`entropy` matches exact means, so its limit for outliers is 100 times as far out.
"""

from drjax.weights._auto import auto
from drjax.weights._classifier import classifier
from drjax.weights._entropy import entropy
from drjax.weights._gaussian import gaussian
from drjax.weights._given import given
from drjax.weights._kliep import kliep, prm, prm_penalty
from drjax.weights._kmm import kmm
from drjax.weights._neural import neural
from drjax.weights._transforms import clip, effective_sample_size, flatten, pareto_smooth, pareto_tail_index, truncate
from drjax.weights._ulsif import ulsif

__all__ = [
    "auto",
    "classifier",
    "clip",
    "effective_sample_size",
    "entropy",
    "flatten",
    "gaussian",
    "given",
    "kliep",
    "kmm",
    "neural",
    "pareto_smooth",
    "pareto_tail_index",
    "prm",
    "prm_penalty",
    "truncate",
    "ulsif",
]
