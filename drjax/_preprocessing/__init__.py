"""The first look at a source and a target, which the weights, the diagnostics and `fit` share."""
