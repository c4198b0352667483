"""What a block-diagonal information matrix says: its directions, bounds and design criteria."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rxdsl.results.blocks import Array
from rxdsl.results.estimates import Estimate
from rxdsl.stats.averages import smooth_statistics, time_average

SINGULAR = 1e-10  # an eigenvalue of a block scaled to a unit diagonal; sums carry 1e-13 of noise


def block_statistics(block: Array, like: Array) -> dict[str, Array]:
    """For matrices on the last two axes. Eigenvectors point as those of `like` do."""
    scale = np.sqrt(np.diagonal(block, axis1=-2, axis2=-1))
    scale = np.where(scale > 0, scale, 1)
    strengths, directions = np.linalg.eigh(block / scale[..., None] / scale[..., None, :])
    blind = strengths < SINGULAR
    unseen = (directions**2 * blind[..., None, :]).sum(axis=-1) > SINGULAR
    inverse = (directions**2 / np.where(blind, np.inf, strengths)[..., None, :]).sum(axis=-1)

    values, vectors = np.linalg.eigh(block)
    reference = np.linalg.eigh(like)[1]
    largest = np.abs(reference).argmax(axis=-2, keepdims=True)
    reference *= np.sign(np.take_along_axis(reference, largest, axis=-2))
    flipped = (vectors * reference).sum(axis=-2, keepdims=True) < 0
    return {
        "eigenvalue": np.where(blind, 0, np.maximum(values, 0)),
        "eigenvector": np.swapaxes(np.where(flipped, -vectors, vectors), -1, -2),
        "cramer_rao": np.where(unseen, np.inf, inverse / scale**2),
        "log_det": np.log(np.where(blind, 0, strengths) * scale**2).sum(axis=-1),
    }


class Cells(NamedTuple):
    """The entries of a matrix that are not zero by its structure."""

    rows: Array
    columns: Array
    values: Estimate

    def dense(self, size: int) -> Estimate:
        found = Estimate(np.zeros((size, size)), np.zeros((size, size)))
        for matrix, numbers in zip(found, self.values, strict=True):
            matrix[self.rows, self.columns] = numbers
        return found


def analyse(
    slices: Array, entries: Sequence[tuple[int, int]], blocks: Sequence[Sequence[int]]
) -> tuple[dict[str, Estimate], dict[str, Cells]]:
    """`slices` is (path, slice, entry); `entries` places each in the upper triangle.

    A parameter whose own information is infinite or undefined is kept out of its block.
    """
    size, average = sum(map(len, blocks)), time_average(slices)
    place = {entry: index for index, entry in enumerate(entries)}
    padded = np.concatenate([slices, np.zeros((*slices.shape[:2], 1))], axis=2)
    typical = Estimate(*(np.append(numbers, 0) for numbers in average))
    diagonal = typical.at(np.array([place.get((i, i), -1) for i in range(size)]))
    sound = np.isfinite(diagonal.value)
    by_size: dict[int, list[list[int]]] = {}
    for block in blocks:
        if part := [index for index in block if sound[index]]:
            by_size.setdefault(len(part), []).append(part)
    stacks = [np.array(parts) for parts in by_size.values()]  # equal blocks are solved together
    lookups = [
        np.array(
            [
                [[place.get((min(i, j), max(i, j)), -1) for j in part] for i in part]
                for part in parts
            ]
        )
        for parts in by_size.values()
    ]

    def statistics(values: Array) -> dict[str, Array]:
        lead = values.shape[:-1]
        eigenvalue = np.broadcast_to(diagonal.value, (*lead, size)).copy()
        bound, vectors = 1 / eigenvalue, [np.ones((*lead, (~sound).sum()))]
        log_det = np.log(eigenvalue[..., ~sound]).sum(axis=-1)
        for stack, lookup in zip(stacks, lookups, strict=True):
            found = block_statistics(values[..., lookup], typical.value[lookup])
            eigenvalue[..., stack], bound[..., stack] = found["eigenvalue"], found["cramer_rao"]
            log_det = log_det + found["log_det"].sum(axis=-1)
            vectors.append(found["eigenvector"].reshape(*lead, -1))
        return {
            "eigenvalue": eigenvalue,
            "eigenvector": np.concatenate(vectors, axis=-1),
            "cramer_rao": bound,
            "log_d_criterion": log_det,
            "d_criterion": np.exp(log_det),
            "a_criterion": bound.sum(axis=-1),
        }

    found = smooth_statistics(padded, statistics)
    order = np.argsort(-found["eigenvalue"].value, kind="stable")
    parts = [[index] for index in np.flatnonzero(~sound)] + [
        p for ps in by_size.values() for p in ps
    ]
    own, other = np.array([(i, j) for part in parts for i in part for j in part]).T
    first, second = np.array(entries, int).reshape(-1, 2).T
    twice = np.concatenate([np.arange(len(entries)), np.flatnonzero(first != second)])
    mirrored = (
        np.concatenate([a, b[first != second]]) for a, b in ((first, second), (second, first))
    )
    matrices = {
        "fim": Cells(next(mirrored), next(mirrored), average.at(twice)),
        "eigenvector": Cells(np.argsort(order)[own], other, found.pop("eigenvector")),
    }
    return found | {"diagonal": diagonal, "eigenvalue": found["eigenvalue"].at(order)}, matrices
