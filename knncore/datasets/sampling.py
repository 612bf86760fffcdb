"""Select and order the samples that take part in an experiment."""

import warnings

import numpy as np
from threadpoolctl import ThreadpoolController

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import map_rows
from knncore._utils.progress import checkpoint
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.errors import InputError
from knncore.preprocessing.reduction import fit_pca
from knncore.settings import Settings

CLUSTER_DIMENSIONS = 40  # The number of principal components in which k-means runs.
CLUSTER_ITERATIONS = 12


def select_subset(row_count: int, size: int, settings: Settings) -> Array:
    """Return `size` of `row_count` rows, ascending; 0 means all. Smaller subsets are nested."""
    if not 0 < size < row_count:
        return np.arange(row_count)
    if settings.subset == "first":
        return np.arange(size)
    return np.sort(np.random.default_rng(settings.seed).permutation(row_count)[:size])


def select_prototypes(samples: Array, class_indices: Array, size: int, seed: int) -> Array:
    """Return `size` rows, ascending: in each class, those nearest to the k-means centres."""
    with IMPORT_LOCK:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

    vectors = flatten_samples(samples)
    if vectors.shape[1] > CLUSTER_DIMENSIONS:
        vectors = map_rows(
            fit_pca(vectors[:: len(vectors) // 5000 + 1], CLUSTER_DIMENSIONS), vectors
        )
    # Allot the prototypes to the classes in proportion to their sizes.
    members = [
        np.flatnonzero(class_indices == class_index) for class_index in np.unique(class_indices)
    ]
    priorities = np.concatenate([np.arange(len(rows)) / len(rows) for rows in members])
    sample_classes = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
    quotas = np.bincount(sample_classes[np.argsort(priorities, kind="stable")[:size]])
    selected_rows, thread_pools = [], ThreadpoolController()
    for rows, count in zip(members, quotas, strict=False):
        checkpoint()
        points = vectors[rows].astype(np.result_type(vectors, np.float32))
        kmeans = KMeans(
            count, init="random", n_init=1, max_iter=CLUSTER_ITERATIONS, random_state=seed
        )
        # The iterations are so short that a second thread would only add waiting.
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            thread_pools.limit(limits=1, user_api="openmp"),
        ):
            clusters = kmeans.fit_predict(points)
        centre_distances = np.linalg.norm(points - kmeans.cluster_centers_[clusters], axis=1)
        order = np.lexsort((centre_distances, clusters))
        is_central = np.diff(clusters[order], prepend=-1) != 0
        # Duplicate images can leave a cluster empty. Other rows then make up the count.
        selected_rows.append(rows[np.append(order[is_central], order[~is_central])[:count]])
    return np.sort(np.concatenate(selected_rows))


def uses_prototypes(row_count: int, settings: Settings) -> bool:
    """Return whether `settings` reduce `row_count` training rows to prototypes."""
    return settings.subset == "prototypes" and 0 < settings.train_size < row_count


def select_training_rows(samples: Array, class_indices: Array, settings: Settings) -> Array:
    """Return the rows of `samples` that train under `settings`, in the training order."""
    if uses_prototypes(len(samples), settings):
        return apply_training_order(
            select_prototypes(samples, class_indices, settings.train_size, settings.seed), settings
        )
    return apply_training_order(
        select_subset(len(samples), settings.train_size, settings), settings
    )


def apply_training_order(rows: Array, settings: Settings) -> Array:
    """Return `rows` in the order that `settings.order` names."""
    if settings.order == "shuffled":
        return np.random.default_rng(settings.seed).permutation(rows)
    return rows[::-1] if settings.order == "reversed" else rows


def assign_stratified_folds(class_indices: Array, fold_count: int, seed: int) -> Array:
    """Return each sample's fold, with every class spread evenly over `fold_count` folds.

    scikit-learn assigns folds differently, which would change the figures in stored links.
    """
    if fold_count > len(class_indices):
        raise InputError(
            f"{fold_count} folds need at least {fold_count} training samples, but there "
            f"are {len(class_indices)}. Lower folds."
        )
    shuffled = np.random.default_rng(seed).permutation(len(class_indices))
    fold_indices = np.empty(len(class_indices), int)
    fold_indices[shuffled[np.argsort(class_indices[shuffled], kind="stable")]] = (
        np.arange(len(class_indices)) % fold_count
    )
    return fold_indices


def take_rows(images: Array, rows: Array) -> Array:
    """Return `images[rows]`, without a copy if `rows` is all of them in order."""
    return images if np.array_equal(rows, np.arange(len(images))) else images[rows]
