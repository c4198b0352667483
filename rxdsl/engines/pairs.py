"""Runs a kernel that has no time in it, for every pair of a sample and a row."""

import numpy as np

from rxdsl.engines.driver import Floats
from rxdsl.engines.intrinsics import call_kernel, compiled

LANES = 32


@compiled
def fill(
    kernel: int,
    width: int,
    rows: int,
    by_sample: Floats,
    by_row: Floats,
    memory: Floats,
    result: Floats,
) -> None:
    """The kernel's rows are its result, then the inputs by sample, then those by row."""
    block = memory[-np.int64(memory.ctypes.data) % 128 // 8 :]
    own = 1 + by_sample.shape[1]
    for first in range(0, len(result), LANES):
        lanes = min(LANES, len(result) - first)
        for lane in range(lanes):
            origin = lane // width * width * rows + lane % width
            for index in range(by_sample.shape[1]):
                block[origin + (1 + index) * width] = by_sample[first + lane, index]
        for row in range(result.shape[1]):
            for group in range(0, lanes, width):
                start = group * rows + own * width
                for index in range(by_row.shape[1]):
                    for lane in range(width):
                        block[np.uint64(start + index * width + lane)] = by_row[row, index]
            call_kernel(kernel, block.ctypes.data, rows, (1 << lanes) - 1, 1, 0)
            for group in range(0, lanes, width):
                for lane in range(min(width, lanes - group)):
                    result[first + group + lane, row] = block[np.uint64(group * rows + lane)]
