"""The counts after the first channel that is `reached` has fired, without a branch."""

from collections.abc import Mapping, Sequence

from rxdsl.codegen.vectormath import BITS_OF_ONE, fma, from_word, integer, to_word
from rxdsl.model.expr import ZERO, Expr, select

Change = Mapping[Expr, float]
PACKED_BITS = 48  # of a mantissa; few enough that a count less 2^48 is exact
UNPACKING = 3  # instructions for each species


def jumped(changes: Sequence[Change], reached: Sequence[Expr]) -> dict[Expr, Expr]:
    by_species: dict[Expr, dict[int, float]] = {}
    for place, change in enumerate(changes):
        for row, amount in change.items():
            by_species.setdefault(row, {})[place] = amount
    counts: dict[Expr, Expr] = {}
    for group in _words(by_species):
        apart = sum(len(_edges(by_species[row])) + 1 for row in group)
        together = len(_edges(_packed(group, by_species))) + UNPACKING * len(group)
        if together < apart:
            counts |= _unpacked(group, by_species, reached)
        else:
            counts |= {row: row + _chosen(by_species[row], 0, reached) for row in group}
    return counts


def _edges(values: Mapping[int, float]) -> list[int]:
    """The places after which the value changes, last first."""
    near = {*values, *(place - 1 for place in values if place)}
    return sorted((at for at in near if values.get(at) != values.get(at + 1)), reverse=True)


def _chosen(values: Mapping[int, float], rest: float, reached: Sequence[Expr]) -> Expr:
    chosen = ZERO + rest
    for place in _edges(values):
        chosen = select(reached[place], values.get(place, 0) + rest, chosen)
    return chosen


def _range(amounts: Mapping[int, float]) -> tuple[int, int]:
    """The lowest change of a species, and the bits that its changes span."""
    low, high = int(min(0, *amounts.values())), int(max(0, *amounts.values()))
    return low, (high - low).bit_length()


def _words(by_species: Mapping[Expr, Mapping[int, float]]) -> list[dict[Expr, int]]:
    """Groups of species whose changes fit in one number, each with the bits up to its own."""
    groups: list[dict[Expr, int]] = []
    for row, amounts in by_species.items():
        bits = _range(amounts)[1]
        if not groups or max(groups[-1].values()) + bits > PACKED_BITS:
            groups.append({})
        groups[-1][row] = max(groups[-1].values(), default=0) + bits
    return groups


def _packed(
    group: Mapping[Expr, int], by_species: Mapping[Expr, Mapping[int, float]]
) -> dict[int, float]:
    packed: dict[int, float] = {}
    for row, bits in group.items():
        for place, amount in by_species[row].items():
            packed[place] = packed.get(place, 0) + amount * 2.0**-bits
    return packed


def _unpacked(
    group: Mapping[Expr, int],
    by_species: Mapping[Expr, Mapping[int, float]],
    reached: Sequence[Expr],
) -> dict[Expr, Expr]:
    """One number from one to two is chosen, and each species reads its own bits of it."""
    ranges = {row: _range(by_species[row]) for row in group}
    nothing = 1 - sum(ranges[row][0] * 2.0**-bits for row, bits in group.items())
    word, counts = to_word(_chosen(_packed(group, by_species), nothing, reached)), {}
    for row, bits in group.items():
        low, width = ranges[row]
        own = from_word(integer("and", word, BITS_OF_ONE | (2**width - 1) << (52 - bits)))
        counts[row] = fma(own, 2.0**bits, row - (2.0**bits - low))
    return counts
