"""Solvers that run under `jit` and `vmap`, and take their gradients from the optimality condition."""

from drjax.solvers.newton import newton
from drjax.solvers.projected_gradient import projected_gradient
from drjax.solvers.projections import project_box_sum

__all__ = ["newton", "project_box_sum", "projected_gradient"]
