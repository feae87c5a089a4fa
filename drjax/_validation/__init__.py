"""Procedures that see learners only as functions: the two-step fit, cross-validation and selection."""
