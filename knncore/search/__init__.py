"""Fast algorithms that find the same neighbours as knn.py. `selection.py` chooses one."""
