"""What the wiring alone says: conservation laws, and which parameters share information."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from rxdsl.model.exact import null_space, reduced
from rxdsl.model.expr import Expr, fold
from rxdsl.model.network import Model


def names_read(exprs: Iterable[Expr], names: Collection[str]) -> list[list[str]]:
    """Which of `names` each expression reads, in the order of `names`."""
    position = {name: index for index, name in enumerate(names)}

    def visit(current: Expr, args: list[frozenset[str]]) -> frozenset[str]:
        if current.op == "symbol":
            return frozenset(position.keys() & {current.value})
        filled = [arg for arg in args if arg]
        return filled[0] if len(filled) == 1 else frozenset().union(*filled)

    return [sorted(read, key=position.__getitem__) for read in fold(exprs, visit)]


def connected[T: Hashable](items: Sequence[T], groups: Iterable[Sequence[T]]) -> list[list[T]]:
    """Split `items` into the sets that `groups` link. For parameters: the FIM's blocks."""
    leader = {item: item for item in items}

    def find(item: T) -> T:
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    for group in groups:
        for item in group[1:]:
            leader[find(item)] = find(group[0])
    sets: dict[T, list[T]] = {}
    for item in items:
        sets.setdefault(find(item), []).append(item)
    return list(sets.values())


def unconserved(model: Model) -> set[str]:
    """Species that are plainly in no conservation law, as when a reaction changes one alone."""
    changes = model.changes
    found = {name for change in changes for name, by in change.items() if by.op != "number"}
    found |= model.derivatives.keys()
    while True:
        changes = [{n: by for n, by in change.items() if n not in found} for change in changes]
        alone = {name for change in changes if len(change) == 1 for name in change}
        if not alone:
            return found
        found |= alone


def conservation_laws(model: Model) -> list[dict[str, int]]:
    """A basis of the sums of species that no reaction changes, without minus signs if it can."""
    free = unconserved(model)
    names = [name for name in model.species if name not in free]
    rows = [{n: by.value for n, by in change.items() if n not in free} for change in model.changes]
    if not any(rows):
        return [{name: 1} for name in names]
    return _without_negatives(null_space(rows, names[::-1]), names)


def _without_negatives(laws: list[dict[str, int]], names: list[str]) -> list[dict[str, int]]:
    """Add laws to one another while that removes minus signs."""

    def negatives(law: dict[str, int]) -> int:
        return sum(value < 0 for value in law.values())

    for index in [*range(len(laws))] * 2:
        for other in laws if negatives(laws[index]) else ():
            law = laws[index]
            name = next((n for n, value in law.items() if value < 0 < other.get(n, 0)), None)
            if name is not None:
                scale, weight = other[name], -law[name]
                mixed = {n: scale * law.get(n, 0) + weight * other.get(n, 0) for n in law | other}
                if negatives(mixed) < negatives(law):
                    laws[index] = reduced(mixed)
    position = {name: index for index, name in enumerate(names)}
    ordered = [dict(sorted(law.items(), key=lambda term: position[term[0]])) for law in laws]
    return sorted(ordered, key=lambda law: [position[name] for name in law])
