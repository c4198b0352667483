"""The stationary distribution of a master equation, in a box of counts that grows as it must."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rxdsl.diagnostics import mistake
from rxdsl.results.blocks import Array

MOST_STATES = (2_000_000, 400_000, 100_000, 30_000)  # by dimension, as the factors fill in
MOST_MODES = 8
LOST, REACH = 1e-11, 7.5  # the mass allowed at an edge; Poisson deviations in the first box
# For states by row: the rates (state, channel), and each one's derivatives that are not zero.
Rates = Callable[[Array], tuple[Array, dict[tuple[int, int], Array]]]


@dataclass(frozen=True, slots=True)
class Stationary:
    states: Array
    probability: Array
    information: Array
    lost: float  # the mass of the states from which a firing would leave the box


class Box:
    """Counts of species that are free of each other; the rest follow by conservation."""

    def __init__(self, changes: Array, start: Array, typical: Array, caps: Array) -> None:
        """`changes` is (channel, species), and `typical` has counts at which the mass may lie."""
        self.changes, self.start, self.centres = (
            changes,
            start,
            np.unique(np.rint(typical), axis=0)[:MOST_MODES],
        )
        low, high = typical.min(axis=0), typical.max(axis=0)
        low, high = (
            np.maximum(low - REACH * low**0.5 - 5, 0) // 1,
            np.minimum(high + REACH * high**0.5 + 12, caps) // 1,
        )
        self.free: list[int] = []
        for index in np.argsort(high - low, kind="stable").tolist():
            if np.linalg.matrix_rank(changes[:, [*self.free, index]]) > len(self.free):
                self.free.append(index)
        self.low, self.high = low[self.free], high[self.free]

    def states(self) -> tuple[Array, Array]:
        """Those that are possible, and the number of each place in the box, or -1."""
        shape, most = (
            self.high - self.low + 1,
            MOST_STATES[min(len(self.free), len(MOST_STATES)) - 1],
        )
        if (size := float(np.prod(shape))) > most:
            message = (
                f"the state space has about {size:.2g} states, and "
                f"with {len(shape)} free species the limit is {most:,}"
            )
            raise mistake("limit", message, hint="`lna_fim` and `pathwise_fim` need no state space")
        grid = np.indices(shape.astype(int)).reshape(len(shape), -1).T + self.low
        counts = (
            self.start
            + (grid - self.start[self.free])
            @ np.linalg.pinv(self.changes[:, self.free])
            @ self.changes
        )
        possible = ((np.abs(counts - np.rint(counts)) < 1e-6) & (counts > -0.5)).all(axis=1)
        return np.rint(counts[possible]) + 0.0, np.where(
            possible, possible.cumsum() - 1, -1
        ).reshape(shape.astype(int))

    def numbers(self, counts: Array, table: Array) -> Array:
        places = (counts[:, self.free] - self.low).astype(int)
        inside = ((places >= 0) & (places < table.shape)).all(axis=1)
        return np.where(inside, table[tuple((places * inside[:, None]).T)], -1)


def stationary(box: Box, rates_at: Rates, count: int) -> Stationary:
    """With its Fisher information about `count` parameters. A firing out of the box is left out."""
    while True:
        states, table = box.states()
        rates, slopes = rates_at(states)
        targets = np.column_stack([box.numbers(states + change, table) for change in box.changes])
        flows = _generator(rates, targets)
        if (closed := _closed_class(flows, box.numbers(box.start[None], table)[0])) is None:
            box.low, box.high = (
                np.minimum(box.low, box.start[box.free]),
                np.maximum(box.high, box.start[box.free]),
            )
            continue
        modes = np.unique(
            [closed[np.abs(states[closed] - one).sum(axis=1).argmin()] for one in box.centres]
        )
        solution = _Solution(flows, closed, modes)
        peaks = np.flatnonzero(
            ((targets < 0) | (solution.mass[targets] <= solution.mass[:, None])).all(axis=1)
            & (solution.mass > 0)
        )
        peaks = peaks[np.argsort(-solution.mass[peaks])[:MOST_MODES]]
        if (
            (np.abs(states[peaks, None] - states[modes]) > 2 + states[modes] ** 0.5)
            .any(axis=2)
            .all(axis=1)
            .any()
        ):
            solution = _Solution(flows, closed, np.union1d(modes, peaks))
        mass = solution.mass
        blocked = (targets < 0) & (rates > 0)
        if not _grown(box, states, blocked, mass):
            break
    change = np.zeros((len(states), count))
    for parameter in {parameter for _, parameter in slopes}:
        own = np.column_stack(
            [
                np.broadcast_to(slopes.get((j, parameter), 0.0), len(states))
                for j in range(rates.shape[1])
            ]
        )
        change[:, parameter] = solution.derivative(_generator(own, targets))
    likely = mass > 1e-16 * mass.max()
    return Stationary(
        states[closed],
        mass[closed],
        change[likely].T @ (change[likely] / mass[likely, None]),
        float(mass @ blocked.any(axis=1)),
    )


class _Solution:
    """Each mode has a state of its own, and the rest are solved for by the time spent in them on
    trips from there. One solve for all would lose the modes' weights to rounding.
    """

    def __init__(self, flows: Any, closed: Array, modes: Array) -> None:
        from scipy.sparse.linalg import splu

        self.flows, self.modes, self.others = flows, modes, np.setdiff1d(closed, modes)
        inner = flows[self.others][:, self.others].tocsc()
        self.solve = (
            splu(inner, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
            if len(self.others)
            else np.asarray
        )
        self.trips = np.zeros((flows.shape[0], len(modes)))
        self.trips[modes] = np.eye(len(modes))
        self.trips[self.others] = np.abs(self.solve(-(flows @ self.trips)[self.others]))
        self.mass = self._mass(self.trips, flows[modes] @ self.trips)

    def _mass(self, trips: Array, hops: Array) -> Array:
        """`hops` are rates between modes. Nothing is subtracted (Grassmann et al. 1985)."""
        hops, weights = hops.copy(), np.ones(len(hops), hops.dtype)
        for last in range(len(hops) - 1, 0, -1):
            if not (leaving := hops[:last, last].sum()).real > 1e-280:
                raise mistake(
                    "stationary",
                    "the system has modes between which it never really passes",
                    hint="`pathwise_fim` or `lna_fim` looks at one of them",
                )
            hops[last, :last] /= leaving
            hops[:last, :last] += np.outer(hops[:last, last], hops[last, :last])
        for last in range(1, len(hops)):
            weights[last] = hops[last, :last] @ weights[:last]
        return trips @ weights / (trips @ weights).sum()

    def derivative(self, moved: Any) -> Array:
        """Of the mass, where the flows have this derivative. It ends in a complex step."""
        trips = np.zeros_like(self.trips)
        trips[self.others] = self.solve(-(moved @ self.trips)[self.others])
        hops = (
            self.flows[self.modes] @ (both := self.trips + 1e-12j * trips)
            + 1e-12j * moved[self.modes] @ self.trips
        )
        return self._mass(both, hops).imag / 1e-12


def _generator(rates: Array, targets: Array) -> Any:
    """By (to, from)."""
    from scipy.sparse import csr_array, diags_array

    source, channel = np.nonzero((targets >= 0) & (rates != 0))
    flows = csr_array(
        (rates[source, channel], (targets[source, channel], source)), (len(rates),) * 2
    )
    return (flows - diags_array(flows.sum(axis=0))).tocsr()


def _closed_class(flows: Any, start: int) -> Array | None:
    """The states that the system ends up among. None if that depends on a start outside the box."""
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    graph = abs(flows).T.tocsr()
    label, (source, target) = connected_components(graph, connection="strong")[1], graph.nonzero()
    closed = np.setdiff1d(label, label[source[label[source] != label[target]]])
    if len(closed) > 1 and start < 0:
        return None
    if len(closed) > 1:
        closed = np.intersect1d(
            closed, label[breadth_first_order(graph, start, return_predecessors=False)]
        )
    if len(closed) > 1:
        message = (
            f"chance decides among {len(closed):,} sets of states that "
            "cannot be left, so there is no one stationary distribution"
        )
        raise mistake("stationary", message, hint="`pathwise_fim` with `windows` needs none")
    return np.flatnonzero(label == closed[0])


def _grown(box: Box, states: Array, blocked: Array, mass: Array) -> bool:
    counts, changes, step = (
        states[:, box.free],
        box.changes[:, box.free],
        (box.high - box.low) // 2 + 4,
    )
    below, above = np.zeros((2, len(box.free)))
    for change, stopped in zip(changes, blocked.T, strict=True):
        below += mass[stopped] @ (counts[stopped] + change < box.low)
        above += mass[stopped] @ (counts[stopped] + change > box.high)
    lower, higher = (below > LOST) & (box.low > 0), above > LOST
    box.low, box.high = np.maximum(box.low - step * lower, 0), box.high + step * higher
    return bool(lower.any() or higher.any())
