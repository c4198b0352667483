"""Rate laws and formulas of a .net file, against the definitions in BioNetGen's run_network."""

import math

import numpy as np
import pytest
from helpers import assert_mean, draws
from pytest import approx
from sympy import hyper

import rxdsl
from rxdsl.model.course import follow
from rxdsl.model.experiment import Experiment
from rxdsl.model.expr import TIME, symbol
from rxdsl.model.numeric import evaluate
from rxdsl.runtime.counting import propensities

ODE_RTOL = 1e-6  # ten times the tolerance of one step


def write_network(directory, reactions="0 1 k", functions="", parameters="", species="A() 5"):
    """Entries are separated by `;`. The group `Total` is species 1."""
    blocks = {
        "parameters": f"k 2; Km 3; n 1.5; {parameters}",
        "functions": functions,
        "species": species,
        "reactions": reactions,
        "groups": "Total 1",
    }
    lines = []
    for block, text in blocks.items():
        entries = [entry for entry in text.split(";") if entry.strip()]
        numbered = [f"{index} {entry}" for index, entry in enumerate(entries, 1)]
        lines += [f"begin {block}", *numbered, f"end {block}"]
    path = directory / "model.net"
    path.write_text("\n".join(lines))
    return path


def load_with_conversions(path):
    """The network, and what is read back from its conversions to .rxn and SBML."""
    study = rxdsl.load(path)
    converted = [study.convert(path.with_suffix(suffix))[0] for suffix in (".rxn", ".xml")]
    return [study, *map(rxdsl.load, converted)]


def evaluate_model(study, get_formulas, time=0.0, **overrides):
    """Evaluate formulas in the initial state, without compiling a simulator."""
    model = study._resolved.model
    course = follow(model, Experiment("", ()))
    values = model.values | {symbol(name): value for name, value in overrides.items()}
    state = dict(zip(course.initial, evaluate(course.initial.values(), values), strict=True))
    return evaluate(get_formulas(course), state | values | {TIME: time})


def evaluate_function(study, time=0.0, **overrides):
    return evaluate_model(study, lambda course: course.expand([symbol("f")]), time, **overrides)[0]


def compute_complex(substrate, enzyme, km=3):
    total = substrate + enzyme + km
    return (total - math.sqrt(total**2 - 4 * substrate * enzyme)) / 2


HILL = 5**1.5 / (3**1.5 + 5**1.5)


@pytest.mark.parametrize(
    ("reaction", "flux", "propensity"),
    [
        ("1,1 2 0.5*f", 5 * 5 * 5, 5 * 5 * 4),
        ("1,1,1,2 0 f", 10 * 125 * 7, 10 * 60 * 7),
        ("1,2 0 f", 10 * 35, 10 * 35),
        ("1,1 2 0.5*Sat k Km", 25 / 8, 20 / 8),
        ("1,1 2 Sat k Km n", 50 / (8 * 6.5), 40 / (8 * 6.5)),
        ("1,1 2 Sat k", 2, 2),
        ("1,1 2 Hill k Km n", 2 * HILL * 5, 2 * HILL * 4),
        ("1,2,2 0 Hill k Km n", 2 * HILL * 49, 2 * HILL * 42),
        ("1,2 2 MM k Km", 2 * compute_complex(5, 7), 2 * compute_complex(5, 7)),
        ("1,2,2 2,2 MM k Km", 2 * compute_complex(5, 14), 2 * compute_complex(5, 14)),
        ("3,3 1 k", 2 * 16, 2 * 12),
        ("3,3 1 f", 10 * 16, 10 * 12),
    ],
)
def test_flux_and_propensity_of_each_law(tmp_path, reaction, flux, propensity):
    path = write_network(tmp_path, reaction, "f() k*Total", species="A() 5; B() 7; $C() 4")
    for study in load_with_conversions(path):
        assert evaluate_model(study, lambda course: course.fluxes) == approx([flux], rel=1e-12)
        assert evaluate_model(study, propensities) == approx([propensity], rel=1e-12)


