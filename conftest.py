"""Settings for the tests and the docstring examples. They must be in place before JAX starts."""

import gc
import os
from collections import OrderedDict

# Each worker has one core, so splitting its work over threads only adds to it.
os.environ["PJRT_NPROC"] = os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1"
# The tests are small and spend their time compiling, so unoptimised code is quicker overall.
os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
# The workers share what they compile, and so do later runs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(os.path.dirname(__file__), ".jax_cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
os.environ["MPLBACKEND"] = "Agg"

import jax
import numpy as np
import pytest

# Tracing makes millions of small objects, which the collector would otherwise scan again and again.
gc.set_threshold(100_000, 50, 100)


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace["np"] = np


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


_optimised_programs = OrderedDict()


@pytest.fixture
def many_calls(monkeypatch):
    """For tests that run one program hundreds of times: optimised code, and each sample padded to its own size."""
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr("drjax._base.programs._programs", _optimised_programs)
    monkeypatch.setattr("drjax._preprocessing.pair.COARSE_ROWS", 0)


@pytest.fixture
def compilations():
    """A list that grows by one whenever anything is compiled."""
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
