"""Labels keep their letter case, and are never taken for missing values."""

import pytest
from pytest import approx

import rxdsl

GENOTYPES = "genotype,X\nAA,4\nAa,2\naa,1\n"
ALLELE_COUNT = '2 if data.genotype == "AA" else 1 if data.genotype == "Aa" else 0'


@pytest.fixture
def parse_study(tmp_path):
    def parse(steps, table, rest="", **other_tables):
        for name, text in {"d": table, **other_tables}.items():
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        source = f'species {{ A = 1 }}; experiment e {{; data "d.csv"; {steps}; }}; {rest}'
        return rxdsl.parse(source.replace("; ", "\n"), tmp_path)

    return parse


def test_comparisons_distinguish_letter_case(parse_study):
    study = parse_study(f"observe y = {ALLELE_COUNT}", GENOTYPES)
    assert study.evaluate("e.y").values.tolist() == [2, 1, 0]


def test_row_selection_and_like_distinguish_letter_case(parse_study):
    rest = 'experiment f {; like e[genotype == "Aa"]; observe A; }'
    study = parse_study("set A = data.X; observe A", GENOTYPES, rest)
    assert study.evaluate('e.A[genotype == "aa"]').item() == 1
    assert study.evaluate("f.A").item() == 2


def test_scale_groups_distinguish_letter_case(parse_study):
    # One factor per row fits every row exactly.
    steps = "observe A against data.X ~ normal(sd = 1, scale = per(data.genotype))"
    assert parse_study(steps, GENOTYPES).evaluate("chi2(e)").item() == approx(0, abs=1e-20)


def test_rows_of_two_experiments_are_matched_by_exact_label(parse_study):
    rest = f'experiment f {{; data "f.csv"; observe y = 10 * ({ALLELE_COUNT}); }}'
    study = parse_study(f"observe y = {ALLELE_COUNT}", GENOTYPES, rest, f="genotype\naa\nAA\nAa\n")
    assert study.evaluate("e.y + f.y").values.tolist() == [22, 11, 0]


def test_literal_in_another_case_matches_its_only_candidate(parse_study):
    study = parse_study('observe y = data.strain == "wt"', "strain\nWT\nKO\n")
    assert study.evaluate("e.y").values.tolist() == [1, 0]
    assert study.evaluate('e.y[strain == "ko"]').item() == 0


@pytest.mark.parametrize(
    ("table", "message"),
    [("genotype\nAa\naa\n", "write `Aa` or `aa`"), ("genotype\nAa\nwt\n", 'have only "Aa"')],
)
def test_absent_genotype_does_not_match_another(parse_study, table, message):
    with pytest.raises(rxdsl.StudyError, match=message):
        parse_study(f"observe y = {ALLELE_COUNT}", table)


def test_label_absent_from_selected_rows_does_not_match_another(parse_study):
    study = parse_study("observe y = data.X", GENOTYPES + "wt,5\n")
    with pytest.raises(rxdsl.StudyError, match='no row has "aa"'):
        study.evaluate('e.y[X > 3][genotype == "aa"]')


@pytest.mark.parametrize("label", ["null", "NA", "Na", "None", "NaN", "missing", "-"])
@pytest.mark.parametrize("other_label", ["wt", "1"])
def test_missing_value_marker_is_a_label(parse_study, label, other_label):
    table = f"genotype,X\n{other_label},3\n{label},5\n"
    study = parse_study(f'observe y = data.genotype == "{label}"', table)
    assert study.evaluate("e.y").values.tolist() == [0, 1]
    study = parse_study("observe y = data.X", table)
    assert study.evaluate(f'e.y[genotype == "{label}"]').item() == 5


def test_both_spellings_of_mu_are_one_label(parse_study):
    study = parse_study(
        'observe y = data.dose == "1 \u00b5M"', "dose\n1 \u03bcM\n1 \u00b5M\nnone\n"
    )
    assert study.evaluate("e.y").values.tolist() == [1, 1, 0]


def test_labels_that_look_the_same_are_one_label(parse_study):
    table = "strain\nwt\n\uff57\uff54\nwt\u200b\nko\n"
    study = parse_study('observe y = data.strain == "wt"', table)
    assert study.evaluate("e.y").values.tolist() == [1, 1, 1, 0]
