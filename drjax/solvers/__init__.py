"""Solvers that run under `jit` and `vmap`, and take their gradients from the optimality condition."""

from drjax.solvers._newton import newton
from drjax.solvers._projected_gradient import projected_gradient
from drjax.solvers._projections import project_box_sum

__all__ = ["newton", "project_box_sum", "projected_gradient"]
