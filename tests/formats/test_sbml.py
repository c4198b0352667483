import math
import socket

import libsbml
import numpy as np
import pytest
from helpers import assert_estimate, assert_mean, draws
from pytest import approx
from sbml_models import imported, sbml

import rxdsl

CLOSE = 1e-6  # ten times the tolerance of one step


def at(study, time, *outputs, **options):
    return study.simulate([time], outputs=outputs, **options).values[0]


def test_a_net_law_is_split_into_two_channels(tmp_path):
    study = imported(tmp_path, {"A": 20, "B": 0}, ["r: A <-> B; A - B"])
    counts = draws(study, [20], outputs=["A"])[:, 0, 0]
    assert_mean(counts, 10)
    assert_mean((counts - 10) ** 2, 5)


def test_a_law_is_an_amount_per_time(tmp_path):
    species = {"[A]": 1, "[B]": 1, "[C]": 0}
    study = imported(tmp_path, species, ["r: A + B -> C; V * A * B"], compartments={"V": 10})
    assert at(study, 1, "A", "concentration(A)", "amount(A)", "r") == approx(
        [0.5, 0.5, 5, 2.5], rel=CLOSE
    )


@pytest.mark.parametrize("level", [(1, 2), (2, 1), (2, 4), (3, 1), (3, 2)])
def test_every_level_gives_the_same_decay(tmp_path, level):
    def as_amount(model):
        model.getSpecies(0).setInitialAmount(6)

    parts = {"[A]": 0}, ["r: A -> ; k * A; k = 4"]
    study = imported(tmp_path, *parts, compartments={"V": 2}, level=level, edit=as_amount)
    assert at(study, 1, "A") == approx([3 * math.exp(-2)], rel=CLOSE)
    assert study.parameters == {"r_k": 4}


@pytest.mark.parametrize("size", [1, 1e-15, 1e9])
def test_transport_between_compartments_conserves_amounts(tmp_path, size):
    study = imported(
        tmp_path,
        {"[A] in outside": 3, "[B] in inside": 0},
        ["r: A <-> B; inside * (A - B)"],
        compartments={"outside": 2 * size, "inside": size},
    )
    assert at(study, 1, "B", rtol=1e-8, atol=1e-10) == approx([2 - 2 * math.exp(-1.5)], rel=CLOSE)
    assert study.steady_state().values == approx([2, 2], rel=1e-9)
    assert study.steady_state({"inside": 4 * size}).values == approx([1, 1], rel=1e-9)


def test_counts_follow_the_size_of_the_compartment(tmp_path):
    rest = 'study "s" { amounts = molecules }'
    parts = {"[A]": 1}, ["r: 2 A -> ; V * 1.5 * A^2"]
    counts = draws(
        imported(tmp_path, *parts, compartments={"V": 3}, rest=rest), [1], outputs=["amount(A)"]
    )
    assert set(counts.ravel()) == {1, 3}
    assert_mean(counts, 1 + 2 * math.exp(-3))  # the one step has the rate 1.5 * 3 * 2 / 3


@pytest.mark.parametrize(
    ("rules", "events", "size"),
    [
        ({"V'": "V"}, (), 2 * math.e),
        ({"V": "2 + time"}, (), 3),
        ({}, [("time > 0.5", {"V": "8"})], 8),
    ],
)
def test_a_compartment_that_grows_dilutes_what_is_in_it(tmp_path, rules, events, size):
    species = {"[A]": 1, "$[B]": 1}
    study = imported(
        tmp_path, species, ["r: A -> ; V * A"], compartments={"V": 2}, rules=rules, events=events
    )
    exact = [2 / math.e, 2 / math.e / size, 2, 2 / size]
    assert at(study, 1, "amount(A)", "A", "amount(B)", "B") == approx(exact, rel=CLOSE)


def test_set_changes_a_concentration_or_a_size(tmp_path):
    steps = "run until 1; set V = 4; observe diluted = A; observe own = B; set A = 5; observe held = amount(A)"
    parts = {"species": {"[A]": 1, "[B]": 1}, "compartments": {"V": 2}, "rules": {"B'": "1"}}
    study = imported(tmp_path, **parts, rest=f"experiment e {{; {steps}; }}")
    found = [study.evaluate(f"e.{name}").item() for name in ("diluted", "own", "held")]
    assert found == approx([0.5, 1, 20])


