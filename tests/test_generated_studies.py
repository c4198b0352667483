"""The first seeds of each kind. `python -m tests.generated_studies` runs any number."""

import pytest

pytest.importorskip("roadrunner", reason="libRoadRunner has no wheel for this platform")

from generated_studies import checks
from generated_studies.checks import CHECKS, Status, run_check
from generated_studies.description import format_study

SEED_COUNTS = {"values": 6, "derivatives": 4, "stochastic": 3}


@pytest.mark.parametrize(("kind", "seed_count"), SEED_COUNTS.items())
def test_generated_studies_agree_with_the_references(kind, seed_count):
    agreed_count = 0
    for seed in range(seed_count):
        status, details = run_check(kind, seed)
        source = format_study(CHECKS[kind].generate_study(seed))
        assert status in (Status.AGREED, Status.UNJUDGED), f"seed {seed}\n{details}\n{source}"
        agreed_count += status == Status.AGREED
    assert agreed_count >= 0.75 * seed_count


def test_a_relative_error_of_one_percent_is_wrong(monkeypatch):
    def compute_biased_values(description, study):
        return 1.01 * checks.compute_values(description, study)

    check = CHECKS["values"]._replace(compute_actual=compute_biased_values)
    monkeypatch.setitem(CHECKS, "values", check)
    status, details = run_check("values", 0)
    assert status == Status.WRONG
    assert "rxdsl failed" not in details
