"""The intervals around paired differences."""

import math
from statistics import stdev

import pytest

from playhead.experiments.stats import amount_interval


@pytest.mark.parametrize(
    ("degrees", "confidence", "quantile"),
    [  # From SciPy 1.17: scipy.special.stdtrit(degrees, (1 + confidence) / 2).
        (1, 0.95, 12.706204736174694),
        (2, 0.95, 4.302652729749462),
        (3, 0.99, 5.840909309733355),
        (4, 0.9, 2.1318467863266495),
        (9, 0.95, 2.262157162798205),
        (29, 0.998, 3.3962402883568026),
        (200, 0.95, 1.9718962236339088),
        (5000, 0.999, 3.2924737233708825),
    ],
)
def test_an_interval_reaches_as_far_as_students_t_says(degrees, confidence, quantile):
    deltas = range(degrees + 1)
    interval = amount_interval(deltas, confidence)
    error = stdev(deltas) / math.sqrt(len(deltas))
    assert (interval.high - interval.mean) / error == pytest.approx(quantile, rel=1e-9)
