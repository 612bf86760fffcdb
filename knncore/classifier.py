"""kNN as a scikit-learn classifier: a `Model` finds the neighbours, and their labels vote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from knncore import voting
from knncore._utils.parallel import CPU_CACHE_VALUES, compute_block_size, run_blocks
from knncore._utils.types import Array
from knncore._utils.validation import check_k, flatten_samples, validate_samples
from knncore.datasets.sampling import apply_training_order
from knncore.errors import InputError
from knncore.model import Model
from knncore.search.brute import Neighbours
from knncore.settings import Settings


class ClassifierNotFittedError(InputError, NotFittedError):  # type: ignore[misc]
    """Both an `InputError` and scikit-learn's `NotFittedError`."""


@contextmanager
def _translate_value_errors() -> Iterator[None]:
    """Raise scikit-learn's `ValueError`s as `InputError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


class KNNClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that predicts by the vote of the `k` nearest training samples.

    Parameters
    ----------
    k : int, default=3
        The number of neighbours, at most the number of training samples.
    features, reduce, dimensions, augment, metric, p, vote, ties, order, seed
        As in `Settings`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels that `fit` was given.
    """

    def __init__(
        self,
        k: int = Settings.k,
        *,
        features: str = Settings.features,
        reduce: str = Settings.reduce,
        dimensions: int = Settings.dimensions,
        augment: str = Settings.augment,
        metric: str = Settings.metric,
        p: float = Settings.p,
        vote: str = Settings.vote,
        ties: str = Settings.ties,
        order: str = Settings.order,
        seed: int = Settings.seed,
    ) -> None:
        self.k = k
        self.features = features
        self.reduce = reduce
        self.dimensions = dimensions
        self.augment = augment
        self.metric = metric
        self.p = p
        self.vote = vote
        self.ties = ties
        self.order = order
        self.seed = seed

    def _build_settings(self) -> Settings:
        """Return the parameters as `Settings`, without `k`, which here may exceed `MAX_K`."""
        return Settings(**{name: getattr(self, name) for name in _OPTIONS})

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Store a copy of the training data.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
        y : array-like of shape (n_samples,)
            Integer or string labels.

        Returns
        -------
        KNNClassifier
            This classifier.
        """
        settings = self._build_settings()
        check_k(self.k)
        samples = self._validate_input(X, "training samples", reset=True)
        labels = _validate_labels(y, len(samples))
        if labels.dtype.kind not in "biuU":
            with _translate_value_errors():
                check_classification_targets(labels)
        if not _is_private_copy(samples, X):
            samples = _copy_in_parallel(samples)
        self._model = Model(
            samples, settings, apply_training_order(np.arange(len(samples)), settings)
        )
        self.classes_, self._class_indices = np.unique(labels, return_inverse=True)
        return self

    def kneighbors(self, X: ArrayLike, k: int | None = None) -> Neighbours:
        """Find the nearest training samples of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, ...)
        k : int, optional
            The number of neighbours. The default is the classifier's `k`.

        Returns
        -------
        Neighbours
            `distances`, and `indices` into the samples given to `fit`, both (n_queries, k).
        """
        if not hasattr(self, "_model"):
            raise ClassifierNotFittedError(
                "This classifier has no training samples yet. Call fit first."
            )
        fitted_settings = self._model.settings
        if changed_names := [
            name
            for name in _SEARCH_OPTIONS
            if getattr(self, name) != getattr(fitted_settings, name)
        ]:
            raise ClassifierNotFittedError(
                f"{', '.join(changed_names)} changed after fit. Call fit again."
            )
        queries = self._validate_input(X, "queries", reset=False)
        neighbours = self._model.search(queries, self.k if k is None else k)
        return Neighbours(
            neighbours.distances, neighbours.indices.astype(np.intp) % len(self._class_indices)
        )

    def predict(self, X: ArrayLike) -> Array:
        """Predict the label of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, ...)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        distances, indices = self.kneighbors(X)
        predicted_indices = voting.predict_class_indices(
            self._class_indices[indices], distances, self._build_settings()
        )[:, -1]
        return np.asarray(self.classes_[predicted_indices])

    def predict_proba(self, X: ArrayLike) -> Array:
        """Compute each class's fraction of the vote.

        Parameters
        ----------
        X : array-like of shape (n_queries, ...)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The columns are in the order of `classes_`.
        """
        distances, indices = self.kneighbors(X)
        labels = self._class_indices[indices]
        fractions = voting.compute_vote_fractions(labels, distances, len(self.classes_), self.vote)
        predicted_indices = voting.predict_class_indices(labels, distances, self._build_settings())[
            :, -1
        ]
        # The winner of a tied vote leads by the smallest float, so that argmax agrees with predict.
        tied_rows = np.flatnonzero(fractions.argmax(axis=1) != predicted_indices)
        fractions[tied_rows, predicted_indices[tied_rows]] = np.nextafter(
            fractions[tied_rows].max(axis=1), 1
        )
        return fractions

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Compute the accuracy on labelled samples.

        Parameters
        ----------
        X : array-like of shape (n_queries, ...)
        y : array-like of shape (n_queries,)
        sample_weight : array-like of shape (n_queries,), optional

        Returns
        -------
        float
            The weighted fraction of the predictions that equal `y`.
        """
        predicted = self.predict(X)
        is_correct = predicted == _validate_labels(y, len(predicted))
        return float(np.average(is_correct, weights=sample_weight))

    def _validate_input(self, X: Any, description: str, *, reset: bool) -> Array:
        """Apply scikit-learn's input checks to `X`, but accept samples of any shape."""
        with _translate_value_errors():
            is_numeric_array = type(X) is np.ndarray and X.dtype.kind in "biuf"
            samples = X
            if not (is_numeric_array and X.ndim > 1 and X.size):
                samples = check_array(
                    X, allow_nd=True, ensure_all_finite=False, ensure_min_samples=int(reset)
                )
            table = X if hasattr(X, "columns") else flatten_samples(samples)
            validate_data(self, table, reset=reset, skip_check_array=True)
        return validate_samples(samples, description)


_OPTIONS = set(KNNClassifier().get_params()) - {"k"}
_SEARCH_OPTIONS = sorted(_OPTIONS - {"vote", "ties"})


def _is_private_copy(samples: Array, original: object) -> bool:
    """Return whether validation converted the array `original`, so that `samples` is new memory."""
    return isinstance(original, np.ndarray) and not np.may_share_memory(samples, original)


def _copy_in_parallel(samples: Array) -> Array:
    """Return a C-contiguous copy of `samples`, written by all cores."""
    copy = np.empty(samples.shape, samples.dtype)
    block_size = compute_block_size(samples, 8 * CPU_CACHE_VALUES)
    run_blocks(lambda rows: np.copyto(copy[rows], samples[rows]), len(samples), block_size)
    return copy


def _validate_labels(labels: Any, sample_count: int) -> Array:
    """Return `labels` as an array of shape (`sample_count`,), or raise `InputError`."""
    if labels is None:
        raise InputError("KNNClassifier requires y to be passed, but the target y is None.")
    label_array = np.asarray(labels)
    if label_array.shape not in ((sample_count,), (sample_count, 1)):
        raise InputError(
            f"{sample_count} images need {sample_count} labels, "
            f"not an array of {label_array.shape}."
        )
    return (
        label_array if label_array.ndim == 1 else np.asarray(column_or_1d(label_array, warn=True))
    )