def test_dimerisation_under_a_function_in_both_engines(tmp_path):
    reactions = "1,1 2 0.25*f; 3,3 4 k; 5,5 5 MM k Km"
    species = "A() 2; B() 0; $C() 2; D() 0; E() 1"
    study = rxdsl.load(write_network(tmp_path, reactions, "f() k", species=species))
    # The last molecule of E is its own enzyme.
    survival = math.exp(-2 * compute_complex(1, 1))
    assert_mean(draws(study, [1])[:, 0], [2 / math.e, 1 - 1 / math.e, 2, 4, survival])
    assert study.simulate([1]).values[0, :4] == approx([2 / 3, 2 / 3, 2, 8], rel=ODE_RTOL)


@pytest.mark.parametrize(
    ("species", "complex_amount"), [("A() 100; E() 1e9", 100), ("A() 1e9; E() 100", 100)]
)
def test_michaelis_menten_has_no_cancellation(tmp_path, species, complex_amount):
    path = write_network(tmp_path, "1,2 2 MM k small", parameters="small 1e-9", species=species)
    (flux,) = evaluate_model(rxdsl.load(path), lambda course: course.fluxes)
    assert flux == approx(2 * complex_amount, rel=1e-14)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-k^2", -4),
        ("k^3^2", 512),
        ("k^-1*4", 2),
        ("k--1", 3),
        ("12/k/Km-1-1", 0),
        ("1||0&&0", 1),
        ("Km>k>1", 0),
        ("k==2<1", 0),
        ("(k~=2)+!0+(k!=3)", 2),
        ("k<1?5:k<3?6:7", 6),
        ("k>1?k>3?5:6:7", 6),
        ("if(0.3,1,2)+if(k>1&&Km<1,10,20)", 21),
        ("log(_e^2)+log10(100)+log2(8)+ln(1)", 7),
        ("rint(2.5)+10*rint(-2.5)", -17),
        ("min(k)+max(1,k,Km)+sum(1,k)+avg(1,Km)", 10),
        ("atan2(k,-k)+atan2(-k,0)", math.pi / 4),
        ("sign(-k)*cos(_pi)+1.e1+.5", 11.5),
        ("time()+time+t", 3 * 0.5),
    ],
)
def test_operators_and_functions(tmp_path, formula, expected):
    for study in load_with_conversions(write_network(tmp_path, functions=f"f() {formula}")):
        assert evaluate_function(study, time=0.5) == approx(expected, rel=1e-14)


def test_declared_names_shadow_built_in_names(tmp_path):
    parameters = "gamma 1; exp 2; time 4; t 8; inf 16; MM 32; species 64; if 128"
    functions = "sec() 256; hill() 512; f() gamma+exp*exp(0)+time+t()+inf+MM+species+if+sec()+hill"
    path = write_network(tmp_path, "1,1 0 MM k Km", f"{functions}+time()", parameters)
    for study in load_with_conversions(path):
        assert evaluate_function(study, time=0.5) == 1023.5


def test_long_else_if_chain(tmp_path):
    formula = "".join(f"if(time()<{index},{index}," for index in range(1200)) + "0" + ")" * 1200
    for study in load_with_conversions(write_network(tmp_path, functions=f"f() {formula}")):
        assert evaluate_function(study, time=1100.5) == 1101