def test_an_initial_assignment_follows_the_start_and_nothing_later(tmp_path):
    rules, events = {"k(0)": "A / 4", "twice(0)": "2 * p"}, [("time > 0.5", {"p": "7"})]
    parameters = {"k": None, "p": 1, "twice": None}
    study = imported(
        tmp_path, {"A": 4}, ["r: A -> ; k * A"], parameters, rules=rules, events=events
    )
    assert at(study, 1, "A", "p", "twice") == approx([4 / math.e, 7, 2], rel=CLOSE)
    assert at(study, 1, "A", parameters={"A": 8}) == approx([8 * math.exp(-2)], rel=CLOSE)


def test_stoichiometry_may_vary_and_be_converted(tmp_path):
    def converted(model):
        model.getSpecies("B").setConversionFactor("factor")

    parts = {"A": 0, "B": 0}, ["r: -> n A + 2 B; 1"], {"factor": 3}
    study = imported(tmp_path, *parts, rules={"n": "2 * time"}, edit=converted)
    assert at(study, 2, "A", "B") == approx([4, 12], rel=CLOSE)


def test_formulas_may_read_reactions_and_rates_of_change(tmp_path):
    rules = {"flux": "r", "slope": "rateOf(A)", "V'": "1"}
    parts = {"[A]": 1}, ["r: A -> ; V * A"], {"flux": None, "slope": None}
    study = imported(tmp_path, *parts, compartments={"V": 1}, rules=rules)
    assert at(study, 1, "flux", "slope") == approx(
        [1 / math.e, -0.75 / math.e], rel=CLOSE
    )  # A = e^-t / (1 + t)


MATHEMATICS = {
    "factorial(5)": 120,
    "factorial(0.5)": math.gamma(1.5),
    "quotient(-7, 2) + rem(-7, 2) / 10": -3.1,
    "log(2, 8) + log(100) + log(3, 9)": 7,
    "root(3, 27) + sqrt(4)": 5,
    "sec(1) + csch(1) + arccot(2) + arcsech(0.5)": 1 / math.cos(1)
    + 1 / math.sinh(1)
    + math.atan(0.5)
    + math.acosh(2),
    "piecewise(1, xor(true, true, false), 2, implies(false, false), 3)": 2,
    "lt(1, 2, 3) + 2 * lt(1, 3, 2) + max(1, 5, 3)": 6,
    "avogadro / 1e23 + exponentiale + pi": 6.02214179 + math.e + math.pi,
    "ceil(1.5) + floor(-1.5) + abs(-1.35e-5)": 1.35e-5,
    "piecewise(1, false)": math.nan,
    "-INF": -math.inf,
}


def test_mathml_keeps_its_meaning_through_both_conversions(tmp_path):
    rules = {f"y{index}": text for index, text in enumerate(MATHEMATICS)}
    study = imported(tmp_path, parameters=dict.fromkeys(rules), rules=rules)
    for name in ("model.rxn", "again.xml", "last.rxn"):
        assert at(study, 0, *rules) == approx([*MATHEMATICS.values()], rel=1e-13, nan_ok=True)
        study = rxdsl.load(*study.convert(tmp_path / name))


