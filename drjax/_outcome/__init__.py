"""The outcome model: a low-rank Gaussian process of the labels, with linear, additive and joint parts."""
