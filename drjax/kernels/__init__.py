"""Kernels, bandwidths, Nyström features, blocked products and the maximum mean discrepancy.

A kernel is a function of two tables that gives their Gram matrix. Wherever a method takes `kernel=`, it takes a name
from this module or such a function.
"""

from drjax.kernels._bandwidths import median_bandwidth, scott_bandwidth
from drjax.kernels._functions import gaussian, laplacian, linear, matern, pairwise, polynomial
from drjax.kernels._nystrom import nystrom
from drjax.kernels._products import matvec, mmd_squared

__all__ = [
    "gaussian",
    "laplacian",
    "linear",
    "matern",
    "matvec",
    "median_bandwidth",
    "mmd_squared",
    "nystrom",
    "pairwise",
    "polynomial",
    "scott_bandwidth",
]
