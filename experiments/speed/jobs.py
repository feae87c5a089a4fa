"""The rows of the benchmark matrix: each feature, and its nearest peer, as functions of (x, y, x_target, weights)."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import drjax
from drjax import diagnostics, learners, risk
from experiments import peers

PENALTY = 1e-3
DENSE = 3000  # the most rows that a peer with a dense matrix is given
Call = Callable[..., Any]


class Job(NamedTuple):
    ours: Call
    peer_name: str = ""
    peer: Call | None = None
    peer_rows: float = np.inf
    estimator: Call | None = None
    reads_columns: bool = True


def _weights_job(name: str, peer: str, peer_rows: float = np.inf) -> Job:
    return Job(
        lambda x, y, x_target, w: getattr(drjax.weights, name)(x, x_target).values,
        peer,
        lambda x, y, x_target, w: peers.PEERS[peer](x, x_target),
        peer_rows,
        lambda x, y, x_target, w: drjax.estimators.ImportanceWeights(name).fit(x, X_target=x_target).weights_,
    )


def _scikit_learn(name: str, x: Any, y: Any, x_target: Any, w: Any) -> np.ndarray:
    from sklearn import gaussian_process, kernel_approximation, linear_model, neural_network, svm, tree

    alpha, gamma = len(x) * PENALTY, 1 / (4 * x.shape[1])
    with warnings.catch_warnings(action="ignore"):
        if name == "gaussian_process":
            kernel = gaussian_process.kernels.RBF((2 * gamma) ** -0.5)
            return (
                gaussian_process.GaussianProcessRegressor(kernel, alpha=alpha / w, optimizer=None)
                .fit(x, y)
                .predict(x_target)
            )
        if name == "kernel_ridge":
            features = kernel_approximation.Nystroem(gamma=gamma, n_components=min(len(x), 512)).fit(x)
            x, x_target = features.transform(x), features.transform(x_target)
        # As many gradient steps as drjax takes, or one pass if that is more.
        epochs = max(1, 300 // -(-len(x) // 256))
        y = np.exp(y / 2) if name == "glm" else y
        estimator = {
            "glm": linear_model.PoissonRegressor(alpha=PENALTY),
            "logistic": linear_model.LogisticRegression(C=1 / alpha),
            "svm": svm.LinearSVC(C=1 / alpha, loss="hinge"),
            "tree": tree.DecisionTreeRegressor(max_depth=8, ccp_alpha=PENALTY),
            "mlp": neural_network.MLPRegressor(hidden_layer_sizes=(32, 32), batch_size=256, max_iter=epochs, tol=0),
        }.get(name, linear_model.Ridge(alpha))
        return estimator.fit(x, y > 0 if name in ("logistic", "svm") else y, sample_weight=w).predict(x_target)


def _learner_job(name: str, peer_rows: float = np.inf, **options: Any) -> Job:
    def ours(x: Any, y: Any, x_target: Any, w: Any) -> Any:
        return getattr(learners, name)(x, y > 0 if name in ("logistic", "svm") else y, w, PENALTY, **options)(x_target)

    return Job(ours, "scikit-learn", partial(_scikit_learn, name), peer_rows)


def _vector_job(ours: Call, peer: Call) -> Job:
    return Job(ours, "NumPy", peer, reads_columns=False)


def _mean_and_error(terms: np.ndarray) -> tuple[float, float]:
    return terms.mean(), terms.std(ddof=1) / len(terms) ** 0.5


def _controlled(y: np.ndarray, w: np.ndarray) -> tuple[float, float]:
    covariance = np.cov(w * y, w)
    return _mean_and_error(w * y - covariance[0, 1] / covariance[1, 1] * (w - 1))


def _conformal(y: np.ndarray, w: np.ndarray) -> np.ndarray:
    order = y.argsort()
    cumulative = w[order].cumsum()
    return np.append(y[order], np.inf)[np.searchsorted(cumulative, 0.9 * (cumulative[-1] + w))]


def _shift_test(x: np.ndarray, x_target: np.ndarray) -> float:
    pooled, signs = np.concatenate([x, x_target]), np.repeat([1.0, -1.0], len(x))
    shuffled = np.vstack([signs, np.random.default_rng(0).permuted(np.tile(signs, (499, 1)), axis=1)])
    statistics = (shuffled @ peers.gram(pooled, pooled, (2 * x.shape[1]) ** 0.5) * shuffled).sum(axis=1)
    return np.mean(statistics >= statistics[0])


def _balance(x: np.ndarray, x_target: np.ndarray, w: np.ndarray) -> np.ndarray:
    return (x_target.mean(axis=0) - [x.mean(axis=0), w @ x / w.sum()]) / np.sqrt(
        (x.var(axis=0) + x_target.var(axis=0)) / 2
    )


def _peer_fit(x: np.ndarray, y: np.ndarray, x_target: np.ndarray, _: Any) -> np.ndarray:
    from sklearn.linear_model import RidgeCV

    return RidgeCV(np.logspace(-3, 4, 15)).fit(x, y, peers.skada_kliep(x, x_target)).predict(x_target)


JOBS = {
    "kmm": _weights_job("kmm", "skada KMM", DENSE),
    "kliep": _weights_job("kliep", "skada KLIEP"),
    "prm": _weights_job("prm", "skada KLIEP"),
    "auto": _weights_job("auto", "skada KLIEP"),
    "ulsif": _weights_job("ulsif", "densratio", DENSE),
    "classifier": _weights_job("classifier", "skada discriminator"),
    "gaussian": _weights_job("gaussian", "skada Gaussian"),
    "neural": _weights_job("neural", "skada KLIEP"),
    "entropy": _weights_job("entropy", "skada discriminator"),
    **{name: _learner_job(name) for name in ("ridge", "logistic", "svm", "mlp")},
    "glm": _learner_job("glm")._replace(ours=lambda x, y, t, w: learners.glm(x, np.e ** (y / 2), w, PENALTY)(t)),
    "kernel_ridge": _learner_job("kernel_ridge", 100_000),
    "gaussian_process": _learner_job("gaussian_process", DENSE),
    "tree": _learner_job("tree", max_depth=8),
    "importance_weighted": _vector_job(
        lambda x, y, t, w: risk.importance_weighted(y, w), lambda x, y, t, w: _mean_and_error(w * y)
    ),
    "self_normalized": _vector_job(
        lambda x, y, t, w: risk.self_normalized(y, w),
        lambda x, y, t, w: _mean_and_error(w / w.mean() * (y - np.average(y, weights=w))),
    ),
    "control_variate": _vector_job(lambda x, y, t, w: risk.control_variate(y, w), lambda x, y, t, w: _controlled(y, w)),
    "augmented": _vector_job(
        lambda x, y, t, w: risk.augmented(y, w, x[:, 0], t[:, 0]),
        lambda x, y, t, w: (_mean_and_error(w / w.mean() * (y - x[:, 0])), _mean_and_error(t[:, 0])),
    ),
    "conformal": _vector_job(lambda x, y, t, w: drjax.conformal.quantile(y, w, w), lambda x, y, t, w: _conformal(y, w)),
    "shift_test": Job(
        lambda x, y, t, w: diagnostics.shift_test(x, t), "NumPy", lambda x, y, t, w: _shift_test(x, t), DENSE
    ),
    "balance": Job(lambda x, y, t, w: diagnostics.balance(x, t, w), "NumPy", lambda x, y, t, w: _balance(x, t, w)),
    "outside_support": Job(lambda x, y, t, w: diagnostics.outside_support(x, t)),
    "target_mean": Job(
        lambda x, y, t, w: drjax.target_mean(x, y, t),
        estimator=lambda x, y, t, w: drjax.estimators.target_mean(x, y, t),
    ),
    "fit": Job(
        lambda x, y, t, w: drjax.fit(x, y, t).model(t),
        "skada KLIEP, RidgeCV",
        _peer_fit,
        estimator=lambda x, y, t, w: drjax.estimators.DoublyRobustRegressor().fit(x, y, X_target=t).predict(t),
    ),
}
