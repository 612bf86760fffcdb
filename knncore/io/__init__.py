"""Load datasets and images from files. `loading.py` has the entry points."""