@pytest.mark.parametrize(
    ("reaction", "written"),
    [
        ("A <-> B; cell * (k * A - 2 * B)", "kf = cell * k, kr = cell * 2"),
        ("A -> B; k * (A - B)", "kf = k, kr = k"),
        ("A <-> B; -2 * B + k * A", "kf = k, kr = 2"),
        ("A <-> B; k * A", "k = k"),
        (
            "A <-> B; k * (A - B / 2) / (1 + A)",
            "forward = k * A / (1 + A), reverse = k * (B / 2) / (1 + A)",
        ),
        ("A <-> B; k * (5 - B) * A - B", "forward = k * (5 - B) * A, reverse = B"),
        ("2 A <-> B; k * A * (A - 1) / 2", "rate = k * A * (A - 1) / 2"),
        ("-> B; k * (5 - B)", "rate = k * (5 - B)"),
        ("A <-> B; k * A * (1 - A / 5)", "net = k * A * (1 - A / 5)"),
        ("A -> 2 A; k * A * (5 - A)", "rate = k * A * (5 - A)"),
        ("A -> A + B; k * A * (5 - B)", "rate = k * A * (5 - B)"),
        ("A -> B; k * A * (5 - B)", "rate = k * A * (5 - B)"),
        ("A <-> B; k * A * (1 - B / (A * 4))", "kf = k, kr = k / 4"),
        ("A <-> B; flux", "kf = k, kr = 1"),
    ],
)
def test_a_law_is_split_only_where_each_part_needs_its_reactants(tmp_path, reaction, written):
    parts = {"A": 3, "B": 1}, [f"r: {reaction}"], {"k": 1, "flux": None}
    (path,) = imported(tmp_path, *parts, rules={"flux": "k * A - B"}).convert(tmp_path / "m.rxn")
    assert f"@ {written}\n" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "analysis", ["simulate(e, engine = ssa)", "pathwise_fim(p)", "entropy_rate(p)"]
)
def test_a_net_rate_is_refused_by_name_only_where_channels_are_needed(tmp_path, analysis):
    parts = {"A": 3, "B": 1}, ["odd: A <-> B; k * A * (1 - A / 5)"], {"k": 1}
    rest = "experiment e { run until 1 }; analysis p = simulate(e)"
    assert imported(tmp_path, *parts, rest=rest).run()["p"]["A"][-1] < 3
    with pytest.raises(rxdsl.StudyError, match="`odd` has only a net rate"):
        imported(tmp_path, *parts, rest=f"{rest}; analysis a = {analysis}").run()


def test_analyses_work_on_an_imported_model(tmp_path):
    rest = """study "s" { amounts = molecules }; experiment e { run until 300; observe X }
    analysis paths = simulate(e, engine = ssa, discard = 10); analysis fim = pathwise_fim(paths)
    analysis slopes = elasticity(e.X)"""
    parts = {"[X]": 5}, ["r: <-> X; V * (birth - death * X)"], {"birth": 5, "death": 1}
    results = imported(tmp_path, *parts, compartments={"V": 2}, rest=rest).run()
    assert_estimate(results["fim"], "diagonal", [10, 10])
    assert results["slopes"]["elasticity"].values == approx([1, -1], rel=CLOSE)


def test_a_reserved_id_gets_an_underscore_only_in_text(tmp_path):
    def renamed(model):
        model.getParameter("p").setId("pi")
        model.getReaction(0).getKineticLaw().renameSIdRefs("p", "pi")

    parts = {"t": 1, "data": 0}, ["r: t -> data; p * t"], {"p": 1}
    study = imported(tmp_path, *parts, edit=renamed)
    exact = [math.exp(-2), math.exp(-2), 2, 1]
    assert at(study, 1, "t", "t_", "pi", "1 * t", parameters={"pi": 2}) == approx(exact, rel=CLOSE)
    (path,) = study.convert(tmp_path / "out.xml")
    assert libsbml.readSBML(str(path)).getModel().getSpecies("t")


def test_events_of_equal_priority_go_in_random_order(tmp_path):
    def racing(name):
        return (
            "time >= due",
            {name: f"{name} + (last < due)", "last": "due", "due": "due + 1"},
            {"priority": "1"},
        )

    def when_they_fire(model):
        for event in model.getListOfEvents():
            event.getTrigger().setPersistent(False)

    parameters = {"a": 0, "b": 0, "due": 1, "last": 0}
    study = imported(
        tmp_path, parameters=parameters, events=[racing("a"), racing("b")], edit=when_they_fire
    )
    a, b = at(study, 400.5, "a", "b")
    assert a + b == 400
    assert abs(a - 200) < 45  # 4.5 standard deviations of a fair coin


def comp_model(source):
    comp = (
        'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'
    )
    parts = '<comp:listOfSubmodels><comp:submodel comp:id="part" comp:modelRef="outer"/></comp:listOfSubmodels>'
    return f"""<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" {comp} level="3" version="2">
<model id="whole">{parts}</model>
<comp:listOfExternalModelDefinitions>
<comp:externalModelDefinition comp:id="outer" comp:source="{source}" comp:modelRef="inner"/>
</comp:listOfExternalModelDefinitions></sbml>"""


def test_a_submodel_comes_from_a_file_beside_the_model(tmp_path):
    folder = tmp_path / "my models"
    (folder / "parts").mkdir(parents=True)
    inner = sbml({"A": 1}, ["r: A -> ; A"], edit=lambda model: model.setId("inner"))
    (folder / "parts/inner.xml").write_text(inner)
    (folder / "whole.xml").write_text(comp_model("parts/inner.xml"))
    assert at(rxdsl.load(folder / "whole.xml"), 1, "part__A") == approx([1 / math.e], rel=CLOSE)


