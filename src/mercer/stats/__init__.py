"""Kernel tests, variograms, scores and spatial folds."""
