"""The geometry of the overview's plots, in percent of their width and height."""

import math
from dataclasses import dataclass
from typing import Final

from toolcell.audit.call_stats import Figures

_ROUND_NUMBERS: Final = (1, 2, 4, 6, 8, 10)


@dataclass(frozen=True, slots=True)
class Plot:
    top: float  # the value at the upper edge
    step: float  # the width of a period

    @classmethod
    def of(cls, periods: list[Figures], figure: str) -> "Plot":
        highest = max(2, *(getattr(period, figure) or 0 for period in periods))
        unit = 10 ** math.floor(math.log10(highest))
        top = next(each * unit for each in _ROUND_NUMBERS if each * unit >= highest)
        return cls(top, 100 / len(periods))

    def height(self, value: float) -> float:
        """Never so little that one error among many calls disappears."""
        return round(max(100 * value / self.top, 1.2), 2) if value else 0

    def line(self, periods: list[Figures], figure: str) -> str:
        """An SVG path that lifts over the periods which have no figure."""
        moves, drawing = [], False
        for index, period in enumerate(periods):
            value = getattr(period, figure)
            if value is not None:
                point = f"{(index + 0.5) * self.step:.2f},{100 - self.height(value):.2f}"
                moves.append(f"L{point}" if drawing else f"M{point}h0")
            drawing = value is not None
        return "".join(moves)
