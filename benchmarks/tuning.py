"""Choose the best preset by leave-one-out on MNIST's training set. No test image is read."""

from benchmarks.report import print_heading, print_row
from knncore import Settings, load, sweep

K_VALUES = range(1, 9)
FEATURE_METRIC_PAIRS = [
    ("pixels", "euclidean"),
    ("deskewed", "euclidean"),
    ("gradients", "euclidean"),
    ("gradients", "elastic"),
    ("gradients", "double_elastic"),
]


def main() -> None:
    print_heading(
        "Leave-one-out errors in 60,000", ("features, metric, vote", *(f"k={k}" for k in K_VALUES))
    )
    data = load("mnist")
    for features, metric in FEATURE_METRIC_PAIRS:
        for vote in ("majority", "distance", "steep") if "elastic" in metric else ["distance"]:
            curve = sweep(
                data,
                Settings(features=features, metric=metric, vote=vote),
                on="loo",
                values=K_VALUES,
            )
            print_row(
                f"{features}, {metric}, {vote}", *(str(curve.errors[k - 1]) for k in K_VALUES)
            )
