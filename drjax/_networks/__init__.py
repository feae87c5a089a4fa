"""Neural networks, as `mlp` and `weights.neural` train them and as a caller's learner returns them."""
