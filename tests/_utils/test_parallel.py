"""Parallel block processing."""

import gc
import weakref

import numpy as np
import pytest

from knncore._utils.parallel import run_blocks


def test_failed_blocks_release_their_arrays_without_a_garbage_collection():
    references = []

    def process_array():
        array = np.zeros(100)
        references.append(weakref.ref(array))
        run_blocks(lambda block: array[block][99], len(array), 10)

    gc.disable()
    try:
        with pytest.raises(IndexError):
            process_array()
        assert references[0]() is None
    finally:
        gc.enable()
