"""`auto` removes a difference in a mean as far as the evidence for it goes, and leaves equal samples alone."""

import itertools
import warnings

import numpy as np
import pytest

import drjax
from tests.samples import share_effective

pytestmark = pytest.mark.usefixtures("many_calls")
SIZES = [(60, 6000), (600, 6000), (500, 500), (6000, 600), (6000, 60)]
KINDS = ["subgroup", "mean", "scale", "mixture"]


def draw(kind, rng, rows, target_rows, columns, strength):
    """Two samples that differ in their first column by about `strength` deviations, and the true ratio."""
    source, target = rng.normal(size=(rows, columns)), rng.normal(size=(target_rows, columns))
    if kind == "subgroup":
        share = rng.uniform(0.05, 0.7)
        raised = min(share + strength * (share * (1 - share)) ** 0.5, 1)
        source[:, 0], target[:, 0] = rng.random(rows) < share, rng.random(target_rows) < raised
        return source, target, np.where(source[:, 0], raised / share, (1 - raised) / (1 - share))
    if kind == "scale":
        scale = 1 / (1 + strength) if rng.random() < 0.5 else 1 + strength
        source[:, 0], target[:, 0] = rng.exponential(size=rows), rng.exponential(scale, target_rows)
        return source, target, np.exp(source[:, 0] * (1 - 1 / scale)) / scale
    moved, width = (1.0, 1.0) if kind == "mean" else (0.5, 0.6)
    centre, chosen = strength / moved, rng.random(target_rows) < moved
    target[chosen, 0] = centre + width * target[chosen, 0]
    ratio = np.exp((source[:, 0] ** 2 - ((source[:, 0] - centre) / width) ** 2) / 2) / width
    return source, target, 1 - moved + moved * ratio


def removals(kind, errors, trials):
    """For each draw in which m_eff could be 50: the mean's difference in standard errors, and the share removed."""
    rng = np.random.default_rng(errors)
    for (rows, target_rows), _ in itertools.product(SIZES, range(trials)):
        strength = errors * rng.uniform(1, 1.2 if errors < 6 else 2.5) * (1 / rows + 1 / target_rows) ** 0.5
        source, target, ratio = draw(kind, rng, rows, target_rows, rng.integers(1, 13), strength)
        if share_effective(ratio + 1e-9) * rows >= 50:
            with warnings.catch_warnings(action="ignore", category=drjax.OverlapWarning):
                values = drjax.weights.auto(source, target).values
            gap, left = (target[:, 0].mean() - np.average(source[:, 0], weights=own) for own in (None, values))
            yield abs(gap) / (source[:, 0].var() / rows + target[:, 0].var() / target_rows) ** 0.5, 1 - abs(left / gap)


@pytest.mark.parametrize("kind", KINDS)
def test_six_standard_errors_are_always_mostly_removed(kind):
    removed = [share for errors, share in removals(kind, 6, 10) if errors >= 6]
    assert len(removed) >= 20
    assert min(removed) >= 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_four_standard_errors_are_mostly_removed_on_average(kind):
    removed = [share for errors, share in removals(kind, 4, 16) if 3.5 <= errors <= 4.5]
    assert len(removed) >= 10
    assert np.mean(removed) >= 0.6


def test_a_source_that_is_narrow_along_one_component_of_many_columns_is_widened():
    def rise_of_the_log_ratio(seed):
        rng = np.random.default_rng(seed)
        direction = rng.choice([-1, 1], 60) / 60**0.5
        source, target = rng.normal(size=(2, 500, 60))
        source += np.outer(0.5 + rng.normal(size=500) - source @ direction, direction)
        target += np.outer(2 * rng.normal(size=500) - target @ direction, direction)
        with warnings.catch_warnings(action="ignore", category=drjax.OverlapWarning):
            return np.log(drjax.weights.auto(source, target).ratio(np.outer([-4, 0.5], direction))) @ [1, -1]

    assert np.median([rise_of_the_log_ratio(seed) for seed in range(6)]) > 4  # the true difference is 8.2


@pytest.mark.parametrize("levels", [0, 12, 60])
def test_with_no_shift_the_effective_size_is_kept(levels):
    rng, kept = np.random.default_rng(levels), []
    for (rows, target_rows), _ in itertools.product(SIZES, range(12)):
        pooled = np.column_stack([rng.normal(size=(rows + target_rows, 3)), rng.exponential(size=rows + target_rows)])
        if levels:
            codes = rng.choice(levels, len(pooled), p=rng.dirichlet(np.ones(levels)))
            pooled = np.column_stack([pooled, np.eye(levels)[codes]])
        with warnings.catch_warnings(action="ignore", category=drjax.OverlapWarning):
            kept.append(share_effective(drjax.weights.auto(pooled[:rows], pooled[rows:]).values) > 0.9)
    assert np.mean(kept) >= 0.95
