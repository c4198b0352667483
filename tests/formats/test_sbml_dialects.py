"""SBML as other tools write it: encodings, default units, `distrib` and annotated functions."""

import math

import libsbml
import pytest
from pytest import approx
from sbml_models import imported, sbml

import rxdsl

DISTRIB = (
    'xmlns:distrib="http://www.sbml.org/sbml/level3/version1/distrib/version1" '
    'distrib:required="true"'
)
MATHML = 'xmlns="http://www.w3.org/1998/Math/MathML"'
UNCERTAINTY = """<distrib:listOfUncertainties><distrib:uncertainty>
<distrib:uncertParameter distrib:type="standardDeviation" distrib:value="0.2"/>
</distrib:uncertainty></distrib:listOfUncertainties>"""
DRAW = """<apply><csymbol definitionURL="http://www.sbml.org/sbml/symbols/distrib/normal">f</csymbol>
<cn>3</cn><cn>1</cn></apply>"""
DISTRIBUTION = f"""<distrib:listOfUncertainties><distrib:uncertainty>
<distrib:uncertParameter distrib:type="distribution"><math {MATHML}>{DRAW}</math>
</distrib:uncertParameter></distrib:uncertainty></distrib:listOfUncertainties>"""
DRAFT_UNCERTAINTY = """<distrib:uncertainty><UncertML xmlns="http://www.uncertml.org/3.0">
<StandardDeviation><value><prVal>0.2</prVal></value></StandardDeviation>
</UncertML></distrib:uncertainty>"""


def load_inflow(directory, rate="<ci>k</ci>", inside_k="", functions="", package=DISTRIB):
    """dX/dt = `rate`, with k = 3."""
    functions = functions and f"<listOfFunctionDefinitions>{functions}</listOfFunctionDefinitions>"
    (directory / "model.xml").write_text(f"""
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2" {package}>
<model>{functions}<listOfParameters><parameter id="X" value="0" constant="false"/>
<parameter id="k" value="3" constant="true">{inside_k}</parameter></listOfParameters>
<listOfRules><rateRule variable="X"><math {MATHML}>{rate}</math></rateRule></listOfRules>
</model></sbml>""")
    return rxdsl.load(directory / "model.xml")


def define_function(name, content=""):
    """A function that returns the first of its two arguments."""
    return f"""<functionDefinition id="{name}"><math {MATHML}><lambda>
<bvar><ci>m</ci></bvar><bvar><ci>s</ci></bvar><ci>m</ci></lambda></math>{content}
</functionDefinition>"""


def annotate(tag, namespace, url):
    element = f'<{tag} xmlns="http://sbml.org/annotations/{namespace}" definition="{url}"/>'
    return f"<annotation>{element}</annotation>"


@pytest.mark.parametrize(
    "uncertainty",
    [UNCERTAINTY, DISTRIBUTION, DRAFT_UNCERTAINTY, UNCERTAINTY.replace("standard", "invalid")],
)
def test_uncertainty_does_not_change_a_simulation(tmp_path, uncertainty):
    study = load_inflow(tmp_path, inside_k=uncertainty)
    assert study.simulate([2.0], outputs=["X"]).item() == approx(6)


@pytest.mark.parametrize("package", [DISTRIB, ""])
def test_distrib_draw_is_refused_even_if_a_function_has_its_name(tmp_path, package):
    with pytest.raises(rxdsl.StudyError, match="draws a random number"):
        load_inflow(tmp_path, DRAW, functions=define_function("f"), package=package)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f", annotate("distribution", "distribution", "http://www.uncertml.org/distributions/a")),
        ("f", annotate("symbols", "symbols", "http://en.wikipedia.org/wiki/Normal_distribution")),
        ("f", "<distrib:drawFromDistribution/>"),
        ("RNORMAL_0", ""),
    ],
)
def test_function_that_stands_for_a_draw_is_refused(tmp_path, name, content):
    call = f"<apply><ci>{name}</ci><ci>k</ci><cn>1</cn></apply>"
    with pytest.raises(rxdsl.StudyError, match="draws a random number"):
        load_inflow(tmp_path, call, functions=define_function(name, content))


def test_random_function_that_nothing_calls_is_ignored(tmp_path):
    assert load_inflow(tmp_path, functions=define_function("RNORMAL")).parameters == {"k": 3}


