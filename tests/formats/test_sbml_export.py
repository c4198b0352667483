"""An export has the propensities and the event order of its study, in rxdsl and libRoadRunner."""

import runpy

import numpy as np
import pytest
from pytest import approx

import rxdsl

MOLECULES = 'study "s" { amounts = molecules }'
NANOMOLAR = 'study "s" { amounts = nM; volume = 1e-15 }'
MOLECULES_PER_NANOMOLAR = 0.602214076
REACTIONS = """
species { A = 10; B = 5 }
inputs { drive = 2 + sin(t) }
parameters { k = 0.5; twice = 2 * k }
reactions {
  2 A -> 0 @ k = k
  2 A -> 0 @ rate = k * A^2
  drive + 2 A -> B @ k = twice
  A -> B @ rate = k * (A - B)
  dimer: 2 A <-> B @ kf = k, Kd = 3
  2 B <-> A @ forward = k * B * B, reverse = 1 + A
}
"""


def export_study(source, directory):
    study = rxdsl.parse(source.replace("; ", "\n"))
    (path,) = study.convert(directory / "model.xml")
    return study, path


def load_in_roadrunner(path):
    return pytest.importorskip("roadrunner").RoadRunner(str(path))


def compute_propensities(study, directory):
    """At t = 1 and the initial state, from the generated module."""
    study.compile(directory / "module.py")
    module = runpy.run_path(str(directory / "module.py"))
    parameters = module["default_parameters"]()
    return module["propensities"](1.0, module["initial_state"](parameters), parameters)


@pytest.mark.parametrize(
    ("settings", "omega"), [(MOLECULES, 1), (NANOMOLAR, MOLECULES_PER_NANOMOLAR)]
)
def test_round_trip_keeps_every_propensity(tmp_path, settings, omega):
    _, path = export_study(settings + REACTIONS, tmp_path)
    (converted,) = rxdsl.load(path).convert(tmp_path / "converted.rxn")
    pairs = 10 * (10 * omega - 1)  # a (a - 1) / omega
    laws = [0.5 * pairs, 50 * omega, (2 + np.sin(1)) * pairs, 2.5 * omega]
    expected = [*laws, 0.5 * pairs, 7.5 * omega, 12.5 * omega, 11 * omega]
    assert compute_propensities(rxdsl.load(converted), tmp_path) == approx(expected, rel=1e-12)


def test_directions_of_a_model_without_amounts_survive_in_one_reaction(tmp_path):
    _, path = export_study(REACTIONS, tmp_path)
    (converted,) = rxdsl.load(path).convert(tmp_path / "converted.rxn")
    assert "@ forward = k * B * B, reverse = 1 + A" in converted.read_text()


@pytest.mark.parametrize(
    ("settings", "omega"), [(MOLECULES, 1), (NANOMOLAR, MOLECULES_PER_NANOMOLAR)]
)
def test_roadrunner_has_a_propensity_for_each_direction(tmp_path, settings, omega):
    reactions = "species { A = 4; B = 3; C = 2 }; reactions { A + B <-> C @ kf = 2, kr = 5 }"
    _, path = export_study(f"{settings}; {reactions}", tmp_path)
    simulator = load_in_roadrunner(path)
    assert simulator.getReactionRates() == approx([24 * omega, 10 * omega])
    assert simulator["A"] == approx(4 * omega)
    assert simulator["[A]"] == approx(4)


def test_edited_export_is_read_as_plain_sbml(tmp_path):
    source = f"{NANOMOLAR}; species {{ A = 0 }}; reactions {{ 0 -> A @ k = 3 }}"
    _, path = export_study(source, tmp_path)
    path.write_text(path.read_text().replace("<ci>vessel</ci>", "<cn>1</cn>"))
    concentration = rxdsl.load(path).simulate([1.0], outputs=["A"]).item()
    assert concentration == approx(3 / MOLECULES_PER_NANOMOLAR)


def test_derived_parameter_still_follows_after_a_round_trip(tmp_path):
    export_study(
        "species { X = 0 }; parameters { k = 1; q = 2 * k }; derivatives { X = q }", tmp_path
    )
    source = (
        'include "model.xml"; experiment e {; run until 1; set k = 5; run until 2; observe X; }'
    )
    assert rxdsl.parse(source.replace("; ", "\n"), tmp_path).evaluate("e.X").item() == approx(12)


@pytest.mark.parametrize(
    ("priorities", "expected"),
    [
        (("0", "0", "0", "0"), 1234),
        (("0", "-0.001", "0", "0.001"), 4132),
        (("0", "p", "0", "0"), 1234),
        (("0", "p - 1", "0", "0"), 1342),
    ],
)
def test_simultaneous_events_keep_their_order(tmp_path, priorities, expected):
    events = "; ".join(
        f"event e{digit} {{; when t >= 1; set X = 10 * X + {digit}; priority = {priority}; "
        "use_values_from_trigger_time = false; }"
        for digit, priority in enumerate(priorities, 1)
    )
    study, path = export_study(f"species {{ X = 0 }}; parameters {{ p = 0 }}; {events}", tmp_path)
    for one in (study, rxdsl.load(path)):
        assert one.simulate([2.0], outputs=["X"]).item() == expected
    simulator = load_in_roadrunner(path)
    simulator.simulate(0, 2, 3)
    assert simulator["X"] == expected
