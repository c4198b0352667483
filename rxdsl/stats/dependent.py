"""What given draws say, where parameters are correlated and draws of one family are too."""

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.convergence import own_levels
from rxdsl.stats.ranks import leaving_out

SHUFFLES = 40


def bins_of(x: Array, count: int) -> Array:
    """Equally filled; equal values share one."""
    return (own_levels(x) * count).astype(int)


def unrelated(family: Array, rng: np.random.Generator) -> Array:
    """Pairs each draw with one of another family, and draws of one family with draws of one."""
    group = np.unique(family, return_inverse=True)[1]
    order, partner = np.argsort(group, kind="stable"), np.empty(len(group), int)
    counts, keys = np.bincount(group), rng.random(group.max() + 1)
    # Families of like size meet, so that repeats line up with repeats.
    own = order[np.lexsort((keys[group[order]], counts[group[order]]))]
    sizes = counts[group[own]]
    partner[own] = own[(np.arange(len(own)) + sizes * (sizes < len(own))) % len(own)]
    for size in np.unique(sizes):
        if len(alike := own[sizes == size]) > size:
            partner[alike] = np.roll(alike, size)
    return partner


def _explained(bins: Array, y: Array) -> Array:
    """Var(E[y | bin]) / Var(y), by (column of bins, column of y)."""
    from scipy.sparse import csr_array

    (count, size), width = bins.shape, bins.max() + 1
    cells = (bins + width * np.arange(size)).ravel()
    member = csr_array(
        (np.ones(len(cells)), cells, np.arange(count + 1) * size), (count, size * width)
    )
    y, filled = y - y.mean(axis=0), np.maximum(np.bincount(cells, minlength=size * width), 1)
    between = ((member.T @ y) ** 2 / filled[:, None]).reshape(size, width, -1).sum(axis=1)
    return between / (y * y).sum(axis=0)


def binned_shares(
    x: Array, y: Array, family: Array, count: int, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    """First-order indices less what chance explains, and what chance passes once in 100."""
    bins = bins_of(x, count)
    with np.errstate(all="ignore"):
        null = np.array([_explained(bins, y[unrelated(family, rng)]) for _ in range(SHUFFLES)])
        chance, scatter = null.mean(axis=(0, 1)), null.std(axis=(0, 1))
        value, error = leaving_out(family, lambda chosen: _explained(bins[chosen], y[chosen]))
        found = Estimate((value - chance) / (1 - chance), error / (1 - chance))
        return found, 2.8 * scatter / (1 - chance)


def _divergences(member: Array, kept: Array, width: int) -> Array:
    """Between two-way tables of counts. The digamma function gives logarithms without bias."""
    from scipy.special import digamma

    own, other = (member[side].T @ member[side] for side in (kept, ~kept))
    cells = own * (
        digamma(np.maximum(own, 1)) - digamma(other + 1) + np.log((~kept).sum() / kept.sum())
    )
    size = len(cells) // width
    return cells.reshape(size, width, size, width).sum(axis=(1, 3), dtype=float) / kept.sum()


def pair_divergences(x: Array, kept: Array, family: Array, rng: np.random.Generator) -> Estimate:
    """Kullback-Leibler divergences of the kept draws from the rest, for each pair of columns."""
    width = int(np.clip(np.sqrt(min(kept.sum(), (~kept).sum()) / 6), 2, 12))
    member = (
        (bins_of(x, width)[..., None] == np.arange(width)).reshape(len(x), -1).astype(np.float32)
    )
    found = leaving_out(family, lambda chosen: _divergences(member[chosen], kept[chosen], width))
    null = [_divergences(member, kept[unrelated(family, rng)], width) for _ in range(SHUFFLES // 4)]
    alone = np.eye(x.shape[1], dtype=bool)
    return Estimate(
        np.where(alone, np.nan, found.value - np.mean(null, axis=0)),
        np.where(alone, np.nan, found.error),
    )


def entropy(x: Array) -> Array:
    """By column, from the spacings of the sorted values (Ebrahimi et al. 1994)."""
    from scipy.stats import differential_entropy

    with np.errstate(divide="ignore"):
        return differential_entropy(x, method="ebrahimi", axis=0)


def clustered(correlation: Array) -> Array:
    """An order that puts columns with like profiles of correlation together."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    if len(correlation) < 3:
        return np.arange(len(correlation))
    return leaves_list(linkage(pdist(np.abs(np.nan_to_num(correlation))), "average"))
