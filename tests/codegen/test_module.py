import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import STUDIES, compiled, formulas, model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import rxdsl
from rxdsl.codegen import source


def solved(module, end):
    p = module.default_parameters()
    x0 = module.initial_state(p)
    options = {"args": (p,), "jac": module.jacobian, "rtol": 1e-10, "atol": 1e-12}
    return solve_ivp(module.rhs, (0, end), x0, "Radau", **options).y[:, -1]


@pytest.mark.parametrize(
    ("parts", "exact"),
    [
        (("A = 1; B = 0", "2 A -> B @ k = 1"), [1 / 3, 1 / 3]),
        (("X = 0", "0 -> X @ rate = 1/2*3^2"), [4.5]),
        (
            (
                "S = 1; E, I, N = 0",
                "S -> E @ rate = lambda*S; E -> I @ rate = beta*E; I -> N @ rate = gamma*I",
                "lambda = 1; beta = 2; gamma = 3",
            ),
            [0.367879, 0.232544, 0.146996, 0.252580],
        ),
        (
            (
                "x = 2 * p; np = 0",
                "x -> (0.5) np @ rate = out * x",
                "p = 1; out = ﬁ * fi; ﬁ, fi = 1",
            ),
            [2 / np.e, 1 - 1 / np.e],
        ),
        (("A = 0.01", "A -> 0 @ rate = sqrt(A)"), [0]),
    ],
)
def test_solve_ivp_gives_the_closed_form(tmp_path, parts, exact):
    assert solved(compiled(model(*parts), tmp_path), 1) == pytest.approx(exact, abs=1e-6)


@settings(max_examples=6)
@given(st.lists(formulas(["A", "B", "a", "b", "mixed", "derived", "u"]), min_size=3, max_size=3))
def test_derivatives_match_finite_differences_on_random_models(tmp_path_factory, laws):
    study = model(
        "A = 3; B = 2",
        f"A -> 2 B @ rate = {laws[0]}; B -> 0 @ rate = {laws[1]}; 0 -> A @ rate = {laws[2]};"
        "2 A + u <-> B @ kf = a, Kd = b",
        "a = 0.8; b = 1.7; derived = a / b",
        "inputs { u = 2 + sin(t * a) }; define { mixed = A * b + B }",
        settings="amounts = nM; volume = 1e-14",
    )
    module = compiled(study, tmp_path_factory.mktemp("random"))
    x, p = np.array([1.3, 0.6]), module.default_parameters()

    def differences(function, at):
        return np.array([function(at + h) - function(at - h) for h in 1e-6 * np.eye(2)]).T / 2e-6

    by_x = differences(lambda x: module.rhs(0.4, x, p), x)
    by_p = differences(lambda p: module.propensities(0.4, x, p), p)
    np.testing.assert_allclose(module.jacobian(0.4, x, p), by_x, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(module.propensity_gradients(0.4, x, p), by_p, rtol=1e-6, atol=1e-6)


def test_the_module_needs_no_rxdsl_and_is_callable_from_njit(tmp_path):
    rxdsl.load(STUDIES / "p53.rxn").compile(tmp_path / "p53.py")
    script = """
import sys
sys.modules["rxdsl"] = None
import numba, numpy as np, p53

@numba.njit
def total(x):
    return p53.propensities(0.0, x, p53.default_parameters()).sum()

print(total(np.array([0.0, 1.0, 2.0])), p53.FIM_BLOCKS[1], p53.STOICHIOMETRY.shape)
"""
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert shown.split(" ", 1)[1] == "('ax', 'ak', 'Km') (3, 5)\n"
    assert float(shown.split()[0]) == pytest.approx(92.4)


def test_a_title_stays_text_and_the_study_comes_back(tmp_path):
    title = "''' + 1/0 + ''' \\"
    module = compiled(rxdsl.parse(f'study "{title}" {{}}\nspecies {{ A = 1 }} # """'), tmp_path)
    assert module.TITLE == module.study().title == title


def test_long_functions_are_split_without_changing_them(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "LONGEST_FUNCTION", 2)
    module = compiled(rxdsl.load(STUDIES / "p53.rxn"), tmp_path)
    rates = module.propensities(0.0, np.array([0.0, 1.0, 2.0]), module.default_parameters())
    assert list(rates) == [90, 0, 0, 0.8, 1.6]


def test_somebody_elses_file_is_not_overwritten(tmp_path):
    (tmp_path / "mine.py").write_text("print('mine')")
    with pytest.raises(rxdsl.StudyError, match="did not write"):
        model("A = 1", "").compile(tmp_path / "mine.py")
    assert (tmp_path / "mine.py").read_text() == "print('mine')"


def test_a_module_can_be_loaded_by_its_path_again_and_again(tmp_path):
    model("A = 4", "").compile(tmp_path / "m.py")
    script = """
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("other", "m.py")
module = module_from_spec(spec)
spec.loader.exec_module(module)
print(*module.initial_state(module.default_parameters()))
"""
    for _ in range(2):
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"4.0"
        )


def test_events_are_found_by_their_triggers_and_carried_out_by_fire(tmp_path):
    events = """event low { when X < 0.5; set X = X + 1, k = 2 * k }
    event late { when t > 9; set X = 0; delay = 2 * k; priority = 3 }"""
    module = compiled(model("X = 1", "X -> 0 @ k = k", "k = 1", events, settings=""), tmp_path)
    assert (module.SPECIES, module.EVENTS) == (("X", "k"), ("low", "late"))
    p = module.default_parameters()

    def low(t, x, p):
        return module.triggers(t, x, p)[0]

    low.terminal, low.direction = True, 1
    options = {"args": (p,), "jac": module.jacobian, "rtol": 1e-10, "atol": 1e-12, "events": low}
    first = solve_ivp(module.rhs, (0, 1), module.initial_state(p), "Radau", **options)
    x = module.fire(0, first.t[-1], first.y[:, -1].copy(), p)
    last = solve_ivp(module.rhs, (first.t[-1], 1), x, "Radau", **options).y[:, -1]
    assert last == pytest.approx([1.5 * np.exp(-2 * (1 - np.log(2))), 2], rel=1e-7)
    assert [list(f(0.0, x, p)) for f in (module.delays, module.priorities)] == [[0, 4], [0, 3]]
    assert list(module.fire(1, 0.0, x, p)) == [0, 2]


def test_a_module_survives_a_damaged_cache_and_none_at_all(tmp_path):
    model("X = 1", "X -> 0 @ k = k", "k = 3").compile(tmp_path / "made.py")

    def run(**more):
        command = [sys.executable, "-c", "import made; print(made.default_parameters())"]
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **more}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert run() == "[3.]\n"
    (entry,) = (tmp_path / "cache").rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:-20])
    assert run() == "[3.]\n"
    assert (
        run(NUMBA_CACHE_DIR=str(entry), NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator")
        == "[3.]\n"
    )
