"""Confidence intervals, significance tests and cross-entropy."""

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array

Z95 = 1.959963984540054  # 95% of a normal distribution lies within this many standard deviations.
PROBABILITY_EPSILON = 1e-15  # Added before the logarithm, because log(0) is infinite.


def compute_wilson_interval(errors: Array, total: int | Array) -> tuple[Array, Array]:
    """Return the 95% Wilson interval of each rate `errors` / `total`. SciPy's is not vectorised."""
    centre = (errors + Z95**2 / 2) / (total + Z95**2)
    half_width = Z95 * np.sqrt(errors * (total - errors) / total + Z95**2 / 4) / (total + Z95**2)
    return np.maximum(centre - half_width, 0), np.minimum(centre + half_width, 1)


def compute_mcnemar_p_value(only_a: int, only_b: int) -> float:
    """Return the exact two-sided p-value for the discordant counts `only_a` and `only_b`."""
    if abs(only_a - only_b) <= 1:  # No split is more even.
        return 1.0
    with IMPORT_LOCK:
        from scipy.special import bdtr  # The binomial distribution function.

    return float(2 * bdtr(min(only_a, only_b), only_a + only_b, 0.5))


def compute_cross_entropy(true_class_fractions: Array) -> Array:
    """Return the mean of -ln(`true_class_fractions`) over the first axis."""
    return np.asarray(
        np.maximum(-np.log(true_class_fractions + PROBABILITY_EPSILON).mean(axis=0), 0)
    )
