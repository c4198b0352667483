"""Every diagnostic about a study has a span, on the line that the modeller has to change."""

import ast

import pytest
from helpers import ROOT, diagnostics

import rxdsl

# Modules that may create a diagnostic without a span, by the reason.
SPAN_FROM_CALLER = (  # `use_default_span` or `StudyError.at` attaches the caller's span
    "analyses/",
    "stats/",
    "engines/methods.py",
    "runner/execute.py",
    "runtime/counting.py",
    "runtime/preflight.py",
    "runtime/sampling.py",
)
NOT_ABOUT_A_STUDY = (  # arguments, options, output files and the environment
    "cli.py",
    "conformance/",
    "formats/convert.py",
    "output_files.py",
    "results/",
    "runner/plan.py",
    "runner/results.py",
    "runtime/cluster.py",
    "runtime/direct.py",
    "study.py",
)

MODEL = """# No unit is declared.
species { X = 3 }
parameters { k = 1 }
reactions { X -> 0 @ k = k }
"""
FORCED_MODEL = "\nspecies { X = 1 }\nreactions { 0 -> X @ rate = 1 + sin(t) }"


def lacks_span(call):
    if not ast.unparse(call.func).endswith(("mistake", "Diagnostic", "problems.add")):
        return False
    spans = [*call.args[2:3], *(word.value for word in call.keywords if word.arg == "span")]
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return False
    return not spans or ast.unparse(spans[0]) == "None"


def get_error_span(function, *arguments, **keywords):
    with pytest.raises(rxdsl.StudyError) as caught:
        function(*arguments, **keywords)
    return caught.value.diagnostics[0].span


def test_only_listed_modules_create_a_diagnostic_without_a_span():
    calls = []
    for path in (ROOT / "rxdsl").rglob("*.py"):
        module = path.relative_to(ROOT / "rxdsl").as_posix()
        if not module.startswith(SPAN_FROM_CALLER + NOT_ABOUT_A_STUDY):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            calls += [(module, node) for node in nodes if isinstance(node, ast.Call)]
    assert [f"{module}:{call.lineno}" for module, call in calls if lacks_span(call)] == []


@pytest.mark.parametrize("analysis", ["evaluate(e.X)", "simulate(e)", "elasticity(e.X)"])
@pytest.mark.parametrize("settings", ["", 'study "s" { amounts = nM }'])
def test_missing_amounts_point_at_the_request_for_a_stochastic_engine(analysis, settings):
    experiment = "experiment e {\nengine = ssa\nrun until 1\nobserve X\n}\n"
    (diagnostic,) = diagnostics(f"{MODEL}{experiment}analysis a = {analysis}\n{settings}")
    assert diagnostic.code == "amounts"
    assert diagnostic.span.line == (10 if analysis == "simulate(e)" else 6)


@pytest.mark.parametrize("engine", ["ssa", "tau_leap", "lna"])
@pytest.mark.parametrize("parameters", [None, {"k": [1, 2]}])
def test_missing_volume_in_a_python_call_points_at_the_study_block(engine, parameters):
    study = rxdsl.parse(MODEL + 'study "s" { amounts = nM }')
    assert get_error_span(study.simulate, [1], engine, parameters).line == 5


def test_failure_of_an_imported_model_points_into_the_imported_file(tmp_path):
    rxdsl.parse(FORCED_MODEL).convert(tmp_path / "model.xml")
    span = get_error_span(rxdsl.load(tmp_path / "model.xml").steady_state)
    assert span.source.name.endswith("model.xml")
    assert span.line > 1


@pytest.mark.parametrize(("encoding", "line"), [(b"UTF-8", 3), (b"unknown", 1)])
def test_encoding_error_points_into_the_loaded_file(tmp_path, encoding, line):
    path = tmp_path / "model.xml"
    path.write_bytes(b'<?xml version="1.0" encoding="%s"?>\n<sbml>\n\xb5</sbml>' % encoding)
    assert get_error_span(rxdsl.load, path).line == line


def test_failures_of_python_calls_have_spans():
    assert get_error_span(rxdsl.parse(FORCED_MODEL).steady_state).line == 2
    assert get_error_span(rxdsl.parse(MODEL).evaluate, "ln(-k)").text == "ln(-k)"
    delayed = rxdsl.parse(MODEL + "event refill {\nwhen X < 2\ndelay = -k\nset X = 3\n}")
    assert get_error_span(delayed.simulate, [5]).text == "refill"


def test_errors_in_python_arguments_have_no_span():
    study = rxdsl.parse(MODEL + 'study "s" { amounts = molecules }')
    assert get_error_span(study.simulate, [-1]) is None
    assert get_error_span(study.simulate, range(1000), "ssa", replicates=10**9) is None
    assert get_error_span(study.run, only="absent") is None
