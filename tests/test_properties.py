"""What must hold for any model, tried on seeded random ones."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from helpers import STUDIES, compiled, formulas, model, text
from hypothesis import given, settings
from hypothesis import strategies as st

import rxdsl
from rxdsl.formats.rxn import write_rxn
from rxdsl.model.imported import Imported

TOKEN = re.compile(r'#.*|"[^"\n]*"|\w+(?:\.\d+)?|\n|\S')
NAMES = ["A", "B", "C", "k", "K"]


def mutants(source, seed, count):
    rng = random.Random(seed)
    tokens = [match for match in TOKEN.finditer(source) if not match[0].startswith("#")]
    numbers = [match for match in tokens if match[0][0].isdigit()]
    for _ in range(count):
        old, new = rng.choice(rng.choice([tokens, numbers])), rng.choice(tokens)
        word = rng.choice([new[0], new[0], "", "0", "-1", "1e308", "0.5", f"{old[0]} {new[0]}"])
        yield source[: old.start()] + word + source[old.end() :]


@pytest.mark.parametrize(
    "name", ["birth_death", "michaelis_menten", "calmodulin", "enhancer", "telegraph"]
)
def test_a_mutated_study_is_read_or_explained(name):
    read = 0
    for source in mutants((STUDIES / f"{name}.rxn").read_text(encoding="utf-8"), name, 60):
        with suppress(rxdsl.StudyError):
            read += bool(rxdsl.parse(source, STUDIES).describe())
    assert 0 < read < 60


SMALL = text(
    "X = 5",
    "0 -> X @ k = a; X -> 0 @ k = b",
    "a = 4; b = 1",
    """priors { a, b ~ loguniform(fold = 3) }
    experiment e { scan end = [1, 2]; run until end; observe X against 4 ~ normal(sd = 1) }""",
    "amounts = molecules; max_events = 1e5",
)
CALLS = [
    "simulate(e, engine = ssa, replicates = 4, points = 5, discard = 0.5)",
    "sobol(e.X, samples = 64)",
    "elasticity(e.X)",
    "minimize(chi2(e), starts = 4)",
    "abc(rmse(e), within = 1, samples = 64, budget = 2e4)",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_mutated_study_runs_or_is_explained(call, count=25):
    ran = 0
    for source in mutants(f"{SMALL}\nanalysis it = {call}", call, count):
        with suppress(rxdsl.StudyError):
            ran += bool(rxdsl.parse(source).run(workers=1).document())
    assert 0 < ran < count


@st.composite
def models(draw):
    side = st.lists(st.sampled_from(["A", "B", "C", "2 A", "u"]), max_size=2).map(" + ".join)
    law = formulas([*NAMES, "y", "t"], rough=True)
    rate = st.one_of(
        st.just("-> {} @ k = k * K"),
        st.just("<-> {} @ kf = k, kr = 0.1"),
        law.map("-> {{}} @ rate = {}".format),
    )
    reaction = st.builds(
        lambda left, how, right: f"{left or 0} {how.format(right or 'C')}", side, rate, side
    )
    rest = f"""inputs {{ u = {draw(formulas(["k"]))} }}; define {{ y = {draw(formulas(NAMES))} }}
    event jump {{ when {draw(law)} > 2; set A = {draw(law)}; delay = {draw(formulas(["K"]))} }}"""
    lines = draw(st.lists(reaction, min_size=1, max_size=4))
    return text(
        "A = 2 * K; B, C = 1", ";".join(lines), f"k = 0.3; K = {draw(formulas(['k']))}", rest, ""
    )


@settings(max_examples=40)
@given(models())
def test_printing_a_model_and_reading_it_again_changes_nothing(source):
    first = rxdsl.parse(source)._resolved.model
    again = rxdsl.parse(write_rxn(first, Imported([], {}, {}), "", ""))._resolved.model

    def meaning(one):
        values = {name: quantity.value for name, quantity in one.quantities.items()}
        events = [(e.trigger, e.delay, e.assignments) for e in one.events]
        return values, [(r.name, r.reactants, r.products, r.flux) for r in one.reactions], events

    assert meaning(again) == meaning(first)


def closed_network(seed):
    """Each reaction keeps the total mass, and the total charge."""
    rng = np.random.default_rng(seed)
    weights = np.array([[1, 1, 2, 2, 3, 3], [0, 1, 0, 1, 1, 2]])
    sides = [(i, *[j] * (j < 6)) for i in range(6) for j in range(i, 7)]
    pairs = [
        (a, b)
        for a in sides
        for b in sides
        if a < b and (weights[:, a].sum(1) == weights[:, b].sum(1)).all()
    ]
    lines = [
        " <-> ".join(" + ".join(f"S{i}" for i in side) for side in pairs[index])
        + f" @ kf = {rng.uniform(0.001, 0.01)}, kr = {rng.uniform(0.001, 0.01)}"
        for index in rng.choice(len(pairs), 5, replace=False)
    ]
    start = rng.integers(200, 400, 6)
    return (
        model(";".join(f"S{i} = {n}" for i, n in enumerate(start)), ";".join(lines)),
        weights,
        start,
    )


@pytest.mark.parametrize("seed", range(2))
def test_every_engine_and_the_generated_module_keep_what_reactions_conserve(seed, tmp_path):
    study, weights, start = closed_network(seed)
    for engine in ("ode", "ssa", "tau_leap", "langevin", "lna"):
        more = {} if engine in ("ode", "lna") else {"replicates": 8}
        found = study.simulate([0.5, 2], engine, **more).values
        assert np.abs(found - start).max() > 5
        # Linear invariants hold to rounding in every method, whatever its tolerance.
        np.testing.assert_allclose(found @ weights.T / (weights @ start), 1, rtol=1e-11)
    np.testing.assert_allclose(weights @ study.steady_state().values, weights @ start, rtol=1e-9)
    module = compiled(study, tmp_path, f"closed{seed}")
    assert not (weights @ module.STOICHIOMETRY).any()
