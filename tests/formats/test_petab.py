import math

import pytest
from click.testing import CliRunner
from pytest import approx
from sbml_models import sbml
from scipy import stats

import rxdsl
from rxdsl.cli import app

CLOSE = 1e-5  # of a log-likelihood: the solver's error, over a noise level of a tenth
# dA/dt = supply - k A, so A relaxes to supply / k.
MODEL = (
    {"[A]": 0},
    ["make: -> A; cell * supply", "lose: A -> ; cell * k * A"],
    {"k": 1, "supply": 0},
)
TABLES = {
    "parameter": """parameterId parameterScale lowerBound upperBound nominalValue estimate
    k log10 0.01 100 2 1
    high lin 0 10 6 1
    gain lin 0 10 3 0
    Gain lin 0 10 5 0""",
    "condition": """conditionId supply A
    off 0 4
    on high NaN
    weak 2 NaN""",
    "observable": """observableId observableFormula noiseFormula observableTransformation noiseDistribution
    scaled observableParameter1_scaled*A noiseParameter1_scaled lin normal
    logged A+time**2 0.2 log10 normal
    robust log(A) 0.3 log laplace""",
    "measurement": """observableId preequilibrationConditionId simulationConditionId measurement time observableParameters noiseParameters
    scaled ~ off 1.5 1 gain 0.1
    scaled ~ off 1.7 1 gain 0.2
    scaled ~ on 12 1 Gain high
    scaled weak on 5 0.5 2 0.1
    logged on off 2 1 ~ ~
    robust ~ on 1.2 inf ~ ~""",
}
INDEX = """format_version: 1
parameter_file: parameter.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [condition.tsv]
  observable_files: [observable.tsv]
  measurement_files: [measurement.tsv]
"""


def problem(folder, model=None, index=INDEX, separator="\t", **tables):
    for kind, text in (TABLES | tables).items():
        lines = (separator.join(line.split()).replace("~", "") for line in text.split("\n"))
        (folder / f"{kind}.tsv").write_text("\n".join(lines))
    (folder / "model.xml").write_text(model or sbml(*MODEL))
    (folder / "problem.yaml").write_text(index)
    return rxdsl.load(folder / "problem.yaml")


def likelihood(k=2):
    def level(start, supply, time):
        return supply / k + (start - supply / k) * math.exp(-k * time)

    normal = stats.norm.logpdf
    return (
        normal([1.5, 1.7], 3 * level(4, 0, 1), [0.1, 0.2]).sum()
        + normal(12, 5 * level(0, 6, 1), 6)
        + normal(5, 2 * level(2 / k, 6, 0.5), 0.1)
        + normal(math.log10(2), math.log10(level(4, 0, 1) + 1), 0.2)
        - math.log(2 * math.log(10))
        + stats.laplace.logpdf(math.log(1.2), math.log(math.log(6 / k)), 0.3)
        - math.log(1.2)
    )


@pytest.mark.parametrize("separator", ["\t", ","])
def test_the_likelihood_is_that_of_the_tables(tmp_path, separator):
    study = problem(tmp_path, separator=separator)
    found = study.evaluate("loglik()", {"k": [2, 1.5]}).values
    assert found == approx([likelihood(), likelihood(1.5)], rel=CLOSE)


def test_a_converted_problem_stands_alone(tmp_path):
    study, *tables = problem(tmp_path).convert(tmp_path / "out/study.rxn")
    assert len(tables) == 3
    assert rxdsl.load(study).evaluate("loglik()").item() == approx(likelihood(), rel=CLOSE)


def test_derivatives_reach_through_pre_equilibration(tmp_path):
    problem(tmp_path)
    study = rxdsl.parse('include "problem.yaml"\nanalysis s = elasticity(loglik())', tmp_path)
    slope = study.run(tmp_path / "out")["s"]["derivative"].sel(parameter="k").item()
    assert slope == approx((likelihood(2 + 1e-6) - likelihood(2 - 1e-6)) / 2e-6, rel=1e-4)


def test_time_runs_during_pre_equilibration_and_then_starts_again(tmp_path):
    timed = sbml(MODEL[0], ["make: -> A; piecewise(supply, time > 50, 0)", MODEL[1][1]], MODEL[2])
    measurement = TABLES["measurement"].split("\n")[0] + "\nscaled on on 1 1 1 1"
    study = problem(tmp_path, timed, measurement=measurement)
    assert study.evaluate("time_courses_after_equilibration.scaled").item() == approx(
        3 * math.exp(-2), rel=CLOSE
    )


