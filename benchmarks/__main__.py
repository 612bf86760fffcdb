"""Print every table, or the named ones. The exit status is 1 if a target is missed."""

import argparse
import subprocess
import sys

TABLES = (
    "search",
    "floats",
    "methods",
    "features",
    "pages",
    "accuracy",
    "load",
    "uploads",
    "scaling",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join([*TABLES, "tuning"]))
# One process per table: scikit-learn runs at half speed once FAISS is loaded.
RUN_TEMPLATE = "from benchmarks import {0}, report; {0}.main(); exit(bool(report.missed_targets))"
table_names = parser.parse_args().tables or TABLES
sys.exit(
    max(
        [subprocess.call([sys.executable, "-c", RUN_TEMPLATE.format(name)]) for name in table_names]
    )
)
