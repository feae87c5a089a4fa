"""Simulation studies: sweeps, tidy grids of methods, the paper's synthetic experiment, and its biased sampling."""

from drjax.simulate._bias import BiasedSample, alpha_at_quantile, biased_sample, find_alpha, first_component
from drjax.simulate._study import study
from drjax.simulate._sweep import sweep
from drjax.simulate._synthetic import READINGS, Reading, SyntheticSweep, synthetic_data, synthetic_sweep

__all__ = [
    "READINGS",
    "BiasedSample",
    "Reading",
    "SyntheticSweep",
    "alpha_at_quantile",
    "biased_sample",
    "find_alpha",
    "first_component",
    "study",
    "sweep",
    "synthetic_data",
    "synthetic_sweep",
]
