"""Path functionals of formulas that follow the time smoothly, between the jumps of a path."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from rxdsl.engines.flow import size
from rxdsl.engines.peaks import Peaks
from rxdsl.engines.rows import END, NOW, Stores
from rxdsl.engines.singular_rates import average_singular_powers, compute_window
from rxdsl.model.expr import FALSE, TIME, Expr, larger, smaller, symbol, symbols, total
from rxdsl.symbolic.bounds import bounds

At = Callable[[Iterable[Expr], Expr], list[Expr]]  # formulas at a time, as an engine reads them

GAUSS = {0.5 - 0.15**0.5: 5 / 18, 0.5: 8 / 18, 0.5 + 0.15**0.5: 5 / 18}
SIMPSON = {0.0: 1 / 6, 0.5: 4 / 6, 1.0: 1 / 6}
TOLERANCE = 1e-6  # on Simpson's rule; that of Gauss, which is used, is far closer
NEGLIGIBLE, SHORTEST = 1e-3, 1e-7  # of the largest value so far, and of the time
WINDOW_RESOLUTION = 1e-4  # the shortest step, relative to the window of a singular power


class Smooth:
    """Steps are kept short enough for a quadrature, and for a quartic through each peak."""

    def __init__(self, integrals: Mapping[Expr, Expr], peaks: Peaks) -> None:
        timed = {row: f for row, f in integrals.items() if TIME in symbols(f)}
        self.integrals = dict(zip(timed, average_singular_powers(timed.values(), ()), strict=True))
        self.singular = {f for row, f in self.integrals.items() if f is not timed[row]}
        self.peaks = Peaks([peak for peak in peaks.peaks if TIME in symbols(peak.value)])
        self.formulas = [*self.integrals.values(), *(peak.value for peak in self.peaks.peaks)]
        self.largest = [symbol(f"largest of formula {i}") for i in range(len(self.formulas))]

    def __bool__(self) -> bool:
        return bool(self.formulas)

    def integrated(self, at: At, start: Expr, length: Expr) -> Stores:
        values = {x: at(self.integrals.values(), start + x * length) for x in GAUSS}
        return {
            row: row + length * total(weight * values[x][index] for x, weight in GAUSS.items())
            for index, row in enumerate(self.integrals)
        }

    def noted(self, at: At) -> Stores:
        now = zip(self.largest, at(self.formulas, NOW), strict=True)
        return {row: larger(size(value), row) for row, value in now}

    def rough(self, at: At, length: Expr) -> Expr:
        """Whether a step from now is too long. Bounds see a pulse that the nodes would miss."""
        length, found = smaller(length, END - NOW), FALSE
        nodes = {x: at(self.formulas, NOW + x * length) for x in (*GAUSS, *SIMPSON)}
        ranges = bounds(at(self.formulas, TIME), NOW, NOW + length)
        can_shrink = length > SHORTEST * larger(size(NOW), size(END))
        for index, (low, high) in enumerate(ranges):
            values = {x: own[index] for x, own in nodes.items()}
            least, most = reduce(smaller, values.values()), reduce(larger, values.values())
            scale = larger(most, -least)
            if (formula := self.formulas[index]) in self.singular:
                # Much of the integral can lie closer to the singularity than SHORTEST.
                typical_integral = size(at([formula], END)[0] * END)
                can_shrink |= ((high - low) * length > TOLERANCE * typical_integral) & (
                    length > WINDOW_RESOLUTION * compute_window(NOW)
                )
            else:
                scale = larger(scale, NEGLIGIBLE * self.largest[index])
            gap = total((GAUSS.get(x, 0) - SIMPSON.get(x, 0)) * y for x, y in values.items())
            found |= (size(gap) > TOLERANCE * scale) | (
                larger(high - most, least - low) > scale / 4
            )
        return found & can_shrink
