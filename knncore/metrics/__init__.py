"""Distance metrics: the registry, exact kernels, lower bounds and elastic distances."""

from knncore.metrics.registry import METRICS, Metric

__all__ = ["METRICS", "Metric"]