def test_reading_opens_no_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/inner.xml"
        entity = f'<!DOCTYPE sbml [<!ENTITY part SYSTEM "{address}">]><sbml>&part;</sbml>'
        problem = f"format_version: 1\nproblems:\n- sbml_files: [{address}]"
        for name, text in {
            "a.xml": comp_model(address),
            "b.xml": entity,
            "c.yaml": problem,
        }.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(rxdsl.StudyError, match=r"fetches nothing|entities"):
                rxdsl.load(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def algebraic(model):
    model.createAlgebraicRule().setMath(libsbml.parseL3Formula("A - 1"))


DECAY = {"A": 1}, ["r: A -> ; A"]
BROKEN = {
    "not valid XML": (sbml(*DECAY).replace("</listOfSpecies>", "</list>"), "</list>"),
    "the kinetic law of `r` uses `B`": (sbml({"A": 1}, ["r: A -> ; B"]), "<kineticLaw>"),
    "the reaction `r` has no kinetic law": (sbml({"A": 1}, ["r: A -> "]), "<reaction "),
    "names `B`, which is not a species": (sbml({"A": 1}, ["r: B -> ; A"]), "<reaction "),
    "`k` has no value": (sbml({"A": 1}, ["r: A -> ; k"], {"k": None}), "<parameter "),
    "calls `f`, which is not defined": (sbml({"A": 1}, ["r: A -> ; f(A)"]), "<kineticLaw>"),
    "`delay()`": (sbml({"A": 1}, ["r: A -> ; delay(A, 1)"]), "<kineticLaw>"),
    "algebraic rules": (sbml(*DECAY, edit=algebraic), "<algebraicRule>"),
    "`fast`": (
        sbml(*DECAY, level=(3, 1), edit=lambda m: m.getReaction(0).setFast(True)),
        "<reaction ",
    ),
    "depends on itself": (sbml({"A": 1}, ["r: A -> ; r"]), "<reaction "),
    "`A` is defined twice": (sbml(*DECAY, {"A": 1}), "<parameter "),
    "not SBML": ("<html>\n</html>", "<html>"),
    "nested over": ("<sbml>" + "<a>" * 5000, "<a>"),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_mistake_names_its_element_and_line(tmp_path, words):
    text, element = BROKEN[words]
    (tmp_path / "m.xml").write_text(text)
    with pytest.raises(rxdsl.StudyError) as caught:
        rxdsl.parse('include "m.xml"', tmp_path)
    (found,) = caught.value.diagnostics
    assert words in found.message
    assert element in text.split("\n")[found.span.line - 1]


def test_what_is_assumed_is_said(tmp_path):
    def unsaid(model):
        model.getCompartment(0).unsetSize()
        model.createConstraint().setMath(libsbml.parseL3Formula("A > 0"))

    said = " ".join(
        getattr(block, "text", "") for block in imported(tmp_path, *DECAY, edit=unsaid).describe()
    )
    assert "No value is given for `cell`" in said
    assert "1 constraint" in said
    assert "count as molecules" in said


def test_a_model_in_moles_is_told_its_settings(tmp_path):
    parts = {
        "species": {"[A]": 1e-7},
        "compartments": {"V": 1e-15},
        "edit": lambda m: m.setSubstanceUnits("mole"),
    }
    for settings in ("", "amounts = molecules", "amounts = M; volume = 1e-15"):
        with pytest.raises(rxdsl.StudyError, match="`amounts = M` and `volume = 1`"):
            draws(imported(tmp_path, **parts, rest=f'study "s" {{ {settings} }}'), [1], 1)
    study = imported(tmp_path, **parts, rest='study "s" { amounts = M; volume = 1 }')
    counts = draws(study, [1], 64).ravel() * 6.02214076e8  # 60.2 molecules, rounded at random
    assert np.unique(counts) == approx([60, 61])


def test_concentrations_are_not_taken_for_counts(tmp_path):
    with pytest.raises(rxdsl.StudyError, match="what the amounts count"):
        imported(tmp_path, {"[A]": 2}, ["r: A -> ; A"]).simulate([1], engine="ssa")
    assert np.isfinite(at(imported(tmp_path, {"[A]": 2}, ["r: A -> ; A"]), 1, "A"))
