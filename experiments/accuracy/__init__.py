"""How good the defaults are: against ignoring the shift, the peers and known ratios."""
