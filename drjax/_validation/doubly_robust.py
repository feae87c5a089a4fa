"""Reddi, Póczos and Smola's estimator, for any pair of learners."""

from typing import Any

from drjax._base.pytrees import Bound, bind, pytree
from drjax._networks.adapters import as_model
from drjax._validation.callers import as_learner
from drjax.typing import Learner, Network


@pytree
class _DoublyRobust:
    first: Bound
    second: Bound

    def __call__(
        self,
        x: Any,
        y: Any,
        weights: Any = None,
        penalty: Any = None,
        prior: Any = None,
        mask: Any = None,
        **options: Any,
    ) -> Any:
        unweighted = as_model(self.first(x, y, mask=mask, **({} if prior is None else {"prior": prior})))
        options |= {} if penalty is None else {"penalty": penalty}
        return as_model(self.second(x, y, weights=weights, prior=unweighted, mask=mask, **options))


def doubly_robust(first: Learner | Network, second: Learner | Network) -> Learner:
    """A learner that fits `first` without weights, then `second` with weights and with that fit as its prior.

    The `penalty` and other keywords of a call go to `second`; fix those of `first` with `functools.partial`. Both
    steps see the same mask, so cross-validation refits the prior inside every fold.

    >>> from functools import partial
    >>> from drjax.learners import ridge
    >>> learner = doubly_robust(partial(ridge, penalty=0.0), ridge)
    >>> model = learner([0.0, 1.0, 2.0], [0.0, 1.0, 4.0], weights=[0.0, 1.0, 2.0], penalty=1e9)
    >>> print(model.coef.round(3))  # a huge penalty returns the unweighted fit
    [2.]
    """
    return _DoublyRobust(bind(as_learner(first, "first")), bind(as_learner(second, "second")))
