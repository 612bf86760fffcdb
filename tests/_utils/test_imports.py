"""Function-level imports are safe in a server's threads."""

import ast
import subprocess
import sys

from tests.harness import ROOT

FIRST_USES = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import knncore
from knncore.experiments import baselines, embedding

data = knncore.load((np.random.default_rng(0).integers(0, 99, (60, 36)), np.arange(60) % 2))
actions = [
    lambda: knncore.load("load_digits"),
    lambda: knncore.KNNClassifier(),
    lambda: knncore.evaluate(data, knncore.Settings(split="75/25")),
    lambda: knncore.evaluate(data, knncore.Settings(subset="prototypes", train_size=9)),
    lambda: knncore.compare_models(data),
    lambda: embedding.create_embedding_task(data, "train", "pixels").get_result(),
]
barrier = threading.Barrier(len(actions))
with ThreadPoolExecutor(len(actions)) as pool:
    list(pool.map(lambda action: (barrier.wait(), action()), actions))
"""


def find_unlocked_imports(node, *, in_function=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "IMPORT_LOCK":
        return
    if in_function and isinstance(node, ast.Import | ast.ImportFrom):
        yield node.lineno
    for child in ast.iter_child_nodes(node):
        is_inside = in_function or isinstance(node, ast.FunctionDef)
        yield from find_unlocked_imports(child, in_function=is_inside)


def test_every_function_level_import_holds_the_lock():
    paths = [*ROOT.glob("knncore/**/*.py"), *ROOT.glob("pages/**/*.py")]
    unlocked = [
        f"{path}:{line_number}"
        for path in paths
        if path.parent.name != "cli"  # the command line has one thread
        for line_number in find_unlocked_imports(ast.parse(path.read_text("utf-8")))
    ]
    assert unlocked == []


def test_threads_can_make_their_first_use_of_scikit_learn_at_once():
    command = [sys.executable, "-c", FIRST_USES]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
