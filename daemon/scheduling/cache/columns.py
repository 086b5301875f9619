"""A table as one numpy array for each field, so that fields have names and types."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]


def column(dtype: DTypeLike) -> Any:
    return field(default_factory=lambda: np.zeros(0, dtype))


@dataclass
class Columns:
    """Subclasses are dataclasses of `column` fields. Growing replaces the arrays."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def grow(self, more: int) -> None:
        for name, array in vars(self).items():
            setattr(self, name, np.pad(array, (0, more)))

    def clear(self, rows: int | slice | NDArray[np.intp]) -> None:
        for array in vars(self).values():
            array[rows] = 0
