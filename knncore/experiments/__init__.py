"""Experiments on a dataset: evaluation, sweeps, comparisons, baselines and the lesson."""
