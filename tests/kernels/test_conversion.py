"""Tables that are stored by column become rows, bit for bit."""

import numpy as np
import pytest

from fastmix._data.conversion import as_float_rows


@pytest.mark.parametrize(
    "shape", [(9001, 2), (3001, 3), (2049, 5), (258, 37), (3, 4001), (5, 2001)]
)
@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(-1), slice(None, None, -1)])
def test_any_rows_of_a_column_major_table(rng, dtype, shape, rows):
    table = np.asfortranarray(rng.normal(size=shape), dtype)
    table[1, :2] = -0.0, np.inf
    for view in table[rows], table[rows, ::2], table[rows, ::-1]:
        converted = as_float_rows(view, None)
        assert converted.flags.c_contiguous and not converted.flags.writeable
        assert converted.tobytes() == view.tobytes("C")
