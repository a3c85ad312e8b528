"""Estimates with 95% confidence intervals."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    error: float  # half the interval's width

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ±{self.error:{spec.lstrip('+')}}"

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.error * factor)


def mean(values: Iterable[float]) -> Estimate:
    """By Student's t, of at least two values."""
    data = list(values)
    n = len(data) - 1
    t = {1: 12.71, 2: 4.303, 3: 3.182}.get(n) or 1.96 + 2.372 / n + 2.823 / n**2 + 2.9 / n**3
    return Estimate(statistics.fmean(data), t * statistics.stdev(data) / math.sqrt(len(data)))


def median(values: Iterable[float]) -> Estimate:
    """By the sign test, with the interval's longer side. Under six values give it no bound."""
    data = sorted(values)
    n = len(data)
    if n < 6:
        return Estimate(statistics.median(data) if data else math.nan, math.inf)
    outside = below = 0
    while 40 * (below := below + math.comb(n, outside)) <= 2**n:
        outside += 1
    middle = statistics.median(data)
    return Estimate(middle, max(middle - data[outside - 1], data[-outside] - middle))


def total(*parts: Estimate) -> Estimate:
    """Of independent parts."""
    return Estimate(sum(part.value for part in parts), math.hypot(*(part.error for part in parts)))
