import numpy as np
import pytest
from helpers import STUDIES, birth_death, model
from pytest import approx
from scipy import linalg, stats

import rxdsl

RESTING = "experiment e { settle }; analysis s = stationary_fim(e)"


def test_birth_and_death_have_a_singular_stationary_matrix():
    results = birth_death(
        "analysis p = simulate(e, engine = ssa); analysis f = pathwise_fim(p); analysis s = stationary_fim(e)"
    ).run()
    assert results["s"]["fim"].values == approx(10 * np.array([[1, -1], [-1, 1]]), rel=1e-8)
    assert results["s"]["rank"] == 1 and results["s"]["lost_mass"] < 1e-10
    assert "`f` has rank 2, `s` has rank 1" in repr(results)


@pytest.mark.parametrize(
    ("species", "reactions", "information"),
    [
        ("X = 0", "0 -> X @ k = 1e5 * a; X -> 0 @ k = b", 1e5),
        ("A = 40; B = 0", "A <-> B @ kf = a, kr = 3 * b", 40 * 3 / 16),
        ("X = 7", "0 -> 2 X @ k = a; 2 X -> 0 @ k = b", None),
        ("A, B = 0", "0 -> A @ k = 20 * a; A -> B @ k = b; B -> 0 @ k = 2 * b", 30),
    ],
)
def test_distributions_that_depend_on_a_ratio(species, reactions, information):
    if information is None:  # Poisson with mean sqrt(a / b), on the odd counts alone
        odd = np.arange(1, 40, 2)
        information = np.cov(odd, aweights=stats.poisson.pmf(odd, 1), ddof=0) / 4
    found = model(species, reactions, "a = 1; b = 1", RESTING).run()["s"]["fim"].values
    assert found == approx(information * np.array([[1, -1], [-1, 1]]), rel=1e-6)


def test_the_box_grows_to_hold_a_heavy_tail():
    # Births at a + b n and deaths at n give a negative binomial.
    result = model(
        "X = 0", "0 -> X @ k = a; X -> 2 X @ k = b; X -> 0 @ k = 1", "a = 0.99; b = 0.99", RESTING
    ).run()["s"]
    assert (result["mean"].item(), result["sd"].item()) == approx((99, 9900**0.5), rel=1e-6)


@pytest.mark.parametrize("basal", [20, 60])
def test_modes_on_either_side_of_a_deep_valley_get_their_weights(basal):
    n = np.arange(2000.0)
    births = basal + 1000 * n**8 / (n**8 + 400.0**8)
    logs, scores = (
        np.append(0, steps.cumsum())[:-1] for steps in (np.log(births / (n + 1)), basal / births)
    )
    mass = np.exp(logs - logs.max())
    result = model(
        "X = 0",
        "0 -> X @ rate = a + 1000 * hill(X, 400, 8); X -> 0 @ k = 1",
        f"a = {basal}",
        RESTING,
    ).run()["s"]
    assert result["mean"].item() == approx(mass @ n / mass.sum(), rel=1e-8)
    assert result["fim"].item() == approx(np.cov(scores, aweights=mass, ddof=0), rel=1e-6)


@pytest.mark.parametrize(
    ("species", "reactions", "words"),
    [
        ("X = 0", "0 -> X @ k = a", "no stationary distribution"),
        (
            "A, B, C = 0",
            "0 -> A @ k = 1e4 * a; A -> B @ k = 1; B -> C @ k = 1; C -> 0 @ k = 1",
            r"about 3\.\de\+09 states",
        ),
        ("A = 5; B, C = 0", "A -> B @ k = a; A -> C @ k = 1", "chance decides among 6"),
    ],
)
def test_what_has_no_usable_distribution_is_refused(species, reactions, words):
    with pytest.raises(rxdsl.StudyError, match=words):
        model(species, reactions, "a = 1", RESTING).run()


def dense_information(moments, values):
    """The Gaussian formula, by differences in the logarithms."""
    moved = [
        [moments(values * np.exp(sign * step)) for sign in (1, -1)]
        for step in 1e-5 * np.eye(len(values))
    ]
    means, spreads = (np.array([(up[i] - down[i]) / 2e-5 for up, down in moved]) for i in (0, 1))
    inverse = np.linalg.inv(moments(values)[1])
    return (
        means @ inverse @ means.T
        + np.einsum("aij,bji->ab", inverse @ spreads, inverse @ spreads) / 2
    )


@pytest.mark.parametrize(
    ("rows", "times"),
    [
        ("run until 6", np.arange(1, 13) / 2),
        ("scan at = [0.3, 1, 1.2, 5]; run until at", [0.3, 1, 1.2, 5]),
    ],
)
def test_the_kalman_filter_equals_the_dense_formula(rows, times):
    def moments(values):
        a, b, c, d, gain, sd = values
        drift = np.array([[-b, 0], [c, -d]])
        flow = np.zeros((7, 7))  # of 1, the means and the covariances, which are linear in those
        flow[1:3, 1:3], flow[1, 0], flow[3:, 3:] = (
            drift,
            a,
            np.kron(drift, np.eye(2)) + np.kron(np.eye(2), drift),
        )
        flow[3, :3], flow[6, :3] = (a, b, 0), (0, c, d)
        states = [linalg.expm(flow * t) @ [1, 5, 0, 0, 0, 0, 0] for t in times]
        upper = np.triu(
            [
                [
                    (states[i][3:].reshape(2, 2) @ linalg.expm(drift.T * abs(u - t)))[1, 1]
                    for u in times
                ]
                for i, t in enumerate(times)
            ]
        )
        return gain * np.array(states)[:, 2], gain**2 * (
            upper + np.triu(upper, 1).T
        ) + sd**2 * np.eye(len(times))

    reactions = "0 -> M @ k = a; M -> 0 @ k = b; M -> M + P @ k = c; P -> 0 @ k = d"
    rest = f"experiment e {{ {rows}; observe y = gain * P ~ normal(sd = sd) }}; analysis s = lna_fim(e{', step = 0.5' * (len(times) > 4)})"
    study = model(
        "M = 5; P = 0", reactions, "a = 30; b = 1; c = 2; d = 0.4; gain = 3; sd = 4", rest
    )
    exact = dense_information(moments, np.array([*study.parameters.values()]))
    assert study.run()["s"]["fim"].values == approx(exact, rel=1e-5, abs=1e-5)


def test_a_stationary_series_with_a_conserved_total():
    def moments(values):
        share, lags = (
            values[1] / values.sum(),
            np.abs(np.subtract.outer(*[np.arange(10) * 0.1] * 2)),
        )
        return np.full(10, 100 * share), 100 * share * (1 - share) * np.exp(-values.sum() * lags)

    rest = "experiment e { settle; run until 1 }; analysis s = lna_fim(e, step = 0.1)"
    found = model("A = 100; B = 0", "A <-> B @ kf = f, kr = r", "f = 1; r = 3", rest).run()["s"]
    assert found["fim"].values == approx(dense_information(moments, np.array([1.0, 3])), rel=1e-5)


def test_a_limit_cycle_has_a_series_but_no_steady_state():
    source = (STUDIES / "p53.rxn").read_text().partition("experiment")[0]
    found = rxdsl.parse(
        source + "experiment e { run until 30 }\nanalysis s = lna_fim(e, step = 1)"
    ).run()["s"]
    assert found["rank"] == 7 and np.linalg.eigvalsh(found["fim"].values).min() > 0
    with pytest.raises(rxdsl.StudyError, match="no steady state"):
        rxdsl.parse(
            source + "experiment e { settle\nobserve p53 }\nanalysis s = simulate(e, engine = lna)"
        ).run()
