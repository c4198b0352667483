import numpy as np
import pytest

from rxdsl.stats.moves import Level, Mover, Population
from rxdsl.stats.posterior import Posterior, run_chains
from rxdsl.stats.priors import Axes, Law

SIZE, FAR = 6, 9.0


class TwoModes:
    """A unit Gaussian, and a narrow one far away that holds `share` of the mass."""

    spent = False

    def __init__(self, share, width):
        self.share, self.width = share, width

    def __call__(self, x, ceiling=None, was=None):
        far = np.log(self.share / self.width**SIZE) - (((x - FAR) / self.width) ** 2).sum(1) / 2
        return -np.logaddexp(np.log1p(-self.share) - (x**2).sum(1) / 2, far)


def chains_with_strays(score, strays):
    """The proposals have learned only the main mode, and some chains start in the other."""
    rng = np.random.default_rng(0)
    mover = Mover(Axes([Law("uniform", (-20, 40), False, -20, 20, False)] * SIZE), score, rng)
    x = rng.standard_normal((600, SIZE))
    mover.learn(points := Population.of(x, score(x)))
    mover.mix(points, Level(power=1), 0, 30)
    x = x[:125].copy()
    x[:strays] = FAR
    warm = Posterior(x, score(x), np.arange(125), np.zeros(125), np.full(SIZE, 125))
    found = run_chains(mover, warm, Level(power=1), 4000, 4, lambda _: None)
    return found, np.mean(found.x[:, 0] > FAR - 3)


def test_a_chain_leaves_a_trap_that_holds_no_mass():
    found, share = chains_with_strays(TwoModes(1e-9, 0.2), strays=1)
    assert not found.doubts
    assert share < 0.001  # one chain alone is 0.008


@pytest.mark.parametrize("strays", [1, 20])
def test_a_narrow_mode_with_mass_is_not_drained_in_silence(strays):
    found, share = chains_with_strays(TwoModes(0.2, 0.01), strays)
    assert share >= strays / 125
    assert "chains disagree" in found.doubts[0]