@pytest.mark.parametrize("table", ["[1, 2, 4], [3, -1, 5e0]", "'input.tfun'"])
@pytest.mark.parametrize(
    ("method", "expected"),
    [("", [3, 3, 1, -1, 2, 5, 5]), (',method=>"step"', [3, 3, 3, -1, -1, 5, 5])],
)
@pytest.mark.parametrize("variable", ["", ",time", ",t()", ",k", ",Total"])
def test_table_function(tmp_path, table, method, expected, variable):
    (tmp_path / "input.tfun").write_text("# x f\n1 3\n\n2\t-1  # a comment\n4 5\n")
    path = write_network(tmp_path, functions=f"f() 2*tfun({table}{variable}{method})/2")
    argument = {",k": "k", ",Total": "S1"}.get(variable, "time")
    for study in load_with_conversions(path):
        actual = evaluate_function(study, **{argument: np.array([0, 1, 1.5, 2, 3, 4, 9])})
        assert actual == approx(expected, rel=1e-14)


def test_solver_stops_at_the_steps_of_a_table_indexed_by_a_group(tmp_path):
    functions = 'f() tfun([0,6,7],[1,100,0],Total,method=>"step")'
    actual = rxdsl.load(write_network(tmp_path, "0 1 f", functions)).simulate([0.5, 1.005, 9])
    assert actual.values[:, 0] == approx([5.5, 6.5, 7], rel=ODE_RTOL)


def compute_mratio(a, b, z):
    return float(hyper([a + 1], [b + 1], z).evalf(30) / hyper([a], [b], z).evalf(30))


@pytest.mark.parametrize("values", [(-1000, 9001, -1e4), (-2.5, 1.5, 4), (2.5, 4, 30), (7, 2, -9)])
def test_mratio_follows_its_parameters(tmp_path, values):
    a, b, z = values
    parameters = f"a {a}; b {b}; z {z}; ratio mratio(a,b,-(-z))"
    path = write_network(tmp_path, functions="f() ratio", parameters=parameters)
    for study in load_with_conversions(path):
        # Rounding errors grow by at most about exp(10) in the domain.
        assert evaluate_function(study) == approx(compute_mratio(a, b, z), rel=1e-10)
        assert evaluate_function(study, b=2 * b) == approx(compute_mratio(a, 2 * b, z), rel=1e-10)


def test_mratio_is_undefined_where_its_continued_fraction_has_a_false_limit(tmp_path):
    study = rxdsl.load(write_network(tmp_path, functions="f() mratio(21,0.7,k)"))
    assert np.isnan(evaluate_function(study, k=-2500))


def test_mratio_of_a_group_in_a_run(tmp_path):
    study = rxdsl.load(write_network(tmp_path, "0 1 f", "f() mratio(-1,2,-Total)"))
    # The rate is 1 / (1 + A / 2), so A + A^2 / 4 grows at rate 1.
    assert study.simulate([3.75]).item() == approx(6, rel=ODE_RTOL)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("mratio(21,0.7,-1000*k)", "`mratio(21, 0.7, -2000)` cannot be computed"),
        ("tfun([0,1],[1],time)", "2 x values and 1 y values"),
        ("tfun([0],[1],time)", "takes 2 to"),
        ("tfun([1,1],[1,2],time)", "must increase"),
        ("tfun([0,k],[1,2],time)", "not a finite number"),
        ("tfun([0,1],[1,2],dose)", "`dose` is not defined"),
        ('tfun([0,1],[1,2],time,method=>"cubic")', "`cubic` is not a `method`"),
        ("tfun([0,1],time)", "takes a table"),
        ("tfun('absent.tfun',time)", "does not exist"),
        ("exp(1,2)", "no function `exp` of 2 arguments"),
        ("(" * 200 + "1" + ")" * 200, "nested over"),
        *[(text, "not a formula") for text in ("(1", "1)", "1+", "1 2", "1?2", "1:2", "(1,2)")],
    ],
)
def test_invalid_formula_is_reported_at_its_line(tmp_path, formula, message):
    with pytest.raises(rxdsl.StudyError) as caught:
        rxdsl.load(write_network(tmp_path, functions=f"f() {formula}"))
    (diagnostic,) = caught.value.diagnostics
    assert message in diagnostic.message
    assert diagnostic.span.line == 7
