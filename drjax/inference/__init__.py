"""Doubly robust estimates of a mean over the target, with their influence values."""

from drjax.inference._aipw import Estimate, aipw

__all__ = ["Estimate", "aipw"]
