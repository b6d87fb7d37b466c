import math

import pandas as pd
import pytest

from prefixlab.base import units


@pytest.mark.parametrize(
    ("format_", "value", "expected"),
    [
        (units.usd, 1234.5, "$1,234"),
        (units.usd, -51.7, "−$51.70"),
        (units.usd, 0.000537, "$0.00054"),
        (units.usd, math.nan, "unknown"),
        (units.usd, 5, "$5"),
        (units.usd, 0.004, "$0.0040"),
        (units.billed, 349.234, "$349.23"),
        (units.billed, -3.5, "−$3.50"),
        (units.billed, 0.179, "$0.1790"),
        (units.billed, 0.00002, "$0.000020"),
        (units.billed, None, "unknown"),
        (units.number, 12_345.6, "12,346"),
        (units.number, 1.5e-7, "0.00000015"),
        (lambda value: units.number(value, digits=3), 12_345.6, "12,300"),
        (units.duration, 0, "0 s"),
        (units.duration, 172_800, "2 days"),
        (units.format_of("hit_share"), 0.5, "50%"),
        (units.number, 25.137, "25.1"),
        (units.number, pd.NA, "unknown"),
        (units.compact, 2_010_000_000, "2.01B"),
        (units.percent, 0.993, "99.3%"),
        (units.percent, 0.9999, "over 99.9%"),
        (units.percent, 0.0001, "under 0.1%"),
        (units.percent, 0.85, "85%"),
        (units.duration, 300, "5 min"),
        (units.ms, 9140, "9.14 s"),
    ],
)
def test_numbers_read_well(format_, value, expected):
    assert format_(value) == expected
