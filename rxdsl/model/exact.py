"""Sparse linear algebra in exact fractions.

Rows are taken one at a time and written in terms of the columns that are still free. Reaction
networks keep those few, so the cost grows with the number of entries.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

Number = int | Fraction


def _exact(value: Any) -> Number:
    """Whole numbers stay `int`, which is many times faster."""
    return int(value) if value == int(value) else Fraction(value).limit_denominator(10**9)


def _solved[T: Hashable](
    rows: Iterable[Mapping[T, Any]], columns: Sequence[T]
) -> dict[int, dict[int, Number]]:
    """Each leading column as a sum over later, free ones, if every row is to come to zero."""
    position = {column: index for index, column in enumerate(columns)}
    solved: dict[int, dict[int, Number]] = {}
    users: dict[int, set[int]] = defaultdict(set)
    for row in rows:
        left: dict[int, Number] = defaultdict(int)
        for column, value in row.items():
            weight = _exact(value)
            for free, share in solved.get(position[column], {position[column]: 1}).items():
                left[free] += weight * share
        if not any(left.values()):
            continue
        lead = min(free for free, share in left.items() if share)
        pivot = left.pop(lead)
        terms = {free: _quotient(-share, pivot) for free, share in left.items() if share}
        solved[lead] = {lead: 1}
        for user in {lead, *users.pop(lead, ())}:
            weight = solved[user].pop(lead, 0)
            for free, share in terms.items():
                solved[user][free] = solved[user].get(free, 0) + weight * share
                users[free].add(user)
    return {lead: {i: x for i, x in sorted(solved[lead].items()) if x} for lead in sorted(solved)}


def _quotient(a: Number, b: Number) -> Number:
    return a // b if a % b == 0 else Fraction(a) / b


def null_space[T: Hashable](
    rows: Iterable[Mapping[T, Any]], columns: Sequence[T]
) -> list[dict[T, int]]:
    """Whole-number vectors that every row sends to zero. Later columns are the free ones."""
    solved = _solved(rows, columns)
    vectors: dict[int, dict[int, Number]] = {i: {} for i in range(len(columns)) if i not in solved}
    for lead, terms in solved.items():
        for free, share in terms.items():
            vectors[free][lead] = share
    found = []
    for free, vector in vectors.items():
        scale = math.lcm(*(value.denominator for value in vector.values()))
        found.append(reduced({columns[i]: int(scale * x) for i, x in (vector | {free: 1}).items()}))
    return found


def echelon[T: Hashable](
    rows: Iterable[Mapping[T, Any]], columns: Sequence[T]
) -> dict[T, dict[T, Fraction]]:
    """The reduced rows by their leading column, which they leave out."""
    return {
        columns[lead]: {columns[i]: -Fraction(share) for i, share in terms.items()}
        for lead, terms in _solved(rows, columns).items()
    }


def reduced[T: Hashable](vector: dict[T, int]) -> dict[T, int]:
    divisor = math.gcd(*vector.values())
    return {key: value // divisor for key, value in vector.items() if value}
