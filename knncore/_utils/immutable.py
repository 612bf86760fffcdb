"""Read-only arrays, for datasets and cached results that many callers share."""

from collections.abc import Iterator, Mapping

import numpy as np

from knncore._utils.types import Array


def freeze_array(array: Array) -> Array:
    """Make `array`, and the array whose memory it views, read-only in place. Return `array`."""
    array.flags.writeable = False
    if isinstance(array.base, np.ndarray):
        freeze_array(array.base)
    return array


def _is_frozen(buffer: object) -> bool:
    """Return whether neither `buffer` nor any memory that it views can be written."""
    if isinstance(buffer, np.ndarray):
        return not buffer.flags.writeable and _is_frozen(buffer.base)
    return buffer is None or isinstance(buffer, bytes)


def copy_unless_frozen(array: Array) -> Array:
    """Return a read-only array with the values of `array`, which no other reference can change."""
    return array if _is_frozen(array) else freeze_array(np.array(array, order="C"))


def iterate_arrays(value: object) -> Iterator[Array]:
    """Yield every array in `value` and in its items and attributes, at any depth."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, str):  # a dataset has tens of thousands of names
                yield from iterate_arrays(item)
    else:
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        yield from iterate_arrays(list(members.values()))
