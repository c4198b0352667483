import libsbml
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import STUDIES, formulas, ode, text
from hypothesis import given, settings
from pytest import approx
from sbml_models import imported

import rxdsl
from rxdsl.cli import app

TIMES = np.linspace(0, 3, 7)
EVERYTHING = """
study "<b>Every</b> & all" { amounts = nM; volume = 1e-15; time = "min" }
species { α = 2 * k; B = 1; V = 2; N = 0 }
inputs { drive = 1 + pulse(1, 0.5); fixed = 3 }
compartment V { concentration α, B, fixed; amount N }
parameters { k = 0.1234567890123456; K = initial(B) + 1 }
define { share = B / initial(B); area = integral(B); twice = 2 * area }
reactions {
  bind: 2 α + fixed <-> B @ kf = k, Kd = K
  B -> (k) N @ rate = drive * hill(B, K, 2)
  N <-> 0 @ forward = N, reverse = share
}
derivatives { V = 0.1 * N }
event top_up { when t > 2; set B = B + 1, k = 2 * k; delay = 0.25; priority = 1 }
""".replace(";", "\n")


def errors_in(path):
    document = libsbml.readSBML(str(path))
    document.checkConsistency()
    found = map(document.getError, range(document.getNumErrors()))
    return [
        error.getMessage() for error in found if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR
    ]


def there_and_back(study, folder):
    (exported,) = study.convert(folder / "out.xml", force=True)
    assert not errors_in(exported)
    return rxdsl.load(*rxdsl.load(exported).convert(folder / "back.rxn", force=True))


def test_every_construct_survives_sbml(tmp_path):
    study = rxdsl.parse(EVERYTHING)
    back, names = there_and_back(study, tmp_path), ["B", "V", "N", "share", "amount(B)", "bind"]
    assert back.title == study.title
    assert back.parameters == study.parameters
    assert back.simulate(TIMES, outputs=["alpha", *names]).values == approx(
        study.simulate(TIMES, outputs=["α", *names]).values, rel=1e-6
    )


@pytest.mark.parametrize("name", sorted(path.stem for path in STUDIES.glob("*.rxn")))
def test_every_shipped_model_survives_sbml(tmp_path, name):
    study = rxdsl.load(STUDIES / f"{name}.rxn")
    back = there_and_back(study, tmp_path).simulate(TIMES, outputs=study.species)
    assert back.values == approx(study.simulate(TIMES).values, rel=1e-5, abs=1e-12)


@settings(max_examples=15)
@given(formulas(["A", "k", "t"], rough=True))
def test_any_formula_survives_sbml(tmp_path_factory, formula):
    study = ode("A = 0.8", "A -> 0 @ k = 0", "k = 1.3", f"define {{ y = {formula} }}")
    back = there_and_back(study, tmp_path_factory.mktemp("formula"))
    values = [one.simulate([0.37], outputs=["y"]).item() for one in (study, back)]
    assert values[1] == approx(values[0], rel=1e-12)


def test_an_enhancer_survives_sbml(tmp_path):
    study = rxdsl.load(STUDIES / "zinzen.rxn")
    levels = {"Dl": 0.3, "Twi": 0.2, "Sna": 0.05}
    back = there_and_back(study, tmp_path)
    assert back.evaluate("rho", levels).item() == approx(study.evaluate("rho", levels).item())


def test_a_formula_too_deep_for_a_line_is_written_in_parts(tmp_path):
    pieces = ", ".join(f"{n}, time < {n}" for n in range(1, 400))
    study = imported(tmp_path, parameters={"y": None}, rules={"y": f"piecewise({pieces}, 0)"})
    back = rxdsl.load(*study.convert(tmp_path / "m.rxn"))
    assert back.simulate([0.5, 333.5], outputs=["y"]).values.ravel().tolist() == [1, 334]


def test_names_in_a_file_stay_comments(tmp_path):
    def named(model):
        model.setName('a "title" }\nspecies { B = 1 }')
        model.getSpecies(0).setName("first\n}\nspecies { C = 1")

    study = imported(tmp_path, {"A": 1}, ["r: A -> ; A"], edit=named)
    assert rxdsl.load(*study.convert(tmp_path / "m.rxn")).species == ("A",)


def test_the_command_replaces_a_file_only_when_told_to(tmp_path):
    source, target = tmp_path / "m.rxn", tmp_path / "m.xml"
    source.write_text(text("A = 1", "A -> 0 @ k = 1"))
    target.write_text("mine")
    call = ["convert", str(source), str(target)]
    assert (CliRunner().invoke(app, call).exit_code, target.read_text()) == (2, "mine")
    assert CliRunner().invoke(app, [*call, "--force"]).exit_code == 0
    assert "A -> 0" in CliRunner().invoke(app, ["check", str(target)]).stdout


def test_converted_event_keeps_its_initial_value(tmp_path):
    # The trigger holds from the start and `initialValue` is true, so the event never fires.
    study = imported(tmp_path, {"A": 1}, events=[("A > 0", {"A": "5"})])
    (converted,) = study.convert(tmp_path / "m.rxn")
    assert "initial_value = true" in converted.read_text()
    assert rxdsl.load(converted).simulate([1.0], outputs=["A"]).item() == 1
