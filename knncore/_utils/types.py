"""Type aliases for the arrays that recur in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Images = NDArray[np.uint8]
