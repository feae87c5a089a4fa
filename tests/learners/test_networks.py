"""Flax NNX and Equinox modules, with dropout and batch normalisation, on rows that are small images."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax.learners import mlp

RNG = np.random.default_rng(0)
X, TARGET = RNG.normal(2, 1, (100, 2, 3)), RNG.normal(2.5, 1, (100, 2, 3))
Y = X[:, 0, 0] - X[:, 1, 2]
QUICK = {"steps": 100, "batch_size": 128}


def flax_network():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError, reason="Flax may lag behind the newest JAX")

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(3, 4, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
            self.norm, self.dropout = nnx.BatchNorm(4, momentum=0.9, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x):
            return self.last(self.dropout(self.norm(self.first(x))).reshape(len(x), -1))

    return Network(nnx.Rngs(0))


class EquinoxNetwork(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    last: eqx.nn.MLP

    def __init__(self, key):
        self.first, self.last = eqx.nn.Linear(6, 8, key=key), eqx.nn.MLP(8, "scalar", 8, 0, key=key)
        self.norm, self.dropout = eqx.nn.BatchNorm(8, "rows", momentum=0.9, mode="batch"), eqx.nn.Dropout(0.1)

    def __call__(self, x, state, *, key=None):
        x, state = self.norm(self.first(x.ravel()), state)
        return self.last(self.dropout(x, key=key)), state


def equinox_network():
    return eqx.nn.make_with_state(EquinoxNetwork)(jax.random.key(0))


both = pytest.mark.parametrize("make", [flax_network, equinox_network])


@both
def test_a_module_learns_and_predicts_each_row_on_its_own(make):
    model = mlp(X, Y, network=make(), **QUICK)
    scores = model(TARGET)
    assert np.std(scores - (TARGET[:, 0, 0] - TARGET[:, 1, 2])) < 0.25
    assert_allclose([model(TARGET[3]), model(TARGET[3:5])[0]], scores[3], atol=1e-5)
    trained = model.params
    own = jax.vmap(lambda row: trained[0](row, trained[1])[0])(TARGET) if make is equinox_network else trained(TARGET)
    assert_allclose(own.ravel() + model.intercept, scores, atol=1e-4)


@both
def test_absent_rows_stay_out_of_the_batch_statistics_and_a_huge_penalty_returns_the_prior(make):
    kept = np.arange(100) % 3 > 0
    masked = mlp(np.where(kept[:, None, None], X, 50), Y, mask=kept, network=make(), **QUICK)
    assert_allclose(masked(TARGET), mlp(X[kept], Y[kept], network=make(), **QUICK)(TARGET), atol=1e-3)
    held = mlp(X, Y, None, 1e9, lambda x: x[:, 0, 1], network=make(), **QUICK)
    assert_allclose(held(TARGET), TARGET[:, 0, 1], atol=1e-3)


def test_a_module_is_a_learner_of_fit():
    grids = {"penalties": [1e-3], "correction_penalties": [0.1], "folds": 2}
    result = drjax.fit(X, Y, TARGET, equinox_network(), "gaussian", **grids, **QUICK)
    assert np.std(result.model(TARGET) - (TARGET[:, 0, 0] - TARGET[:, 1, 2])) < 0.3
    assert result.weights.ratio(TARGET).shape == (100,)


@both
def test_a_callers_learner_may_return_a_module_that_is_still_in_training_mode(make):
    def learner(x, y, **options):
        trained = mlp(x, y, network=make(), fit_intercept=False, **QUICK, **options).params
        if make is equinox_network:
            return eqx.nn.inference_mode(trained[0], False), trained[1]
        trained.train()
        return trained

    found = drjax.search(learner, X, Y, None, {"penalty": [1e-3]}, folds=2)
    assert found.risk.value[0] < 0.1 * Y.var()
    assert_allclose(found.model(TARGET[:2]), found.model(TARGET)[:2], atol=1e-5)


def test_an_equinox_module_that_is_written_for_a_table_is_a_model_too():
    class Line(eqx.Module):
        slope: jax.Array

        def __call__(self, x):
            return self.slope * x[:, 0]

    found = drjax.cross_validate(lambda x, y, **_: Line(jnp.ones(())), X[:, 0], Y)
    assert_allclose(found.scores, X[:, 0, 0], rtol=1e-6)


def centred(params, x):
    return (x - x.mean(axis=0)).reshape(len(x), -1) @ params


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": np.ones(3)}, "network is a ndarray"),
        ({"apply": centred}, "go together"),
        ({"apply": centred, "params": jnp.ones(6)}, "depends on the other rows"),
        ({"apply": centred, "params": jnp.ones(5)}, r"failed on rows of shape \(2, 3\)"),
        ({"apply": lambda params, x: x @ params, "params": jnp.ones(3)}, r"gave shape.*1 score"),
        ({"apply": centred, "params": jnp.ones(6, int)}, "no floating-point parameters"),
        ({"network": equinox_network()[0]}, "lost its state"),
    ],
)
def test_a_bad_network_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        mlp(X, Y, **options)
