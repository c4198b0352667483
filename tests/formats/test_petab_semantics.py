"""Rules of the PEtab specifications, each on a problem with a closed-form prediction."""

import pytest
from pytest import approx
from sbml_models import sbml

import rxdsl
from rxdsl.conformance.petab import simulated
from rxdsl.model.sources import read_source

# dA/dt = k from A = 0.
INFLOW = {"A": 0}, ["inflow: -> A; k"]
MEASUREMENT_HEADERS = {
    1: "observableId preequilibrationConditionId simulationConditionId time measurement",
    2: "observableId experimentId time measurement",
}


def write_problem(directory, model, version=2, extra_yaml="", **rows):
    """`rows` has each table's rows, with `; ` between them. `~` is an empty cell."""
    headers = {
        "parameter": "parameterId lowerBound upperBound nominalValue estimate",
        "condition": "conditionId targetId targetValue",
        "experiment": "experimentId time conditionId",
        "observable": "observableId observableFormula noiseFormula",
        "measurement": MEASUREMENT_HEADERS[version],
        "mapping": "petabEntityId modelEntityId",
    }
    rows = {"observable": "y A 1"} | rows
    for kind, text in rows.items():
        has_header = text.startswith(headers[kind].split()[0])
        lines = (text if has_header else f"{headers[kind]}; {text}").split("; ")
        table = "\n".join("\t".join(line.split()).replace("~", "") for line in lines)
        (directory / f"{kind}.tsv").write_text(table)
    (directory / "model.xml").write_text(model)
    files = "".join(f"{kind}_files: [{kind}.tsv]\n" for kind in rows)
    model_files = (
        "sbml_files: [model.xml]" if version == 1 else "model_files: {m: {location: model.xml}}"
    )
    path = directory / "problem.yaml"
    path.write_text(f"format_version: {version}\n{model_files}\n{files}{extra_yaml}")
    return path


def predict(directory, model, version=2, **rows):
    """The prediction for each measurement, in the order of the table."""
    path = write_problem(directory, model, version, **rows)
    return simulated(rxdsl.load(path), read_source(path), directory).tolist()


def run_analysis(directory, call):
    return rxdsl.parse(f'include "problem.yaml"\nanalysis a = {call}', directory).run()["a"]


def test_initial_assignment_is_not_evaluated_again_after_pre_equilibration(tmp_path):
    parts = {"A": 0}, ["inflow: -> A; q", "decay: A -> ; A"], {"k": 1, "q": None}
    predictions = predict(
        tmp_path,
        sbml(*parts, rules={"q(0)": "2 * k"}),
        version=1,
        condition="conditionId k q; pre 2 NaN; fixed 2 9; main 3 NaN; other 3 7",
        observable="y q 1",
        measurement="y pre main 1 0; y pre other 1 0; y ~ main 1 0; y fixed main 1 0",
    )
    assert predictions == [4, 7, 6, 4]


def test_parameter_table_replaces_an_initial_assignment(tmp_path):
    rules = {"k(0)": "sqrt(16)", "A(0)": "b", "b(0)": "k / 4"}
    model = sbml(*INFLOW, {"k": None, "b": None}, rules=rules)
    predictions = predict(tmp_path, model, parameter="k 0 4 ~ true", measurement="y ~ 1 0")
    assert predictions == approx([0.5 + 2])


def test_target_values_are_evaluated_before_any_is_assigned(tmp_path):
    predictions = predict(
        tmp_path,
        sbml(*INFLOW, {"k": 1, "twice": None}, rules={"twice": "2 * k"}),
        condition="c k 5; c A twice",
        experiment="e 0 ~; e 1 c",
        measurement="y e 2 0",
    )
    assert predictions == approx([2 + 5])


def test_another_condition_does_not_stop_a_dilution(tmp_path):
    predictions = predict(
        tmp_path,
        sbml({"[A]": 6}, parameters={"u": 1}, rules={"cell": "u"}),
        condition="grow u 2; refill A 1",
        experiment="e 0 ~; e 1 grow; f 0 ~; f 1 refill",
        measurement="y e 2 0; y f 2 0",
    )
    assert predictions == approx([3, 1])


def test_time_in_a_target_value_is_the_start_of_its_period(tmp_path):
    predictions = predict(
        tmp_path,
        sbml(
            *INFLOW, {"k": 0, "ramp": None, "late": None}, rules={"ramp": "2*time", "late": "ramp"}
        ),
        condition="direct k time; indirect k late",
        experiment="e 0 ~; e 2 direct; f 0 ~; f 2 indirect; g 3 direct",
        measurement="y e 5 0; y f 5 0; y g 5 0",
    )
    assert predictions == approx([6, 12, 6])


def test_pre_equilibration_starts_at_time_zero(tmp_path):
    # The inflow lasts from 0 to 2. The event fires at 5, and its trigger still holds at 10.
    model = sbml(
        {"A": 0},
        ["inflow: -> A; piecewise(k, time >= 0 && time < 2, 0)"],
        {"k": 0},
        rules={"A(0)": "time"},
        events=[("time >= 5", {"A": "A + 100"})],
    )
    predictions = predict(
        tmp_path,
        model,
        condition="on k 3+time",
        experiment="e -inf on; e 10 ~; f -inf on; f 1 ~",
        measurement="y e 11 0; y f 6 0",
    )
    assert predictions == approx([106, 106 + 3 + 100])


