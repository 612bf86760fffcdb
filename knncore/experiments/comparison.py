"""Compare two evaluations of the same samples."""

from dataclasses import dataclass

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.experiments.evaluation import Evaluation
from knncore.experiments.statistics import compute_mcnemar_p_value

COMPARABLE_OPTIONS: tuple[str, ...] = (
    "k",
    "features",
    "metric",
    "vote",
    "ties",
    "order",
    "train_size",
)
"""The options in which the sides may differ. The others select the scored samples."""
COMPARABLE_OPTIONS += ("reduce", "dimensions", "augment", "p", "subset")
"""The other settings choose the scored images, which both sides must share."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two evaluations of the same samples, with a test of their difference.

    Parameters
    ----------
    a, b : Evaluation

    Attributes
    ----------
    only_a, only_b : ndarray of shape (n_errors,)
        The positions of the samples that only that side misclassifies.
    p_value : float
        Of the exact two-sided McNemar test.
    """

    a: Evaluation
    b: Evaluation

    def __post_init__(self) -> None:
        a, b = ((side.scored_split.key, side.data.class_names) for side in (self.a, self.b))
        if a != b or not np.array_equal(self.a.table.rows, self.b.table.rows):
            raise InputError(
                "a and b must score the same images, with the same classes. Evaluate both with "
                "the same classes, split, on and test_size."
            )

    def __repr__(self) -> str:
        return f"Comparison(A: {self.a.errors:,} errors, B: {self.b.errors:,}. {self.verdict()})"

    @property
    def only_a(self) -> Array:
        """The positions that A misclassifies and B does not."""
        return np.setdiff1d(self.a.error_indices, self.b.error_indices)

    @property
    def only_b(self) -> Array:
        return np.setdiff1d(self.b.error_indices, self.a.error_indices)

    @property
    def either_error_indices(self) -> Array:
        """The positions that at least one side misclassifies."""
        return np.union1d(self.a.error_indices, self.b.error_indices)

    @property
    def p_value(self) -> float:
        return compute_mcnemar_p_value(len(self.only_a), len(self.only_b))

    def verdict(self) -> str:
        """Return a sentence on whether the difference is significant at the 5% level."""
        only_a, only_b, p = len(self.only_a), len(self.only_b), self.p_value
        if only_a == only_b == 0:
            return "A and B are wrong on exactly the same images."
        test_description = f"exact McNemar test, p {'< 0.001' if p < 0.001 else f'= {p:.3f}'}"
        counts = f"Errors that only A makes: {only_a:,}. Only B: {only_b:,}."
        if p >= 0.05:
            return f"The difference could be chance ({test_description}). {counts}"
        winner = "B" if only_a > only_b else "A"
        return f"{winner} is better by more than chance ({test_description}). {counts}"
