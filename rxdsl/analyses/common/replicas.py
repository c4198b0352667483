"""An outcome of random paths, taken apart into what each replicate adds to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rxdsl.analyses.common.space import Space
from rxdsl.model.course import Course
from rxdsl.model.expr import Expr, substitute
from rxdsl.model.frame import Frame
from rxdsl.results.blocks import Array
from rxdsl.runtime.readings import trajectories
from rxdsl.runtime.request import Request, stream_key
from rxdsl.runtime.rounding import round_amounts
from rxdsl.runtime.sampling import Batch, Term
from rxdsl.runtime.twins import coupled, twins_of

BLOCK, NUDGE = 1024, 1e-4  # replicates that are taken apart together; the weight that one gains
Plan = tuple[Course, Frame]
Parts = dict[Plan, dict[Expr, Array]]  # what was simulated, by (replicate, row)


class Integrals(NamedTuple):
    """What to integrate along the paths of an experiment. The fields are those of `Request`."""

    course: Course  # with any further variables that the integrands read
    integrands: tuple[Expr, ...]
    marks: tuple[tuple[Expr, ...], ...] = ()


class _Weighed(Batch):
    """Sample r gives replicate r a little more weight, and sample r + R a little less."""

    plain: Batch

    def average(self, values: Array) -> Array:
        mean, own = values.mean(axis=0), np.tile(np.arange(len(values)), 2)
        picked = np.broadcast_to(values, (len(values), self.count, values.shape[2]))[
            own, np.arange(self.count)
        ]
        return mean + NUDGE * np.repeat([1, -1], len(values))[:, None] * (picked - mean)

    def cells(self, term: Term, replicates: int) -> Array:
        return self.plain.cells(term, replicates)


class Replicas:
    """Replicate r is one path of each of the outcome's experiments and conditions."""

    def __init__(self, space: Space) -> None:
        self.space, self.plans = space, list(space.outcome.uses.plans)
        self.values = space.run.model.values | space.fixed
        self.paths, self.events, self.work = 0, 0, 0

    def _ask(
        self, plan: Plan, course: Course, given: Mapping[Expr, Array], count: int, **more: Any
    ) -> Array:
        """By (replicate, trajectory, time, output)."""
        from rxdsl.runtime import door

        run, own = self.space.run, trajectories(*plan)
        values = (
            self.space.fixed
            | {key: np.reshape(x, (-1, 1)) for key, x in given.items()}
            | own.values
        )
        request = Request(
            course,
            self.space.manner.engine_of(course),
            own.times,
            values=values,
            shape=(count, len(own.rows)),
            last_phase=True,
            outputs=own.outputs,
        )
        answer = door.run(
            request._replace(
                key=stream_key(run.seed, "analysis", run.name, str(self.paths)), **more
            ),
            run.workers,
        )
        self.paths, self.events = (
            self.paths + answer.steps.size,
            self.events + int(answer.steps.sum()),
        )
        self.work += int(answer.steps.sum() + answer.steps.size) * len(course.model.reactions)
        return answer.values[:, :, 0]

    @staticmethod
    def _by_row(plan: Plan, found: Array, first: int = 0) -> dict[Expr, Array]:
        own = trajectories(*plan)
        return {key: found[:, *own.of_row, first + index] for index, key in enumerate(own.outputs)}

    def integrated(self, count: int, integrals: Mapping[Course, Integrals]) -> tuple[Parts, Array]:
        """At the declared values, with some integrals over all of each replicate."""
        parts, sums = {}, np.zeros(1)
        for plan in self.plans:
            course, integrands, marks = integrals[plan[0]]
            own = trajectories(*plan)
            found = self._ask(plan, course, {}, count, integrands=integrands, marks=marks)
            last = (
                np.isfinite(own.times).sum(axis=1) - 1
                if own.times.ndim == 2
                else np.zeros(len(own.rows), int)
            )
            parts[plan], sums = (
                self._by_row(plan, found),
                sums + found[:, np.arange(len(last)), last, len(own.outputs) :].sum(axis=1),
            )
        return parts, sums

    def apart(self, given: Mapping[Expr, Array], count: int) -> Parts:
        return {
            plan: self._by_row(
                plan, self._ask(plan, round_amounts(plan[0], perturbed=True), given, count)
            )
            for plan in self.plans
        }

    def in_pairs(self, key: Expr, step: float, count: int) -> tuple[Parts, Parts]:
        """With one parameter up by a step, and down."""
        up, down = {}, {}
        for plan in self.plans:
            course = round_amounts(plan[0], perturbed=True)
            outputs = trajectories(*plan).outputs
            twins = twins_of(course)
            given: dict[Expr, Any] = {
                twins[one]: x
                for one, x in self.values.items()
                if one in twins and one not in course.initial
            }
            given |= {
                key: self.values[key] + step,
                twins[key]: self.values[key] - step,
            }
            found = self._ask(
                plan,
                coupled(course),
                dict(sorted(given.items(), key=lambda item: item[0].value)),
                count,
                outputs=(*outputs, *substitute(outputs, twins)),
            )
            up[plan], down[plan] = (
                self._by_row(plan, found),
                self._by_row(plan, found, len(outputs)),
            )
        return up, down

    def batch(
        self,
        parts: Parts,
        at: slice,
        kind: type[Batch] = Batch,
        count: int = 1,
        given: Mapping[Expr, Any] | None = None,
    ) -> Any:
        done: dict[object, Any] = {
            plan: {key: x[at, None] for key, x in own.items()} for plan, own in parts.items()
        }
        manner = self.space.manner._replace(replicates=at.stop - at.start)
        return kind(
            self.space.run.model,
            self.space.fixed | dict(given or {}),
            count,
            (),
            1,
            True,
            manner,
            None,
            done,
        )

    def shares(self, parts: Parts) -> Array:
        """By (replicate, row): the outcome, plus the replicate's influence on it. To first order,
        the outcome is their mean. For a plain mean, they are the replicates' own values.
        """
        count, term, found = (
            len(next(iter(next(iter(parts.values())).values()))),
            self.space.outcome.term,
            [],
        )
        edges = np.linspace(0, count, max(count // BLOCK, 1) + 1).astype(int).tolist()
        for at in map(slice, edges[:-1], edges[1:], strict=True):
            weighed = self.batch(parts, at, _Weighed, 2 * (at.stop - at.start))
            weighed.plain = self.batch(parts, at)
            up, down = np.split(weighed(term), 2)
            found.append(weighed.plain(term) + (up - down) / (2 * NUDGE))
        return np.concatenate(found)