def test_condition_at_time_zero_precedes_an_event(tmp_path):
    predictions = predict(
        tmp_path,
        sbml({"A": 0}, events=[("time >= 0", {"A": "2 * A"})]),
        condition="dose A 3",
        experiment="e -5 ~; e 0 dose",
        measurement="y e 1 0",
    )
    assert predictions == approx([6])


@pytest.mark.parametrize("name", ["Na", "NA", "Infinity", "null"])
def test_id_is_not_a_missing_value_or_a_number(tmp_path, name):
    predictions = predict(
        tmp_path,
        sbml({"A": 0, name: 3}),
        condition=f"{name} A {name}",
        experiment=f"{name} 0 ~; {name} 1 {name}",
        observable=f"y A 1; z {name} 1",
        measurement=f"y {name} 2 0; z {name} 2 0",
    )
    assert predictions == [3, 3]


def test_na_is_a_missing_value_unless_it_is_declared(tmp_path):
    tables = {"condition": "conditionId k; c NA", "measurement": "y NA c 2 0"}
    assert predict(tmp_path, sbml(*INFLOW, {"k": 3}), 1, **tables) == approx([6])


def test_ids_that_differ_in_case_stay_apart(tmp_path):
    predictions = predict(
        tmp_path,
        sbml({"A": 0}, ["inflow: -> A; k + 10 * K"], {"k": 0, "K": 0}),
        version=1,
        parameter="p 0 9 1 1; P 0 9 2 1",
        condition="conditionId k K; wt p 3; WT P 4",
        observable="y A 1; Y 2*A 1",
        measurement="y ~ wt 1 0; y ~ WT 1 0; Y ~ WT 1 0",
    )
    assert predictions == approx([31, 42, 84])


def test_mapping_reaches_a_local_parameter(tmp_path):
    predictions = predict(
        tmp_path,
        sbml({"A": 0}, ["inflow: -> A; k; k = 1"], {"k": 100}),
        mapping="rate inflow.k",
        parameter="rate 0 9 3 true",
        measurement="y ~ 2 0",
    )
    assert predictions == approx([6])


def test_chained_comparison_needs_brackets(tmp_path):
    tables = {"model": sbml({"A": 0.5}), "measurement": "y ~ 0 0"}
    formula = "piecewise(2^3^2,(0<A)<1||0<A&&A<1,A>=1)"
    assert predict(tmp_path, observable=f"y {formula} 1", **tables) == [512]
    with pytest.raises(rxdsl.StudyError, match="chain of comparisons"):
        predict(tmp_path, observable="y 0<abs(A)<1 1", **tables)


def test_infinite_values_of_fixed_parameters_are_applied(tmp_path):
    predictions = predict(
        tmp_path,
        sbml({"A": 0}, ["inflow: -> A; 1 + exp(log_k)"], {"log_k": 0}),
        parameter="log_k ~ ~ -inf false",
        observable="observableId observableFormula noiseFormula observablePlaceholders; y A+1/s 1 s",
        measurement=f"{MEASUREMENT_HEADERS[2]} observableParameters; y ~ 2 0 inf; y ~ 3 0 2",
    )
    assert predictions == approx([2, 3.5])


@pytest.mark.parametrize(
    ("row", "optimum"),
    [
        ("lin 0 inf 1", 3e4),
        ("lin -inf inf inf", -0.02),
        ("lin -inf -5 ~", -5),
        ("log10 0 inf 1", 2e-4),
        ("log10 0 100 0", 7),
    ],
)
def test_parameter_with_an_infinite_bound_is_estimated(tmp_path, row, optimum):
    measured = 1 if optimum == -5 else optimum
    write_problem(
        tmp_path,
        sbml(*INFLOW, {"k": None}),
        version=1,
        parameter=f"parameterId parameterScale lowerBound upperBound nominalValue estimate; k {row} 1",
        condition="conditionId; c",
        observable=f"y A {abs(measured) / 10}",
        measurement=f"y ~ c 1 {measured}",
    )
    result = run_analysis(tmp_path, "maximize(loglik(), starts = 4)")
    assert result["estimate"].item() == approx(optimum, rel=1e-4)


def test_infinite_bound_has_a_profile_but_no_posterior(tmp_path):
    tables = {"parameter": "k -inf inf 1 true", "measurement": "y ~ 1 30"}
    write_problem(tmp_path, sbml(*INFLOW, {"k": None}), **tables)
    result = run_analysis(tmp_path, "profile()")
    limits = [result[end].item() for end in ("lower", "upper")]
    assert limits == approx([30 - 1.96, 30 + 1.96], abs=0.02)  # 1% of the half-width
    for call in ("mcmc()", "sobol(loglik())", "predict(k, over = prior)"):
        with pytest.raises(rxdsl.StudyError, match="needs proper priors"):
            run_analysis(tmp_path, call)


def test_only_a_required_extension_is_refused(tmp_path):
    extension = "extensions: {plots: {version: 1.0.0, required: %s}}"
    tables = {"model": sbml(*INFLOW, {"k": 3}), "measurement": "y ~ 1 0"}
    assert predict(tmp_path, extra_yaml=extension % "false", **tables) == approx([3])
    with pytest.raises(rxdsl.StudyError, match="extensions"):
        predict(tmp_path, extra_yaml=extension % "true", **tables)
