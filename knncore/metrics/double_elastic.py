"""The double elastic distance: the elastic model on the gradients and on their direction planes.

The planes are the gradient features at half the image's size. They are coarser than the gradients
and ignore a stroke's intensity, so the two distances err on different digits. Squaring each patch's
cost makes one large mismatch, such as a missing bar, outweigh many small ones. The constants were
chosen by leave-one-out on MNIST's training set.
"""

import numpy as np

from knncore._utils.types import Array, Images
from knncore.metrics import elastic
from knncore.preprocessing.images import compute_direction_planes

POOLING_SIGMA = 0.65  # Of the pooling Gaussian, in cells of 2×2 pixels.
DESCRIPTOR_SCALE = 1200  # Scales a unit-length descriptor to the range of a byte.
PATCH_SIZE = 3  # In cells. A patch may be displaced by one cell in any direction.


def compute_descriptors(grey: Images) -> tuple[Images, Images]:
    """Return the `grey` images (n, height, width) together with their direction planes."""
    cells = [max(side // 2, PATCH_SIZE) for side in grey.shape[1:]]
    return grey, compute_direction_planes(
        grey, (cells[0], cells[1]), POOLING_SIGMA, DESCRIPTOR_SCALE
    )


def _pad_planes(planes: Images) -> Array:
    """Return `planes` as (8, height + 2, width + 2, n), so that a displacement is a slice."""
    count, directions, height, width = planes.shape
    padded = np.zeros((directions, height + 2, width + 2, count), np.float32)
    padded[:, 1:-1, 1:-1] = np.ascontiguousarray(planes.reshape(count, -1).T).reshape(
        directions, height, width, count
    )
    return padded


def _compute_plane_costs(queries: Images, candidates: Images) -> Array:
    """Return each patch's exact cost at its best displacement, as (rows, columns, q * m)."""
    candidate_planes = _pad_planes(candidates.reshape(-1, *candidates.shape[2:]))
    query_planes = _pad_planes(queries).repeat(candidates.shape[1], axis=-1)
    directions, height, width, cell_stride = query_planes.shape
    row_stride, start = width * cell_stride, (width + 1) * cell_stride
    length = height * row_stride - 2 * start
    query_planes, candidate_planes = (
        query_planes.reshape(directions, -1)[:, start:-start],
        candidate_planes.reshape(directions, -1),
    )

    def sum_patch_products(a: Array, b: Array) -> Array:
        sums: Array = np.einsum("dn,dn->n", a, b)
        for step in (row_stride, cell_stride):
            sums = sums[: -2 * step] + sums[step:-step] + sums[2 * step :]
        return sums

    half_candidate_squares, query_squares = (
        sum_patch_products(candidate_planes, candidate_planes) / 2,
        sum_patch_products(query_planes, query_planes),
    )
    costs = np.full((height - 2) * row_stride, np.inf, np.float32)
    min_costs = costs[: len(query_squares)]
    for offset in (dy * row_stride + dx * cell_stride for dy in range(3) for dx in range(3)):
        cost = half_candidate_squares[offset : offset + len(min_costs)] - sum_patch_products(
            query_planes, candidate_planes[:, offset : offset + length]
        )
        np.minimum(min_costs, cost, out=min_costs)
    min_costs[:] = 2 * min_costs + query_squares
    return costs.reshape(-1, width, cell_stride)[: 1 - PATCH_SIZE, : -1 - PATCH_SIZE]


def _compute_cost_norms(costs: Array) -> Array:
    """Return the fourth root of the summed squares of `costs`, which has the unit of a distance."""
    return np.asarray(np.einsum("yxn,yxn->n", costs, costs, dtype=np.float64) ** 0.25)


def compute_distances(queries: tuple[Images, ...], candidates: tuple[Images, ...]) -> Array:
    """Return the geometric mean (q, m) of the gradient and plane distances."""
    gradient_distances = _compute_cost_norms(elastic.compute_patch_costs(queries[0], candidates[0]))
    plane_distances = _compute_cost_norms(_compute_plane_costs(queries[1], candidates[1]))
    return np.asarray(np.sqrt(gradient_distances * plane_distances)).reshape(
        candidates[0].shape[:2]
    )


def compute_terms(query: Images, candidates: Images) -> Array:
    """Return each gradient patch's squared cost for one `query` and its `candidates`."""
    return elastic.compute_terms(query, candidates) ** 2
