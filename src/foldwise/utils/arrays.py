"""Type aliases for the NumPy arrays that packages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type BoolArray = NDArray[np.bool_]
type Int32Array = NDArray[np.int32]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
