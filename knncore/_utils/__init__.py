"""Internal utilities that know nothing of kNN: cache, threads, progress and validation."""
