"""A naive reference kNN in exact arithmetic. It shares no code with knncore."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np


def find_nearest(train, queries, k, metric="euclidean"):
    """Return the indices and distances (queries, `k`) of the neighbours, for integer arrays."""
    train = np.asarray(train, np.int64).reshape(len(train), -1)
    indices, distances = [], []
    for query in np.asarray(queries, np.int64).reshape(len(queries), -1):
        if metric == "cosine":
            norm_products = ((train * train).sum(axis=1) * (query @ query)).tolist()
            pairs = zip((train @ query).tolist(), norm_products, strict=True)
            keys = [-Fraction(dot * abs(dot), norm_product or 1) for dot, norm_product in pairs]
        elif metric == "chebyshev":
            keys = abs(train - query).max(axis=1).tolist()
        else:
            power = {"manhattan": 1, "euclidean": 2, "minkowski": 3}[metric]
            keys = (abs(train - query) ** power).sum(axis=1).tolist()
        rows = sorted(range(len(train)), key=keys.__getitem__)[:k]
        indices.append(rows)
        distances.append([DISTANCE_FUNCTIONS[metric](keys[row]) for row in rows])
    return np.array(indices), np.array(distances)


DISTANCE_FUNCTIONS = {
    "euclidean": math.sqrt,
    "manhattan": float,
    "chebyshev": float,
    "minkowski": math.cbrt,
    "cosine": lambda key: 1 + math.copysign(math.sqrt(abs(key)), key),
}


def find_leading_labels(labels, distances, vote):
    totals, counts = Counter(), Counter()
    for rank, (label, distance) in enumerate(zip(labels, distances, strict=True)):
        if vote in ("distance", "steep"):
            power = 1 if vote == "distance" else 6
            totals[label] += (
                int(distance == 0) if distances[0] == 0 else Fraction(distance) ** -power
            )
        else:
            totals[label] += 1 if vote == "majority" else 1 + Fraction(1, 1000 * (rank + 1))
        counts[label] += 1
        first, second, *_ = [*sorted(counts.values(), reverse=True), 0]
        if vote == "adaptive" and first - second >= 2:
            break
    return [label for label, total in totals.items() if total == max(totals.values())]


def predict_label(labels, distances, vote, ties):
    tied = find_leading_labels(labels, distances, vote)
    return {"nearest": tied[0], "smallest": min(tied), "largest": max(tied)}[ties]
