"""ODE ensembles and steady states beside libRoadRunner, at equal achieved error.

The error of a solve is the largest |y - exact| / (|exact| + FLOOR * largest initial amount).
"""

from functools import partial
from itertools import product

from common import as_sbml, errors_of, model_of, race, row
from networks import AKAR4, CALMODULIN

# isort: split
import numpy as np
import roadrunner

import rxdsl
from rxdsl.model.course import untouched
from rxdsl.model.expr import symbol
from rxdsl.model.numeric import evaluate

DRAWS, COPIES, POINTS, FLOOR = 512, 32, 21, 1e-4  # we solve each draw COPIES times, to time it well
PEER_RTOL, WRONG = 1e-6, 1e-3


class Ensemble:
    def __init__(self, text, fold, varied):
        self.study, rng = rxdsl.parse(text), np.random.default_rng(0)
        model = model_of(self.study)
        self.draws = {
            name: value * fold ** rng.uniform(-1, 1, DRAWS)
            for name, value in self.study.parameters.items()
            if name.startswith(varied)
        }
        self.many = {name: np.tile(values, COPIES) for name, values in self.draws.items()}
        # The peer is handed the derived constants ready-made.
        names = [*model.parameters, *model.definitions]
        meanings = untouched(model).expand(map(symbol, names))
        given = model.values | {symbol(name): values for name, values in self.draws.items()}
        self.constants = np.array(np.broadcast_arrays(*evaluate(meanings, given))).T.copy()
        first = dict(zip(names, self.constants[0].tolist(), strict=True))
        self.peer = roadrunner.RoadRunner(as_sbml(self.study, first))
        self.peer.integrator.maximum_num_steps = 10**6
        self.peer.timeCourseSelections = list(self.study.species)
        self.start = self.peer.model.getFloatingSpeciesAmounts().copy()
        self.floor = FLOOR * self.start.max()

    def with_peer(self, rtol, solve):
        model, places = self.peer.model, np.arange(self.constants.shape[1], dtype=np.int32)
        self.peer.integrator.relative_tolerance = rtol
        self.peer.integrator.absolute_tolerance = rtol * self.floor
        found = []
        for constants in self.constants:
            model.setFloatingSpeciesAmounts(self.start)
            model.setGlobalParameterValues(places, constants)
            try:
                found.append(np.array(solve(self.peer)))
            except RuntimeError:
                found.append(None)
        shape = next(one.shape for one in found if one is not None)
        return np.array([np.full(shape, np.nan) if one is None else one for one in found])

    def errors(self, found, exact):
        error = np.abs(np.asarray(found)[:DRAWS] - exact) / (np.abs(exact) + self.floor)
        return np.nan_to_num(error, nan=np.inf).reshape(DRAWS, -1).max(axis=1)


def show(name, seconds, errors, goal):
    ours, theirs = seconds["ours"] / DRAWS / COPIES, seconds["peer"] / DRAWS
    row(name, ours, "libRoadRunner", theirs, goal, errors_of(*errors))


def time_courses(name, ensemble, end):
    times = np.linspace(0, end, POINTS)

    def peer(rtol=PEER_RTOL):
        return ensemble.with_peer(rtol, lambda solver: solver.simulate(0, end, POINTS))

    def ours(rtol):
        tolerances = {"rtol": rtol, "atol": rtol and rtol * ensemble.floor}
        return ensemble.study.simulate(times, parameters=ensemble.many, workers=1, **tolerances)

    exact = peer(1e-12)
    theirs = ensemble.errors(peer(), exact)
    for rtol in np.geomspace(1e-3, 1e-8, 21):  # the loosest that is no worse, in median and worst
        error = ensemble.errors(ours(rtol), exact)
        if np.median(error) <= np.median(theirs) and error.max() <= theirs.max():
            break
    for label, setting, goal in ((name, rtol, 20), (f"{name}, default tolerances", None, None)):
        seconds, found = race({"ours": lambda setting=setting: ours(setting), "peer": peer})
        show(label, seconds, [ensemble.errors(values, exact) for values in found.values()], goal)


def steady_states(name, make):
    ensemble, spare = make(), make()  # the peer's steady-state solver rewrites its model

    def long_run(rtol, end):
        return ensemble.with_peer(rtol, lambda solver: solver.simulate(0, end, 2)[-1])

    def ours():
        return ensemble.study.steady_state(ensemble.many, workers=1)

    def newton(solver):
        solver.steadyState()
        return [solver[species] for species in ensemble.study.species]

    exact = long_run(1e-11, 1e9)
    runs = {"its steady-state solver": partial(spare.with_peer, PEER_RTOL, newton)}
    for rtol, end in product((1e-2, 1e-3, 1e-4, 1e-5, 1e-6), 10.0 ** np.arange(3, 10)):
        runs[f"a run to t = {end:g} at rtol {rtol:g}"] = partial(long_run, rtol, end)
    tried, found = race(runs, 1)
    right = [label for label in runs if ensemble.errors(found[label], exact).max() < WRONG]
    best = min(right, key=tried.get)
    seconds, found = race({"ours": ours, "peer": runs[best]})
    show(name, seconds, [ensemble.errors(values, exact) for values in found.values()], 25)
    print(
        "- For calmodulin's steady states, the peer's "
        f"fastest setting with no wrong root is {best}."
    )


def main():
    roadrunner.Logger.disableLogging()
    time_courses("ODE ensemble, AKAR4", Ensemble(AKAR4, 10, "k"), 600)
    time_courses("ODE ensemble, calmodulin", Ensemble(CALMODULIN, 10, ("K", "L", "P", "k")), 10)
    steady_states("Steady state, calmodulin", partial(Ensemble, CALMODULIN, 1000, ("K", "L", "P")))


if __name__ == "__main__":
    main()
