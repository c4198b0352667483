"""Concentrations that are no whole number of molecules are rounded without bias."""

import numpy as np
import pytest
from helpers import assert_estimate, assert_mean, diagnostics, model, text
from pytest import approx

# At this volume 1 nM is one molecule, up to floating-point rounding.
SETTINGS = f"amounts = nM; volume = {1e9 / 6.02214076e23!r}"
GENE = ("G = 0.48; P = 0", "G -> G + P @ k = make; P -> 0 @ k = 1", "make = 100")


def sample_counts(study, time, engine="ssa"):
    """Counts by species, each of shape (replicate_count,)."""
    counts = study.simulate([time], engine=engine, replicates=4000).values[:, 0].T
    return counts.round(9)


@pytest.mark.parametrize("engine", ["ssa", "tau_leap", "langevin"])
def test_gene_below_one_molecule_is_present_in_a_fraction_of_replicates(engine):
    gene, protein = sample_counts(model(*GENE, settings=SETTINGS), 2, engine)
    assert set(gene) == {0, 1}
    assert_mean(gene, 0.48)
    assert_mean(protein, 48 * (1 - np.exp(-2)))


def test_conserved_totals_stay_exact_and_other_species_are_independent():
    study = model(
        "E = 0.7; S = 1.7; ES = 0.3; A = 0.5; B = 0.5",
        "E + S <-> ES @ kf = 1, kr = 1; A + B -> 0 @ k = 1; A -> 0 @ k = 1",
        settings=SETTINGS,
    )
    counts = sample_counts(study, 0)
    enzyme, substrate, complex_count, a, b = counts
    assert_mean(counts.T, [0.7, 1.7, 0.3, 0.5, 0.5])
    assert set(enzyme + complex_count) == {1}
    assert set(substrate + complex_count) == {2}
    assert_mean(np.array([a * b, a * enzyme]).T, [0.25, 0.35])

    unbound = study.simulate([0], parameters={"ES": 0}, engine="ssa", replicates=4000).values[:, 0]
    assert_mean(unbound[:, 0] * unbound[:, 1], 0.7 * 1.7)


def test_doses_sets_and_events_are_rounded_independently():
    study = model(
        "Dosed, Assigned, Moved, Drawn = 0; Source = 3",
        "Source -> 0 @ k = 0",
        rest="""
        event assign {; when t >= 2; set Assigned = 1.4; }
        experiment e {
          set Drawn ~ uniform(0, 0.4)
          at [1, 2, 3, 4] set Dosed = Dosed + 0.25
          run until 5
          set Moved = Moved + Source / 2; set Source = Source / 2
          observe Dosed; observe Assigned; observe Moved; observe Drawn
          observe total = Source + Moved
        }
        analysis s = simulate(e, engine = ssa, replicates = 4000, points = 2)""",
        settings=SETTINGS,
    )
    result = study.run()["s"].isel(time=-1)
    for name, expected in {"Dosed": 1, "Assigned": 1.4, "Moved": 1.5, "Drawn": 0.2}.items():
        assert_estimate(result, name, expected)
    assert_estimate(result, "Dosed_sd", np.sqrt(4 * 0.25 * 0.75))  # binomial
    assert result["total_sd"].item() == approx(0, abs=1e-12)


def test_whole_concentrations_give_the_paths_of_molecule_counts():
    parts = ("A = 0.29 * 100; B = 3", "A -> B @ k = 1")
    in_molecules = sample_counts(model(*parts), 1)
    assert (sample_counts(model(*parts, settings=SETTINGS), 1) == in_molecules).all()


def test_derivative_by_an_initial_concentration():
    # The mean of A B is a0 * 0.5 * exp(-1), as the two are rounded independently.
    rest = "experiment e {; run until 1; observe y = A * B; }; analysis s = mean_sensitivity(e.y, precision = 0.03)"
    study = model("A = a0; B = 0.5", "A -> 0 @ k = 1", "a0 = 0.4", rest, SETTINGS)
    assert_estimate(study.run()["s"], "derivative", 0.5 * np.exp(-1))


@pytest.mark.parametrize(
    ("analysis", "alternative"),
    [
        ("simulate(e, engine = ssa, replicates = 1)", "replicates = 1000"),
        ("stationary_fim(e)", "pathwise_fim"),
    ],
)
def test_fractional_conserved_total_is_refused_where_one_rounding_decides(analysis, alternative):
    source = text(*GENE, f"experiment e {{ run until 9 }}; analysis s = {analysis}", SETTINGS)
    (error,) = diagnostics(source)
    assert "`G` starts at 0.48 molecules" in error.message
    assert "`G = 1`" in error.hint
    assert alternative in error.hint
    assert "G" in error.span.text


def test_stationary_distribution_keeps_a_whole_total_of_fractional_amounts():
    rest = "experiment e { run until 1 }; analysis s = stationary_fim(e)"
    study = model("Off, On = 0.5", "Off <-> On @ kf = up, kr = 1", "up = 3", rest, SETTINGS)
    assert study.run()["s"]["mean"].values == approx([0.25, 0.75])
