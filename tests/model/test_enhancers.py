from itertools import combinations, product

import numpy as np
import pytest
from helpers import outcome
from pytest import approx

import rxdsl


def enhancer(weights, pairs, quenching):
    """Site 0 activates, and each other site quenches it."""
    lines = [f"site s{i} weight scale * {weight}" for i, weight in enumerate(weights)]
    lines += [f"pair s{i}, s{j} weight {weight}" for (i, j), weight in pairs.items()]
    factors = [f"(1 - {q} * s{i})" for i, q in enumerate(quenching, 1)]
    lines.append(f"activity {' * '.join(['s0', *factors])}")
    return rxdsl.parse("parameters { scale = 1 }\nenhancer e {\n" + "\n".join(lines) + "\n}\n")


@pytest.mark.parametrize("seed", range(10))
def test_the_value_is_a_sum_over_states(seed):
    rng, count = np.random.default_rng(seed), seed + 3
    weights, quenching = 10 ** rng.uniform(-1, 1, count), rng.random(count - 1)
    pairs = {
        pair: rng.choice([0, 0.3, 7])
        for pair in combinations(range(count), 2)
        if rng.random() < 0.3
    }
    states = np.array([*product((0, 1), repeat=count)])
    mass = np.prod(weights**states, axis=1)
    for (i, j), weight in pairs.items():
        mass *= np.where(states[:, i] & states[:, j], weight, 1)
    activity = states[:, 0] * np.prod(1 - quenching * states[:, 1:], axis=1)
    found = enhancer(weights, pairs, quenching).evaluate("e").item()
    assert found == approx(mass @ activity / mass.sum(), rel=1e-12)


def test_forty_sites_stay_finite_at_extreme_weights():
    study = enhancer([1] * 40, {(i, i + 1): 3 for i in range(39)}, [0.05] * 39)
    found = study.evaluate("e", {"scale": np.array([1e-100, 1e100])}).values
    assert found == approx([1e-100, 0.95**39], rel=1e-9, abs=0)


def test_an_enhancer_drives_a_reaction():
    rest = "enhancer on { site a weight w; activity a }"
    study = outcome("X = 0", "0 -> X @ rate = on", "w = 3", "run until 2; observe y = X", rest)
    assert study.evaluate("e.y").item() == approx(1.5)


def test_a_gene_that_represses_itself_from_zero_has_derivatives():
    def slopes(rate, rest=""):
        rest += "; analysis s = elasticity(e.M)"
        return (
            outcome(
                "M = 0",
                f"0 -> M @ rate = 20 * {rate}; M -> 0 @ k = 1",
                "R = 0.2",
                "run until 5; observe M",
                rest,
            )
            .run()["s"]["elasticity"]
            .values
        )

    summed = slopes(
        "on",
        "enhancer on { site f, g weight R * M; pair f, g weight 3; activity (1 - f) * (1 - g) }",
    )
    assert summed == approx(slopes("1 / (1 + 2 * R * M + 3 * (R * M)^2)"), rel=1e-5)


def test_a_negative_weight_fails():
    assert np.isnan(enhancer([1], {}, []).evaluate("e", {"scale": [-0.5, -3]})).all()
