import subprocess
import sys

SCRIPT = """
import os, sys, warnings
import jax, numpy
state = lambda: (dict(jax.config.values), dict(os.environ), list(warnings.filters), numpy.geterr())
before = state()
import drjax
assert state() == before
assert not {"sklearn", "matplotlib", "optax", "pandas", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused if the import had started a backend
assert drjax.estimators.DoublyRobustRegressor and drjax.plots.sweep
"""


def test_importing_is_light_and_changes_no_setting():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
