"""Scripts that compute and save results. Run them as `python -m experiments.<name>`."""