def test_annotated_rate_of_is_the_rate_of_change(tmp_path):
    def define_rate_of(model):
        function = model.createFunctionDefinition()
        function.setId("slope")
        function.setMath(libsbml.parseL3Formula("lambda(a, NaN)"))
        function.setAnnotation(
            annotate("symbols", "symbols", "http://en.wikipedia.org/wiki/Derivative")
        )

    parts = {"A": 1}, ["r: A -> ; 2 * A"], {"y": None}
    study = imported(tmp_path, *parts, rules={"y": "slope(A)"}, level=(2, 4), edit=define_rate_of)
    assert study.simulate([1.0], outputs=["y"]).item() == approx(-2 * math.exp(-2), rel=1e-5)


def test_simbiology_time_and_log2_need_no_declaration(tmp_path):
    rate = "<apply><times/><ci> time </ci><apply><ci> log2 </ci><cn>8</cn></apply></apply>"
    study = load_inflow(tmp_path, rate, package="")
    assert study.simulate([2.0], outputs=["X"]).item() == approx(6)


def test_declared_time_is_not_the_clock(tmp_path):
    text = sbml(parameters={"X": 0, "clock": 5}, rules={"X'": "clock"})
    (tmp_path / "model.xml").write_text(text.replace("clock", "time"))
    assert rxdsl.load(tmp_path / "model.xml").simulate([2.0], outputs=["X"]).item() == approx(10)


@pytest.mark.parametrize("level", [(1, 2), (2, 4)])
def test_amounts_before_level_3_are_moles_by_default(tmp_path, level):
    study = imported(tmp_path, {"A": 10}, ["r: A -> ; A"], level=level)
    with pytest.raises(rxdsl.StudyError, match="`amounts = M` and `volume = 1`"):
        study.simulate([1.0], engine="ssa")


@pytest.mark.parametrize(
    ("declared", "actual", "title"),
    [
        ("ISO-8859-1", "latin-1", "5 µM Ã©"),
        ("windows-1252", "cp1252", "5 € – é"),
        ("Shift_JIS", "shift_jis", "細胞"),
        ("UTF-16", "utf-16", "α β"),
        ("utf-16", "utf-8", "α β"),
    ],
)
def test_declared_encoding_holds(tmp_path, declared, actual, title):
    text = sbml({"A": 1}, edit=lambda model: model.setName("TITLE"))
    content = text.replace("UTF-8", declared).replace("TITLE", title).encode(actual)
    (tmp_path / "model.xml").write_bytes(content)
    assert rxdsl.load(tmp_path / "model.xml").title == title


@pytest.mark.parametrize(("declared", "words"), [("UTF-8", "line 3"), ("hex", "unknown encoding")])
def test_wrong_encoding_is_reported(tmp_path, declared, words):
    text = sbml({"A": 1}, edit=lambda model: model.setName("é"))
    (tmp_path / "model.xml").write_bytes(text.replace("UTF-8", declared).encode("latin-1"))
    with pytest.raises(rxdsl.StudyError, match=words):
        rxdsl.load(tmp_path / "model.xml")


@pytest.mark.parametrize(
    ("name", "root", "words"),
    [
        ("model.cps", "COPASI", "Export SBML"),
        ("model.xml", "COPASI", "Export SBML"),
        ("model.cellml", "model", "the root `<model>`"),
        ("model.txt", "sbml", "looks like SBML"),
    ],
)
def test_xml_is_identified_by_its_root(tmp_path, name, root, words):
    (tmp_path / name).write_text(f'<?xml version="1.0"?>\n<!-- <sbml> -->\n<{root}></{root}>')
    with pytest.raises(rxdsl.StudyError, match=words):
        rxdsl.load(tmp_path / name)


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [("run until 1; set k = 5; run until 2", 8), ("set k = 5; run until 2", 40)],
)
def test_initial_assignment_reads_only_what_is_set_before_the_run(tmp_path, protocol, expected):
    rules = {"q(0)": "2 * k", "B(0)": "q"}
    parts = {"X": 0, "$B": 0}, ["r: -> X; q + B"], {"k": 1, "q": None}
    study = imported(tmp_path, *parts, rules=rules, rest=f"experiment e {{;{protocol};observe X;}}")
    assert study.evaluate("e.X").item() == approx(expected)
