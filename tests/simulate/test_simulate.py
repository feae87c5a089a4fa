import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from drjax import simulate
from tests.samples import share_effective

KEY = jax.random.key(0)


def generate(key, setting):
    return setting["mean"] + setting["scale"] * jax.random.normal(key, (10,))


def estimate(sample):
    return {"mean": sample.mean(), "first": sample[:2]}


SETTINGS = {"mean": [0.0, 5.0, 9.0], "scale": np.array([1.0, 2.0, 3.0])}


def test_a_sweep_equals_a_loop_whatever_the_chunks_and_the_number_of_trials():
    def trial(setting, number):
        key = jax.random.fold_in(jax.random.fold_in(KEY, setting), number)
        return estimate(generate(key, {name: values[setting] for name, values in SETTINGS.items()}))["mean"]

    expected = [[trial(setting, number) for number in range(7)] for setting in range(3)]
    for chunk_size, threads in ((None, 1), (1, 1), (1, 3), (4, 2), (1000, 2)):
        found = simulate.sweep(KEY, generate, estimate, SETTINGS, 7, chunk_size=chunk_size, threads=threads)
        assert_allclose(found["mean"], expected, atol=1e-5)
        assert found["first"].shape == (3, 7, 2)
    longer = jax.jit(lambda key: simulate.sweep(key, generate, estimate, SETTINGS, 9, chunk_size=4))(KEY)
    assert_allclose(longer["mean"][:, :7], expected, atol=1e-5)


def test_threads_keep_float64(x64):
    one, two = (simulate.sweep(KEY, generate, estimate, SETTINGS, 7, chunk_size=4, threads=n)["mean"] for n in (1, 2))
    assert two.dtype == np.float64
    assert_allclose(one, two, rtol=1e-14)


def test_chunks_shrink_as_trials_grow():
    batches = []

    def record(rows):
        batches.append(len(rows))
        return np.zeros(len(rows), np.float32)

    def estimate(sample):
        total = sample.sum()
        return jax.pure_callback(record, total, total, vmap_method="broadcast_all")

    simulate.sweep(KEY, lambda key, scale: scale * jnp.ones(500_000), estimate, [1.0], 40)
    assert sum(batches) >= 40
    assert max(batches) * 500_000 * 4 <= 32e6


@pytest.mark.parametrize(("settings", "trials"), [([], 3), ({"a": [1.0], "b": [1.0, 2.0]}, 3), ([1.0], 0)])
def test_bad_sweeps_are_refused(settings, trials):
    with pytest.raises(ValueError, match=r"settings must|trials is"):
        simulate.sweep(KEY, generate, estimate, settings, trials)


def test_the_synthetic_sweep_has_the_papers_shape():
    found = simulate.synthetic_sweep(KEY, [0.0, 2.5], trials=48)
    assert found.doubly_robust.shape == (2, 48)
    assert found.effective_sample_size[0].mean() / 300 == pytest.approx(0.3 * np.sqrt(2 - 0.09), abs=0.08)
    assert found.effective_sample_size[1].mean() < 20
    assert found.unweighted[0].mean() == pytest.approx(0.3, abs=0.01)
    ratios = np.exp(np.log(found.doubly_robust / found.weighted).mean(axis=1))
    assert ratios[1] < 0.95 < ratios[0] < 1.05


def test_the_literal_reading_narrows_the_source():
    reading = simulate.READINGS["literal"]
    x, y, x_target, _ = simulate.synthetic_data(KEY, 1.5, reading.width, reading.noise, reading.narrow, rows=5000)
    assert_allclose([x.mean(), x.std(), x_target.std(), (y - x**3 + x).std()], [1.5, 0.3, 1, 0.3], atol=0.03)


def test_biased_sampling_follows_the_first_component():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(5000, 1)) + 0.5 * rng.normal(size=(5000, 3))) * [1, 100, 1e4]
    projection = PCA(1).fit_transform(StandardScaler().fit_transform(x))[:, 0]
    assert_allclose(simulate.first_component(x), projection, atol=1e-3)

    alpha = simulate.find_alpha(KEY, x)
    mask, weights = map(np.asarray, simulate.biased_sample(KEY, x, alpha))
    centre, width = projection.min() + alpha * np.ptp(projection), projection.std() / 2
    # The product of the two normal densities has four fifths of the centre as its mean.
    assert projection[mask].mean() == pytest.approx(0.8 * centre, abs=0.06)
    assert np.ptp(np.log(weights[mask]) - (projection[mask] - centre) ** 2 / (2 * width**2)) < 1e-2
    assert share_effective(weights[mask]) < 1 / 3
    with pytest.raises(ValueError, match="No alpha"):
        simulate.find_alpha(KEY, x, width=100.0)
