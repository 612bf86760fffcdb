import numpy as np
from scipy import ndimage

from knncore import Settings, evaluate, nearest
from knncore.metrics import double_elastic, elastic


def compute_reference_distance(query, other):
    def compute_gradients(image):
        gradients = [ndimage.sobel(image.astype(int), axis, mode="constant") for axis in (1, 0)]
        return np.pad((np.array(gradients) * 7 + 128) >> 8, ((0, 0), (2, 2), (2, 2)))

    query_planes, other_planes, total = compute_gradients(query), compute_gradients(other), 0
    for y in range(2, query.shape[0] - 1):
        for x in range(2, query.shape[1] - 1):
            patch = query_planes[:, y : y + 4, x : x + 4]
            total += min(
                ((patch - other_planes[:, y + dy : y + dy + 4, x + dx : x + dx + 4]) ** 2).sum()
                for dy, dx in elastic.DISPLACEMENTS
            )
    return total**0.5 / 4


def test_elastic_distance_equals_the_naive_reference(mnist, rng):
    high_contrast = rng.choice(np.array([0, 255], np.uint8), (4, 9, 13))
    for query, *others in (mnist.test.images[:4], high_contrast):
        expected = [compute_reference_distance(query, other) for other in others]
        np.testing.assert_allclose(
            elastic.compute_distances((query[None],), (np.array([others]),))[0], expected
        )


def test_shifted_digit_is_nearest_to_its_original(small):
    shifted = np.roll(small.train.images[:40], 2, axis=2)

    def count_self_matches(metric):
        neighbours = nearest(small.train.images, shifted, 1, metric=metric)
        return (neighbours.indices[:, 0] == np.arange(40)).sum()

    assert count_self_matches("elastic") >= 30 > count_self_matches("euclidean")


def test_a_table_holds_only_elastic_distances(small):
    table = evaluate(small, Settings(metric="elastic")).table
    expected = elastic.compute_distances(
        (small.test.images,), (small.train.images[table.indices[:, :3]],)
    )
    np.testing.assert_array_equal(table.distances[:, :3], expected)


def test_double_elastic_distance_equals_the_naive_reference(mnist):
    grey, descriptors = double_elastic.compute_descriptors(mnist.test.images[:2])
    query_planes, other_planes = np.pad(descriptors.astype(int), ((0, 0), (0, 0), (1, 1), (1, 1)))
    patch_costs = [
        min(
            (
                (
                    query_planes[:, y : y + 3, x : x + 3]
                    - other_planes[:, y + a : y + a + 3, x + b : x + b + 3]
                )
                ** 2
            ).sum()
            for a in (-1, 0, 1)
            for b in (-1, 0, 1)
        )
        for y in range(1, 13)
        for x in range(1, 13)
    ]
    gradient_costs = elastic.compute_patch_costs(grey[:1], grey[None, 1:]).astype(float)
    expected = (np.square(patch_costs, dtype=float).sum() * np.square(gradient_costs).sum()) ** (
        1 / 8
    )
    neighbours = nearest(grey[1:], grey[:1], 1, metric="double_elastic")
    np.testing.assert_allclose(neighbours.distances[0, 0], expected)
