from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knncore import Settings, evaluate, voting
from knncore.datasets.dataset import Dataset, Split
from knncore.experiments import tie_analysis
from tests import oracle

label_distance_pairs = st.tuples(st.integers(0, 3), st.integers(0, 5))


@pytest.mark.parametrize("rule", ["nearest", "smallest", "largest"])
@pytest.mark.parametrize("vote", voting.VOTES)
@given(st.lists(st.lists(label_distance_pairs, min_size=12, max_size=12), min_size=1, max_size=3))
def test_every_k_equals_the_oracle(vote, rule, rows):
    labels, distances = np.array(rows).transpose(2, 0, 1)
    distances = np.sort(distances)
    expected = [
        [oracle.predict_label(row_labels[:k], row_distances[:k], vote, rule) for k in range(1, 13)]
        for row_labels, row_distances in zip(labels.tolist(), distances.tolist(), strict=True)
    ]
    assert (
        voting.predict_class_indices(
            labels, distances * 1.0, Settings(vote=vote, ties=rule)
        ).tolist()
        == expected
    )


@pytest.mark.parametrize("vote", voting.VOTES)
@given(st.lists(label_distance_pairs, min_size=6, max_size=6), st.integers(1, 6))
def test_possible_winners_cover_every_order_of_tied_distances(vote, row, k):
    row = sorted(((label, distance // 2) for label, distance in row), key=lambda pair: pair[1])
    labels, distances = np.array(row).T
    expected = set()
    for order in set(permutations(row, k)):
        if [distance for _, distance in order] == distances[:k].tolist():
            expected |= set(oracle.find_leading_labels(*zip(*order, strict=True), vote))
    winners = tie_analysis.find_possible_winners(labels[None], distances[None] * 1.0, k, 4, vote)
    assert set(np.flatnonzero(winners)) == expected


def create_one_pixel_split(values, labels):
    images = np.array(values, np.uint8).reshape(-1, 1, 1)
    return Split(images, np.array(labels), list(map(str, range(len(values)))))


@pytest.mark.parametrize("vote", voting.VOTES)
@pytest.mark.parametrize(
    "train", [([1, 2, 2, 2, 2, 2], [0, 1, 0, 1, 2, 2]), ([2] * 60, [0] * 30 + [1] * 30)]
)
def test_every_shuffle_lies_within_the_range_of_ties(vote, train):
    data, settings = (
        Dataset("tied", create_one_pixel_split(*train), create_one_pixel_split([0], [0])),
        Settings(k=5, vote=vote),
    )
    min_errors, max_errors = evaluate(data, settings).tie_range()
    shuffles = {evaluate(data, settings.but(order="shuffled", seed=n)).errors for n in range(30)}
    assert min_errors <= min(shuffles) and max(shuffles) <= max_errors


def test_random_tie_breaking_is_unbiased_seeded_and_batch_independent(rng):
    labels, distances = np.tile([3, 7], (2000, 1)), np.sort(rng.random((2000, 2)))

    def predict_with_seed(seed, rows=slice(None)):
        settings = Settings(ties="random", seed=seed)
        return voting.predict_class_indices(labels[rows], distances[rows], settings)[:, -1]

    assert (
        900 < (predict_with_seed(1) == 3).sum() < 1100
        and 900 < (predict_with_seed(1) == predict_with_seed(2)).sum() < 1100
    )
    np.testing.assert_array_equal(predict_with_seed(1, slice(5, 25)), predict_with_seed(1)[5:25])
