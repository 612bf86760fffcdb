"""kNN programs as students write them. They share no code with knncore."""

from collections import Counter

import numpy as np

K = 3


def select_most_common(labels):
    return Counter(labels).most_common(1)[0][0]


def compute_euclidean(train, x):
    return np.sqrt(((train - x) ** 2).sum(axis=1))


def run_program(
    data,
    *,
    prepare=None,
    distance=compute_euclidean,
    select_neighbours=None,
    vote=None,
    relabel=None,
    dtype=float,
):
    """Return the predictions for `data.test`. Each keyword replaces one step of a correct kNN."""
    train, test = (
        split.images.reshape(len(split), -1).astype(dtype) for split in (data.train, data.test)
    )
    train, test = prepare(train, test) if prepare else (train, test)
    labels = relabel(data.train.labels) if relabel else data.train.labels
    predictions = []
    for x in test:
        distances = distance(train, x)
        order = np.argsort(distances)
        nearest = select_neighbours(order) if select_neighbours else order[:K]
        voters = labels[nearest].tolist()
        predictions.append(
            int(vote(voters, distances[nearest]) if vote else select_most_common(voters))
        )
    return predictions


def create_weighted_vote(weight):
    """Create a vote in which each neighbour counts `weight(distance)`."""

    def vote(labels, distances):
        totals = Counter()
        for label, distance in zip(labels, distances, strict=True):
            totals[label] += weight(distance)
        return totals.most_common(1)[0][0]

    return vote


def standardise(values, fit_values):
    return (values - fit_values.mean(axis=0)) / np.where(
        fit_values.std(axis=0) > 0, fit_values.std(axis=0), 1
    )


def scale_min_max(train, test):
    span = np.where(np.ptp(train, axis=0) > 0, np.ptp(train, axis=0), 1)
    return (train - train.min(axis=0)) / span, (test - train.min(axis=0)) / span


def project_pca(train, test):
    """Project `train` and `test` onto the first 50 principal components of `train`."""
    axes = np.linalg.svd(train - train.mean(axis=0), full_matrices=False)[2][:50].T
    return train @ axes, test @ axes


def compute_manhattan(train, x):
    return np.abs(train - x).sum(axis=1)


def compute_cosine(train, x):
    return 1 - train @ x / np.linalg.norm(train, axis=1) / np.linalg.norm(x)


def transpose_images(images):
    return images.reshape(-1, 28, 28).transpose(0, 2, 1).reshape(len(images), -1)


# Maps a substring of the expected variant's title to the arguments of `run_program`.
PROGRAM_CHANGES = {
    "One neighbour too many": {"select_neighbours": lambda order: order[: K + 1]},
    "k = 1": {"select_neighbours": lambda order: order[:1]},
    "One neighbour too few": {
        "select_neighbours": lambda order: order[: K - 1],
        "vote": lambda labels, _: np.bincount(labels).argmax(),
    },
    "k = 7": {"select_neighbours": lambda order: order[:7]},
    "nearest neighbour is skipped": {"select_neighbours": lambda order: order[1 : K + 1]},
    "skipped, and not replaced": {"select_neighbours": lambda order: order[1:K]},
    "largest label wins": {"vote": lambda labels, _: max(labels)},
    "smallest label wins": {"vote": lambda labels, _: sorted(Counter(labels))[0]},
    "k-th neighbour": {"vote": lambda labels, _: labels[-1]},
    "rarest label wins": {
        "vote": lambda labels, _: sorted(Counter(labels).items(), key=lambda item: item[1])[0][0]
    },
    "from the end": {"vote": lambda labels, _: Counter(labels).most_common()[-1][0]},
    "are averaged": {"vote": lambda labels, _: round(np.mean(labels))},
    "averaged and cut": {"vote": lambda labels, _: int(np.mean(labels))},
    "median": {"vote": lambda labels, _: np.median(labels)},
    "Farther neighbours count more": {"vote": create_weighted_vote(lambda distance: distance)},
    "Ties to the smallest": {"vote": lambda labels, _: np.bincount(labels).argmax()},
    "Ties to the largest": {
        "vote": lambda labels, _: max(labels, key=lambda label: (labels.count(label), label))
    },
    "one row behind": {"relabel": lambda labels: np.append(labels[-1], labels[:-1])},
    "one row ahead": {"relabel": lambda labels: np.append(labels[1:], labels[0])},
    "sorted alone": {"relabel": np.sort},
    "sorted, but not the labels": {"select_neighbours": lambda order: np.arange(K)},
    "overflow in the squares": {"dtype": np.uint8},
    "norm(test - train)": {
        "dtype": np.uint8,
        "distance": lambda train, x: np.linalg.norm(x - train, axis=1),
    },
    "norm(train - test)": {
        "dtype": np.uint8,
        "distance": lambda train, x: np.linalg.norm(train - x, axis=1),
    },
    "abs(test - train)": {
        "dtype": np.uint8,
        "distance": lambda train, x: abs(x - train).sum(axis=1),
    },
    "abs(train - test)": {"dtype": np.uint8, "distance": compute_manhattan},
    "farthest": {"select_neighbours": lambda order: order[::-1][:K]},
    "sum is squared": {"distance": lambda train, x: (train - x).sum(axis=1) ** 2},
    "Only the test images are scaled": {"prepare": lambda train, test: (train, test / 255)},
    "Only the training images are scaled": {"prepare": lambda train, test: (train / 255, test)},
    "ink from 1 up": {"prepare": lambda train, test: (1.0 * (train > 0), 1.0 * (test > 0))},
    "ink from 128 up": {"prepare": lambda train, test: (train // 128, test // 128)},
    "Only the test images are binarised": {"prepare": lambda train, test: (train, test // 128)},
    "Only the training images are binarised": {"prepare": lambda train, test: (train // 128, test)},
    "transposed": {"prepare": lambda train, test: (train, transpose_images(test))},
    "dot product": {"distance": lambda train, x: -(train @ x)},
    "its own mean": {
        "prepare": lambda train, test: (standardise(train, train), standardise(test, test))
    },
    "Standardised": {
        "prepare": lambda train, test: (standardise(train, train), standardise(test, train))
    },
    "by its own range": {"prepare": scale_min_max},
    "PCA": {"prepare": project_pca},
    "Manhattan": {"distance": compute_manhattan},
    "Cosine": {"distance": compute_cosine},
    "Chebyshev": {
        "distance": lambda train, x: abs(train - x).max(axis=1) + np.arange(len(train)) * 1e-9
    },
    "Minkowski": {"distance": lambda train, x: (abs(train - x) ** 3).sum(axis=1)},
}
