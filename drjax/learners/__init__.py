"""Weighted learners with a prior.

Every learner is called as `learner(x, y, weights=None, penalty=..., prior=None, mask=None)` and returns a `Model`. It
minimises mean(w · loss) + penalty/2 · ‖f − prior‖², where the mean is over the rows that `mask` keeps.

- `weights`: non-negative, one per row, or a `Weights`. They are used as given, not normalised.
- `prior`: any function of x, used as an offset: f = prior + δ. Without one the intercept is free. With one it is
  penalised too, so that a huge penalty returns the prior.
- `mask`: booleans. Masking a row is the same as deleting it.
"""

from drjax.learners._gaussian_process import GaussianProcess, gaussian_process
from drjax.learners._glm import glm
from drjax.learners._kernel_ridge import kernel_ridge
from drjax.learners._linear import LinearModel
from drjax.learners._logistic import logistic
from drjax.learners._mlp import NetworkModel, mlp
from drjax.learners._outcome import OutcomeModel, outcome
from drjax.learners._ridge import ridge, ridge_path
from drjax.learners._svm import svm
from drjax.learners._tree import tree

__all__ = [
    "GaussianProcess",
    "LinearModel",
    "NetworkModel",
    "OutcomeModel",
    "gaussian_process",
    "glm",
    "kernel_ridge",
    "logistic",
    "mlp",
    "outcome",
    "ridge",
    "ridge_path",
    "svm",
    "tree",
]
