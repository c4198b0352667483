"""ODE solves and steady states of published models, beside libRoadRunner and bngsim.

Usage: imported_ode.py MODELS [BIOMODELS] [NAME ...]

Every rate parameter is drawn within tenfold either way. The error of a solve is its largest
|y - exact| / (|exact| + FLOOR), against libRoadRunner at an `rtol` of 1e-11.
"""

import logging
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

from common import errors_of, model_of, race, row

# isort: split
import bngsim
import numpy as np
import roadrunner

import rxdsl
from rxdsl.model.course import untouched
from rxdsl.model.expr import symbols

PEER_RTOL, FLOOR, POINTS, WRONG = 1e-6, 1e-2, 21, 1e-3
COURSES = {  # end, draws, and how often we solve each draw to time it well
    "boehm": (240, 256, 16),
    "camkii": (600, 256, 4),
    "multisite2": (10, 128, 2),
    "schoeberl": (60, 128, 1),
    "egfr_net": (120, 16, 1),
}
# The first curated entries of up to 15, 40 and 100 species that have global rate parameters.
BIOMODELS = dict.fromkeys(("BIOMD0000000090", "BIOMD0000000103", "BIOMD0000000161"), (100, 128, 2))
GOALS = {"boehm": 20, "camkii": 20, "egfr_net": 5}
STEADY = {"binding": 1000, "camkii_pp1": 10}  # how far the draws go


class Ensemble:
    def __init__(self, path, draws, fold=10):
        self.path, self.study = str(path), rxdsl.load(path)
        model, rng = model_of(self.study), np.random.default_rng(0)
        self.runner = roadrunner.RoadRunner(self.path)
        read = {leaf.value for leaf in symbols(*untouched(model).fluxes)}
        ids = list(self.runner.model.getGlobalParameterIds())
        nominal = {
            name: x for name, x in self.study.parameters.items() if name in read and name in ids
        }
        self.names, self.species = list(nominal), list(self.study.species)
        self.draws = np.array([*nominal.values()]) * fold ** rng.uniform(
            -1, 1, (draws, len(nominal))
        )
        self.places = np.array([ids.index(name) for name in nominal], np.int32)
        self.shown = [
            f"[{name}]" if model.places[name].concentration else name for name in self.species
        ]

    def given(self, copies=1):
        return dict(zip(self.names, np.tile(self.draws.T, copies), strict=True))

    def roadrunner(self, times, rtol=PEER_RTOL):
        runner = roadrunner.RoadRunner(self.path)
        runner.integrator.maximum_num_steps, runner.timeCourseSelections = 10**6, self.shown
        runner.integrator.relative_tolerance = rtol
        runner.integrator.absolute_tolerance = rtol * FLOOR
        floating = runner.model.getFloatingSpeciesIds()
        rows = np.array([floating.index(name) for name in self.species], np.int32)
        start = runner.model.getFloatingSpeciesAmounts()[rows]

        def solve(draw):
            runner.model.setFloatingSpeciesAmounts(rows, start)
            runner.model.setGlobalParameterValues(self.places, draw)
            return np.array(runner.simulate(0, times[-1], len(times)))

        return partial(self._each, solve, len(times))

    def bngsim(self, times, rtol=PEER_RTOL, **options):
        model = bngsim.Model.load(self.path)
        simulator = bngsim.Simulator(model, method="ode", codegen=True, **options)
        columns = [list(model.species_names).index(name) for name in self.species]

        def solve(draw):
            model.set_params(dict(zip(self.names, draw.tolist(), strict=True)))
            model.reset()
            result = simulator.run(
                (0, times[-1]), len(times), rtol=rtol, atol=rtol * FLOOR, max_steps=10**5
            )
            return np.asarray(result.species)[:, columns]

        return partial(self._each, solve, len(times))

    def _each(self, solve, points, count=None):
        found = np.full((len(self.draws[:count]), points, len(self.species)), np.nan)
        for index, draw in enumerate(self.draws[:count]):
            try:
                found[index] = solve(draw)
            except RuntimeError:
                continue
        return found


