import numpy as np
import pytest
from helpers import model
from pytest import approx
from scipy import linalg

import rxdsl

METHODS = ("", ", method = likelihood_ratio", ", method = coupled", ", method = joint")
BIRTH_DEATH = "0 -> X @ k = a; X -> 0 @ k = b"


def found(species, reactions, parameters, steps, call, **settings):
    rest = f"experiment e {{ {steps} }}; analysis s = mean_sensitivity({call})"
    return model(species, reactions, parameters, rest, **settings).run()["s"]


def differences(function, values):
    values = np.array(values, float)
    return np.stack(
        [
            (function(*values + step) - function(*values - step)) / 2e-6
            for step in 1e-6 * np.eye(len(values))
        ],
        -1,
    )


def assert_derivatives(result, exact, bias=0.004):
    """The bias is that of central differences."""
    value, error, bound = (result[key].values for key in ("derivative", "derivative_se", "bound"))
    assert np.all(np.abs(value - exact) <= 4 * error + bias * np.abs(exact)), (value, error, exact)
    leading = np.unravel_index(np.abs(value * result["at"].values).argmax(), value.shape)
    assert error[leading] <= 0.01 * abs(value[leading]) and not result.attrs["warnings"]
    assert np.all(np.abs(exact) <= bound + 4 * result["bound_se"].values) and np.all(
        bound <= result["pinsker"]
    )


@pytest.mark.parametrize("method", METHODS)
def test_birth_and_death_from_a_start_that_is_a_parameter(method):
    result = found(
        "X = n",
        BIRTH_DEATH,
        "a = 10; b = 1; n = 5",
        "scan end = [0.5, 2]; run until end; observe X",
        f"e.X{method}",
    )
    t = np.array([0.5, 2])
    assert_derivatives(
        result, differences(lambda a, b, n: a / b + (n - a / b) * np.exp(-b * t), [10, 1, 5]), 0.01
    )
    assert np.isinf(result["bound"].values[:, 2]).all() and not result["screened"].any()


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(
    "outcome",
    [
        "e.D",
        "variance(e.D, along = replicate)",
        "e.D / e.area * r",
        "mean(e.D > 4, along = replicate)",
    ],
)
def test_a_dimerisation_against_its_master_equation(outcome, method):
    dimers = np.arange(11)

    def exact(f, r):
        flows = np.diag((f * (20 - 2 * dimers) * (19 - 2 * dimers))[:-1], -1) + np.diag(
            (r * dimers / (dimers + 3))[1:], 1
        )
        flows = np.block([[flows - np.diag(flows.sum(axis=0)), np.zeros((11, 1))], [dimers, 0]])
        *mass, area = linalg.expm(flows)[:, 0]
        mean = mass @ dimers
        return {
            "e.D": mean,
            "var": mass @ (dimers - mean) ** 2,
            "e.D ": mean / area * r,
            "mea": sum(mass[5:]),
        }[outcome[: 3 + ("/" in outcome)]]

    reactions, steps = (
        "2 A -> D @ k = f; D -> 2 A @ rate = r * D / (D + 3)",
        "run until 1; observe D; observe area = integral(D)",
    )
    assert_derivatives(
        found("A = 20; D = 0", reactions, "f = 0.05; r = 6", steps, outcome + method),
        differences(exact, [0.05, 6]),
    )


@pytest.mark.parametrize("method", METHODS[1:3])
def test_concentrations_a_dose_and_a_rate_that_follows_time(method):
    steps = "set a = 2 * a; at [1] set X = X + dose; run until 2; observe X"
    result = found(
        "X = 0",
        "0 -> X @ rate = a * exp(-b * t)",
        "a = 3; b = 1; dose = 2",
        steps,
        f"e.X{method}",
        settings="amounts = nM; volume = 1e-14",
    )
    assert_derivatives(
        result, differences(lambda a, b, dose: 2 * a * (1 - np.exp(-2 * b)) / b + dose, [3, 1, 2])
    )


def test_the_bound_is_tight_for_births_and_screens_a_rare_reaction():
    result = found(
        "X, Y = 0",
        "0 -> X @ k = a; X -> Y @ k = rare",
        "a = 50; rare = 1e-6; unused = 1",
        "run until 2; observe X",
        "e.X",
    )
    assert result["bound"][0].item() == approx(2, rel=0.04)
    assert (
        result["screened"].values.tolist() == [False, True, True] and result["derivative"][2] == 0
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_holds_on_random_networks(seed):
    rng = np.random.default_rng(seed)
    steps = ["0 -> A", "A -> B", "B -> A", "B -> C", "C -> 0", "A -> A + C", "B -> 0", "C -> B"]
    reactions = "; ".join(f"{step} @ k = k{i}" for i, step in enumerate(steps))
    parameters = "; ".join(f"k{i} = {10 ** rng.uniform(-2, 0.7)}" for i in range(len(steps)))
    rest = "experiment e { run until 3; observe C }; analysis s = mean_sensitivity(e.C, precision = 0.2); analysis d = elasticity(e.C)"
    results = model(
        "A = 10; B, C = 0", reactions, parameters, rest
    ).run()  # the ODE has the exact means
    assert (
        np.abs(results["d"]["derivative"]) <= results["s"]["bound"] + 4 * results["s"]["bound_se"]
    ).all()


def test_a_quantile_is_refused_with_an_alternative():
    with pytest.raises(rxdsl.StudyError, match="a share has one"):
        found(
            "X = 0",
            BIRTH_DEATH,
            "a = 1; b = 1",
            "run until 1; observe X",
            "quantile(e.X, 0.5, along = replicate)",
        )
