"""How much a sample of dependent draws is worth, and whether two samples agree."""

import numpy as np

from rxdsl.results.blocks import Array

FALSE_ALARMS = 0.002  # the chance that two samples of one distribution are said to differ


def levels_in(ordered: Array, x: Array) -> Array:
    """The share of each sorted column that lies below each point; ties count half."""
    places = [
        np.searchsorted(known, new) + np.searchsorted(known, new, "right")
        for known, new in zip(ordered.T, x.T, strict=True)
    ]
    return np.array(places).T / (2 * len(ordered))


def own_levels(x: Array) -> Array:
    """The same among themselves. Searching in order is several times faster."""
    order, levels = np.argsort(x, axis=0), np.empty(x.shape)
    ordered = np.asfortranarray(np.take_along_axis(x, order, axis=0))
    np.put_along_axis(levels, order, levels_in(ordered, ordered), axis=0)
    return levels


def effective_count(labels: Array) -> float:
    """The number of equally large groups that would be as diverse as these."""
    return len(labels) ** 2 / float((np.unique(labels, return_counts=True)[1] ** 2).sum())


def family_ess(x: Array, family: Array) -> Array:
    """By column: the number of independent draws that would pin its mean rank as well."""
    gaps, group = own_levels(x) - 0.5, np.unique(family, return_inverse=True)[1]
    sums = np.array([np.bincount(group, column) for column in gaps.T])
    between = (sums**2).sum(axis=1) / max(1 - 1 / effective_count(family), 1e-9)
    found = len(x) * (gaps**2).sum(axis=0) / np.maximum(between, 1e-300)
    return np.clip(found, 1, [*map(effective_count, x.T)])


def distances(one: Array, other: Array) -> Array:
    """Kolmogorov-Smirnov distances, by column."""
    both = np.vstack([one, other])
    gaps = levels_in(np.sort(one, axis=0), both) - levels_in(np.sort(other, axis=0), both)
    return np.abs(gaps).max(axis=0)


def disagreement(one: tuple[Array, Array], other: tuple[Array, Array]) -> float:
    """Of two samples with their families: the largest distance, in units of what chance allows."""
    spread = np.sqrt(1 / family_ess(*one) + 1 / family_ess(*other))
    allowed = spread * np.sqrt(np.log(2 * len(spread) / FALSE_ALARMS) / 2)
    return float((distances(one[0], other[0]) / allowed).max())


def chain_diagnostics(chains: Array) -> tuple[Array, Array]:
    """Split R-hat and bulk effective sample size (Vehtari et al. 2021) of (chain, draw, column)."""
    half = chains.shape[1] // 2
    split = np.concatenate([chains[:, :half], chains[:, -half:]])
    bulk, tails = map(_normal_scores, (split, np.abs(split - np.median(split, axis=(0, 1)))))
    with np.errstate(all="ignore"):
        rhat = np.maximum(
            *(np.sqrt(_pooled(x) / x.var(axis=1, ddof=1).mean(axis=0)) for x in (bulk, tails))
        )
        power = np.abs(np.fft.rfft(bulk - bulk.mean(axis=1, keepdims=True), 2 * half, axis=1)) ** 2
        covariance = np.fft.irfft(power, axis=1)[:, :half].mean(axis=0) / half
        correlation = 1 - (covariance[0] * half / (half - 1) - covariance) / _pooled(bulk)
    correlation[0] = 1
    # Geyer's rule: sums of neighbouring lags are positive and fall.
    pairs = correlation[: half // 2 * 2].reshape(-1, 2, chains.shape[2]).sum(axis=1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(axis=0) - 1
    return np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(
        len(split) * half / np.maximum(time, 1), nan=1
    )


def _normal_scores(chains: Array) -> Array:
    from scipy.special import ndtri

    return ndtri(own_levels(chains.reshape(-1, chains.shape[2]))).reshape(chains.shape)


def _pooled(chains: Array) -> Array:
    return chains.var(axis=1).mean(axis=0) + chains.mean(axis=1).var(axis=0, ddof=1)