@pytest.mark.parametrize(
    ("stated", "law"),
    [
        ("log10 ~ ~", stats.loguniform(0.01, 100)),
        ("lin ~ ~", stats.uniform(0.01, 99.99)),
        ("log10 uniform 1;3", stats.uniform(1, 2)),
        ("log10 parameterScaleUniform 0;1", stats.loguniform(1, 10)),
        ("log10 parameterScaleNormal 0.5;0.1", stats.lognorm(0.1 * math.log(10), scale=10**0.5)),
        ("lin logNormal 0.5;0.1", stats.lognorm(0.1, scale=math.exp(0.5))),
        ("log logLaplace 0.5;0.1", stats.loglaplace(10, scale=math.exp(0.5))),
        ("lin normal 0.01;2", stats.halfnorm(0.01, 2)),
    ],
)
def test_priors_keep_their_meaning(tmp_path, stated, law):
    head = "parameterId parameterScale objectivePriorType objectivePriorParameters lowerBound upperBound nominalValue estimate"
    rest = "\n".join(f"{name} lin ~ ~ 0 1 1 0" for name in ("high", "gain", "Gain"))
    problem(tmp_path, parameter=f"{head}\nk {stated} 0.01 100 2 1\n{rest}")
    text = 'include "problem.yaml"\nanalysis p = predict(k, over = prior, samples = 1024)'
    sample = rxdsl.parse(text, tmp_path).run()["p"]["value"].values
    assert stats.kstest(sample, law.cdf).statistic < 1 / 64  # 16 stratified sequences of 64


def test_the_including_study_may_replace_a_prior(tmp_path):
    problem(tmp_path)
    text = 'include "problem.yaml"\npriors { k ~ uniform(1, 2) }\nanalysis p = predict(k, over = prior)'
    assert rxdsl.parse(text, tmp_path).run()["p"]["mean"].item() == approx(1.5, abs=1e-3)


def test_version_2_changes_conditions_along_the_way(tmp_path):
    kinds = ("parameter", "condition", "experiment", "observable", "measurement")
    index = "format_version: 2.0.0\nmodel_files: {m: {language: sbml, location: model.xml}}\n"
    study = problem(
        tmp_path,
        index=index + "".join(f"{kind}_files: [{kind}.tsv]\n" for kind in kinds),
        parameter="parameterId lowerBound upperBound nominalValue estimate\nk 0 5 2 true",
        condition="conditionId targetId targetValue\non supply 6\ndose A A+1\ndose cell 5\ndose supply 0",
        experiment="experimentId time conditionId\ne -inf on\ne 10 ~\ne 11 dose",
        observable="observableId observableFormula noiseFormula noisePlaceholders\ny A share*y share",
        measurement="observableId experimentId time measurement noiseParameters\ny e 10 3.1 0.1\ny e 11 4.2 0.1\ny e 12 0.5 0.2",
    )
    levels = [3, 4, 4 * math.exp(-2)]
    exact = stats.norm.logpdf([3.1, 4.2, 0.5], levels, [0.3, 0.4, 0.2 * levels[2]]).sum()
    assert study.evaluate("loglik()").item() == approx(exact, rel=CLOSE)


@pytest.mark.parametrize(
    ("kind", "old", "new", "words", "line"),
    [
        ("measurement", "weak on", "weak onn", "there is no `onn`", 5),
        ("measurement", "0.5 2 0.1", "0.5 2;3 0.1", "1 placeholders, but 2", 5),
        ("measurement", "off 2 1", "off -2 1", "positive", 6),
        ("measurement", "1.7 1", "1.7 soon", "soon", 3),
        ("condition", "on high", "on higher", "`higher` is not in the model", 3),
        ("condition", "supply A", "suply A", "a condition sets `suply`", 2),
        (
            "condition",
            "supply A\n    off 0 4\n    on high NaN\n    weak 2 NaN",
            "k\noff 0",
            "is estimated",
            2,
        ),
        ("observable", "A+time**2", "A+", "not a formula", 3),
        ("parameter", "k log10", "k log2", "not a choice", 2),
        ("parameter", "0.01 100", "100 0.01", "bounds must rise", 2),
    ],
)
def test_a_mistake_points_at_its_cell(tmp_path, kind, old, new, words, line):
    with pytest.raises(rxdsl.StudyError) as caught:
        problem(tmp_path, **{kind: TABLES[kind].replace(old, new)})
    (found,) = caught.value.diagnostics
    assert words in found.message
    assert (found.span.source.name, found.span.line) == (f"{kind}.tsv", line)


def test_a_misspelt_column_is_pointed_out(tmp_path):
    misspelt = TABLES["observable"].replace("noiseDistribution", "noiseDistributon")
    assert (
        "`noiseDistributon` is ignored" in problem(tmp_path, observable=misspelt).describe()[0].text
    )


def test_conformance_counts_right_refused_and_wrong(tmp_path):
    for case, law, expected in (("1", "A", math.exp(-1)), ("2", "A", 0.4), ("3", "delay(A, 1)", 0)):
        (tmp_path / case).mkdir()
        files = {
            "sbml-l3v2.xml": sbml({"A": 1}, [f"r: A -> ; {law}"]),
            "settings.txt": "variables: A\nabsolute: 1e-7\nrelative: 1e-4\namount: A\nconcentration:\n",
            "results.csv": f"time,A\n0,1\n1,{expected}\n",
        }
        for name, text in files.items():
            (tmp_path / case / f"{case}-{name}").write_text(text)
    result = CliRunner().invoke(app, ["conformance", str(tmp_path), "--workers", "1"])
    assert result.stdout.endswith("1 right, 1 refused, 1 wrong\n")
    assert "`A` is 0.367879" in result.stdout
    assert result.exit_code == 1