def errors(found, exact):
    """By draw, for those that have an exact answer."""
    gaps = np.abs(np.asarray(found)[: len(exact)] - exact) / (np.abs(exact) + FLOOR)
    worst = np.nan_to_num(gaps, nan=np.inf).reshape(len(exact), -1).max(axis=1)
    return worst[np.isfinite(exact).reshape(len(exact), -1).all(axis=1)]


def time_courses(path, end, draws, copies):
    ensemble, times = Ensemble(path, draws), np.linspace(0, end, POINTS)
    exact = ensemble.roadrunner(times, 1e-11)()
    solvable = np.isfinite(exact).all(axis=(1, 2))  # some draws really blow up
    ensemble.draws, exact, draws = ensemble.draws[solvable], exact[solvable], solvable.sum()
    many = ensemble.given(copies)
    peers = {
        "libRoadRunner": ensemble.roadrunner(times),
        "bngsim": ensemble.bngsim(times),
        "bngsim, KLU": ensemble.bngsim(times, force_sparse_linear_solver=True),
    }
    tried, _ = race({name: partial(run, draws // 8) for name, run in peers.items()}, 2)
    peer = min(tried, key=tried.get)
    theirs = errors(peers[peer](), exact)

    def ours(rtol, given=many):
        tolerances = {"rtol": rtol, "atol": rtol and rtol * FLOOR}
        return ensemble.study.simulate(times, parameters=given, workers=1, **tolerances)

    for rtol in np.geomspace(1e-3, 1e-8, 21):  # the loosest that is no worse, in median and worst
        error = errors(ours(rtol, ensemble.given()), exact)
        if np.median(error) <= np.median(theirs) and error.max() <= theirs.max():
            break
    singles = [dict(zip(ensemble.names, draw.tolist(), strict=True)) for draw in ensemble.draws]
    runs = {
        "ODE ensemble, {}": partial(ours, rtol),
        "One ODE solve, {}": lambda: [ours(rtol, given).values for given in singles],
        "ODE ensemble, {}, default tolerances": partial(ours, None),
    }
    seconds, found = race(runs | {peer: peers[peer]})
    goals = GOALS.get(path.stem, 15), 3, None
    for work, goal in zip(runs, goals, strict=True):
        each, check = (
            seconds[work] / len(found[work]),
            errors_of(errors(found[work], exact), theirs),
        )
        row(work.format(path.stem), each, peer, seconds[peer] / draws, goal, check)


def steady_states(path, fold):
    ensemble = Ensemble(path, 256, fold)
    exact, many = ensemble.roadrunner([0, 1e12], 1e-11)()[:, -1], ensemble.given(8)
    runs = {
        f"{name}, to t = {end:g} at rtol {rtol:g}": make([0, end], rtol)
        for name, make in (("libRoadRunner", ensemble.roadrunner), ("bngsim", ensemble.bngsim))
        for rtol, end in product((1e-2, 1e-4, 1e-6), 10.0 ** np.arange(4, 11, 2))
    }
    tried, found = race(runs, 1)
    peer = min(
        (name for name in runs if errors(found[name][:, -1], exact).max() < WRONG), key=tried.get
    )
    seconds, found = race(
        {"ours": partial(ensemble.study.steady_state, many, workers=1), peer: runs[peer]}
    )
    achieved = errors(found["ours"], exact), errors(found[peer][:, -1], exact)
    ours, theirs = seconds["ours"] / 256 / 8, seconds[peer] / 256
    row(
        f"Steady state, {path.stem}", ours, peer.partition(",")[0], theirs, 25, errors_of(*achieved)
    )


def main():
    roadrunner.Logger.disableLogging()
    logging.disable()
    warnings.simplefilter("ignore")
    folders = [Path(word) for word in sys.argv[1:] if Path(word).is_dir()]
    wanted = [word for word in sys.argv[1:] if not Path(word).is_dir()]
    for folder, name in product(folders, wanted or [*COURSES, *BIOMODELS, *STEADY]):
        if (path := folder / f"{name}.xml").is_file() and name in STEADY:
            steady_states(path, STEADY[name])
        elif path.is_file():
            time_courses(path, *(COURSES | BIOMODELS).get(name, (100, 128, 2)))


if __name__ == "__main__":
    main()
