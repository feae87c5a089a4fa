"""Source and target rows as one labelled sample. The logit of being a target row gives the log ratio."""

from drjax.base.arrays import Array
from drjax.base.engines import ops
from drjax.base.pytrees import pytree
from drjax.base.sampling import Subsample
from drjax.solvers.evidence import LogisticFit, evidence_logistic
from drjax.weights._held_out import tells_apart

_WORK = 1 << 26  # rows × features², which bounds the time of one Newton step


def affordable_rows(features: int) -> int:
    """How many rows of each sample to fit on."""
    return max(2048, _WORK // features**2 // 64 * 64)


@pytree
class Domains:
    source: Subsample
    target: Subsample

    @property
    def x(self) -> Array:
        return ops.concatenate([self.source.x, self.target.x])

    @property
    def mask(self) -> Array:
        return ops.concatenate([self.source.mask, self.target.mask])

    @property
    def is_target(self) -> Array:
        return ops.arange(len(self.mask)) >= len(self.source.x)

    @property
    def prior_logit(self) -> Array:
        return ops.log(self.target.count.astype(self.source.x.dtype) / self.source.count)

    def split(self, values: Array) -> tuple[Array, Array]:
        return values[..., : len(self.source.x)], values[..., len(self.source.x) :]

    def fit(self, features: Array, mask: Array, groups: Array, threshold: Array) -> LogisticFit:
        """features·coef is the log ratio, and so is `held_out`."""
        fit = evidence_logistic(features, self.is_target, mask, self.prior_logit, groups, threshold)
        return fit._replace(held_out=fit.held_out - self.prior_logit)

    def log_loss(self, log_ratio: Array) -> Array:
        logits = log_ratio + self.prior_logit
        return ops.where(self.mask, ops.softplus(ops.where(self.is_target, -logits, logits)), 0).sum(axis=-1)

    def differ(self, held_out: Array) -> Array:
        return tells_apart(*self.split(ops.sigmoid(held_out)), self.source, self.target)
