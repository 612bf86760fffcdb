"""The command line: `python -m knncore`, or `knn-digits`."""
