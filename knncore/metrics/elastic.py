"""The elastic distance: the image distortion model of Keysers, Deselaers, Gollan and Ney (2007).

Each small patch of the query may be displaced to its best match in the other image, and the
remaining costs add up. A stroke that is only displaced therefore costs almost nothing.

Arrays are (height, width, pairs). With the pairs last, a displacement is a slice, and NumPy's inner
loops are long.
"""

import numpy as np

from knncore._utils.types import Array, Images

MAX_DISPLACEMENT = 2  # In pixels.
PATCH_SIZE = 4  # In pixels. `_sum_patches` is written for this size.
INT16_OFFSET = np.int16(2**14)  # Shifts a patch's sum of b² - 2ab into the range of int16.
DISPLACEMENTS = [
    (dy, dx)
    for dy in range(-MAX_DISPLACEMENT, MAX_DISPLACEMENT + 1)
    for dx in range(-MAX_DISPLACEMENT, MAX_DISPLACEMENT + 1)
    if dy**2 + dx**2 <= MAX_DISPLACEMENT**2 + 1
]


def _compute_gradients(grey: Images) -> Array:
    """Return the Sobel gradients (2, height, width, n) of `grey`, padded by `MAX_DISPLACEMENT`.

    Their length is scaled to below 32, so that a patch's squared differences fit 16 bits.
    """
    count, height, width = grey.shape
    padded = np.zeros((height + 2, width + 2, count), np.int16)
    padded[1:-1, 1:-1] = np.ascontiguousarray(grey.reshape(count, -1).T).reshape(height, width, -1)
    padded *= 7
    pair_sums = padded[1:] + padded[:-1]
    vertical_sums = pair_sums[1:] + pair_sums[:-1]
    pair_sums = padded[:, 1:] + padded[:, :-1]
    horizontal_sums = pair_sums[:, 1:] + pair_sums[:, :-1]
    size = [max(side, PATCH_SIZE) + 2 * MAX_DISPLACEMENT for side in (height, width)]
    gradients = np.zeros((2, *size, count), np.int16)
    interior = gradients[
        :, MAX_DISPLACEMENT : MAX_DISPLACEMENT + height, MAX_DISPLACEMENT : MAX_DISPLACEMENT + width
    ]
    np.subtract(vertical_sums[:, 2:], vertical_sums[:, :-2], out=interior[0])
    np.subtract(horizontal_sums[2:], horizontal_sums[:-2], out=interior[1])
    gradients += 128
    gradients >>= 8
    return gradients


def _sum_patches(values: Array, buffer: Array, row_stride: int, pixel_stride: int) -> Array:
    """Return the sums over 4×4 patches of the flat `values`.

    `values` and `buffer` are overwritten.
    """
    for step in (row_stride, 2 * row_stride, pixel_stride, 2 * pixel_stride):
        values, buffer = (
            np.add(values[:-step], values[step:], out=buffer[: len(values) - step]),
            values,
        )
    return values


def compute_patch_costs(queries: Images, candidates: Images) -> Array:
    """Return each patch's cost at its best displacement, as (rows, columns, q * m).

    `queries` is (q, height, width), and `candidates` is (q, m, height, width).
    """
    candidate_gradients = _compute_gradients(candidates.reshape(-1, *candidates.shape[2:]))
    query_gradients = _compute_gradients(queries).repeat(candidates.shape[1], axis=-1)
    _, height, width, pixel_stride = query_gradients.shape
    row_stride = width * pixel_stride
    start = MAX_DISPLACEMENT * (row_stride + pixel_stride)
    length = height * row_stride - 2 * start
    query_gradients, candidate_gradients = (
        query_gradients.reshape(2, -1),
        candidate_gradients.reshape(2, -1),
    )
    # (a - b)² = a² + b² - 2ab, and only the product depends on the displacement.
    # Intermediate sums may wrap around in 16 bits. The result fits, so it is exact.
    products = np.empty_like(query_gradients)

    def sum_patch_products(a: Array, b: Array) -> Array:
        product = np.multiply(a, b, out=products[:, : a.shape[1]])
        return _sum_patches(
            np.add(product[0], product[1], out=product[0]), product[1], row_stride, pixel_stride
        )

    candidate_squares = sum_patch_products(candidate_gradients, candidate_gradients) - INT16_OFFSET
    query_gradients = query_gradients[:, start : start + length]
    query_squares = sum_patch_products(query_gradients, query_gradients).copy()
    query_gradients = -2 * query_gradients
    costs = np.zeros((height - 2 * MAX_DISPLACEMENT) * row_stride, np.int16)
    min_costs = costs[: len(query_squares)]
    min_costs[:] = 2**15 - 1
    for dy, dx in DISPLACEMENTS:
        offset = start + dy * row_stride + dx * pixel_stride
        cost = sum_patch_products(query_gradients, candidate_gradients[:, offset : offset + length])
        cost += candidate_squares[offset : offset + len(cost)]
        np.minimum(min_costs, cost, out=min_costs)
    min_costs += query_squares + INT16_OFFSET
    return costs.view(np.uint16).reshape(-1, width, pixel_stride)[
        : 1 - PATCH_SIZE, : 1 - PATCH_SIZE - 2 * MAX_DISPLACEMENT
    ]


def compute_terms(query: Images, candidates: Images) -> Array:
    """Return each patch's contribution (m, rows, columns) for one `query` and m `candidates`."""
    return compute_patch_costs(query[None], candidates[None]).transpose(2, 0, 1) / PATCH_SIZE**2


def compute_distances(queries: tuple[Images, ...], candidates: tuple[Images, ...]) -> Array:
    """Return the distances (q, m) between the descriptors of `queries` and their `candidates`."""
    totals = (
        compute_patch_costs(queries[0], candidates[0])
        .sum(axis=0, dtype=np.uint32)
        .sum(axis=0, dtype=np.int64)
    )
    return np.asarray(np.sqrt(totals) / PATCH_SIZE).reshape(candidates[0].shape[:2])
