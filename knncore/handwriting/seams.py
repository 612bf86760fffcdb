"""Split a component of touching digits along seams that cross the fewest foreground pixels."""

from collections.abc import Iterator

import numpy as np

from knncore._utils.types import Array
from knncore.handwriting.connected_components import ConnectedComponent
from knncore.handwriting.work_budget import spend_work

ROW_COUNT = 32  # the component is downsampled to this height
GUIDE_POSITIONS = np.linspace(0.2, 1.15, 9)  # from the left, in component heights
GUIDE_SLOPES = (0.0, 0.3)  # of the straight guide lines that the seams follow
DEVIATION_COST = 0.03  # per row, for each column between a seam and its guide
MAX_COLUMN_STEP = 3  # columns that a seam may move between adjacent rows


def iterate_cuts(
    component: ConnectedComponent,
) -> Iterator[tuple[ConnectedComponent, ConnectedComponent]]:
    """Yield each distinct (left, right) partition of `component` by a minimum-cost seam."""
    points = component.points
    spend_work(0.04 * len(points))
    x, y = (
        ((axis - low) * (ROW_COUNT - 1) / component.height).astype(np.int16)
        for axis, low in zip(points.T, component.bounding_box[:2], strict=True)
    )
    foreground = np.zeros((ROW_COUNT, x.max() + 1))
    foreground[y, x] = 1
    columns, rows = np.arange(foreground.shape[1]), np.arange(ROW_COUNT)
    positions = (
        GUIDE_POSITIONS[len(columns) - ROW_COUNT / 8 > GUIDE_POSITIONS * ROW_COUNT] * ROW_COUNT
    )
    guides = np.array(
        [
            position - slope * (rows - ROW_COUNT / 2)
            for position in positions
            for slope in GUIDE_SLOPES
        ]
    )
    if len(guides) == 0:
        return
    spend_work(3000 + 0.16 * (len(guides) + 10) * len(columns) ** 2)
    # Dynamic programming: the minimum cost from the top to each cell, for all guides at once.
    costs = foreground + DEVIATION_COST * np.abs(columns - guides[:, :, None])
    column_steps = np.abs(columns[:, None] - columns)
    for row in rows[1:]:
        costs[:, row] += _compute_transition_costs(
            costs[:, row - 1], foreground[row], column_steps
        ).min(axis=2)
    seams = np.empty(guides.shape, int)
    seams[:, -1] = costs[:, -1].argmin(axis=1)
    for row in rows[:0:-1]:
        transition_costs = _compute_transition_costs(
            costs[:, row - 1], foreground[row], column_steps
        )
        seams[:, row - 1] = transition_costs[np.arange(len(seams)), seams[:, row]].argmin(axis=1)
    seen_partitions = set()
    for seam in seams:
        spend_work(30 + 0.04 * len(points))
        is_left = x < seam[y]
        partition = np.packbits(is_left).tobytes()
        if partition not in seen_partitions and is_left.any() and not is_left.all():
            seen_partitions.add(partition)
            yield (
                ConnectedComponent((points[is_left],), False),
                ConnectedComponent((points[~is_left],), False),
            )


def _compute_transition_costs(
    previous_costs: Array, foreground: Array, column_steps: Array
) -> Array:
    """Return the costs (guides, to, from) of extending each seam into the row `foreground`.

    They add the foreground crossed within the row to `previous_costs` (guides, columns).
    `column_steps` (columns, columns) holds the distances between columns.
    """
    cumulative = np.cumsum(foreground)
    step_costs = np.where(
        column_steps <= MAX_COLUMN_STEP,
        np.abs(cumulative[:, None] - cumulative) + column_steps / 100,
        np.inf,
    )
    return np.asarray(previous_costs[:, None, :] + step_costs)
