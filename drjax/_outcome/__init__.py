"""The outcome model: a low-rank Gaussian process of the labels, with a linear, an additive and a smooth part."""
