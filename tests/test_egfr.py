import numpy as np
from helpers import STUDIES
from pytest import approx

import rxdsl


def test_the_egfr_study_finds_what_libroadrunner_does():
    # The figures are from libRoadRunner at an rtol of 1e-10, with Simpson's rule, in events per second.
    results = rxdsl.load(STUDIES / "egfr.rxn").run()
    early, late = results["fim"]["diagonal"] / 60
    assert early.sel(parameter=["v1_forward", "v1_reverse", "v2_forward"]).values == approx(
        [4609.2285, 41.103892, 2079.5898], rel=1e-5
    )
    assert late.sel(parameter=["v1_forward", "v2_forward"]).values == approx(
        [5.5899062, 13.238421], rel=1e-5
    )
    assert late["parameter"].values[np.argsort(-late.values)[[0, 139]]].tolist() == [
        "v56_forward",
        "v113",
    ]
    verdict = results["verdict"]
    assert verdict["shift_by_the_140th"].item() == approx(0.0085, abs=5e-5)
    assert verdict["shift_by_the_first"].item() == approx(0.42, abs=5e-3)
