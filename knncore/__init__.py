"""Exact k-nearest-neighbour digit recognition. Read knn.py first, then docs/python.md."""

from typing import TYPE_CHECKING, Any

from knncore._utils.imports import IMPORT_LOCK
from knncore.datasets.dataset import Dataset, Split
from knncore.datasets.sources import load
from knncore.diagnosis.checker import check
from knncore.errors import InputError
from knncore.experiments.baselines import compare_models
from knncore.experiments.comparison import Comparison
from knncore.experiments.evaluation import evaluate
from knncore.experiments.sweeps import sweep
from knncore.model import nearest
from knncore.reports.standard import report
from knncore.search.brute import Neighbours
from knncore.settings import Settings

if TYPE_CHECKING:
    from knncore.classifier import KNNClassifier

__all__ = [
    "Comparison",
    "Dataset",
    "InputError",
    "KNNClassifier",
    "Neighbours",
    "Settings",
    "Split",
    "check",
    "compare_models",
    "evaluate",
    "load",
    "nearest",
    "report",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Import `KNNClassifier` on first use, because importing scikit-learn takes a second."""
    if name == "KNNClassifier":
        with IMPORT_LOCK:
            from knncore.classifier import KNNClassifier

        return KNNClassifier
    raise AttributeError(f"module 'knncore' has no attribute {name!r}")
