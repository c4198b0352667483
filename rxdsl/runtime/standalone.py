"""Runs one simulation in a generated module, which contains this source and `engines.driver`.

The driver runs there as plain Python, since it acts only at outputs and events and would take
longer to compile than all the rest. The first four functions replace its intrinsics.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rxdsl.codegen.bytecode_interpreter import Assembler, run_kernel
from rxdsl.engines.driver import FAULT_KINDS, NOW, SPARE_ROWS, Jobs, Program, Results, drive
from rxdsl.runtime.request import stream_key

CACHE_LINE_BYTES = 64


def compiled[T](function: T) -> T:
    return function


def call_kernel(
    kernel: Callable[[int], int], block: int, rows: int, watched: int, budget: int, table: int
) -> int:
    return kernel(budget)


def lowest_bit(mask: int) -> int:
    return 0  # there is one lane


def take_next(counter: NDArray[np.int64]) -> int:
    counter[0] += 1
    return int(counter[0]) - 1


class Attempt(NamedTuple):
    """One way to run an engine."""

    program_index: int
    tolerances: tuple[float, ...]
    fallbacks: Mapping[int, int]  # kind of fault -> index of the next attempt


class SolverData(NamedTuple):
    """What differs between models."""

    names: Mapping[str, Sequence[str]]  # of species, reactions and events, for messages
    messages: Mapping[int, str]  # by kind of fault
    inexact_statuses: Sequence[int]  # the outputs stand unless a later attempt finds a fault
    precision_faults: Sequence[int]  # these do not refute an earlier attempt
    default_values: Sequence[float]  # of a job; the last is the end time
    parameter_columns: Sequence[int]  # where `p` goes among those
    attempts: Mapping[str, Sequence[Attempt] | str]  # by engine, or why it cannot run this model
    programs: Sequence[Mapping[str, Any]]  # the fields of a `Program`
    kernels: Sequence[Sequence[int]]  # routine indices, by address
    tables: str
    routines: Sequence[str]


class Solver:
    def __init__(self, data: SolverData) -> None:
        self.data = data
        self.assembled: dict[int, tuple[list[NDArray[np.int32] | None], NDArray[np.float64]]] = {}

    @cached_property
    def tables(self) -> NDArray[np.int32]:
        return np.array(self.data.tables.split(), np.int32)

    def simulate(
        self, engine: str, times: ArrayLike, p: ArrayLike, seed: int = 0
    ) -> NDArray[np.float64]:
        """Return the state at `times`, with shape (time, species)."""
        data = self.data
        attempts = data.attempts[engine]
        if isinstance(attempts, str):
            raise ValueError(attempts)
        times = np.array(times, float, ndmin=1)
        if times.ndim > 1 or not times.size or not np.all(np.isfinite(times) & (times >= 0)):
            raise ValueError("times must be a non-empty 1-D array of finite, non-negative values")
        p = np.asarray(p, float)
        if p.shape != (len(data.parameter_columns),):
            raise ValueError(f"p must have {len(data.parameter_columns)} values")
        key = stream_key(operator.index(seed), "simulate")
        sorted_times, order = np.unique(times, return_inverse=True)
        values = np.array(data.default_values)
        values[list(data.parameter_columns)] = p
        values[-1] = sorted_times[-1]

        attempt = attempts[0]
        outputs = None
        while True:
            values[: len(attempt.tolerances)] = attempt.tolerances
            results = self._run_program(attempt.program_index, values, sorted_times, key)
            status = int(results.status[0])
            fault = status % FAULT_KINDS
            if not status or status in data.inexact_statuses:
                outputs = results.outputs[0, order]
            elif outputs is not None and fault in data.precision_faults:
                return outputs
            elif fault not in attempt.fallbacks:
                raise RuntimeError(self._describe_failure(status, results.autopsy[1 + NOW]))
            if outputs is not None and fault not in attempt.fallbacks:
                return outputs
            attempt = attempts[attempt.fallbacks[fault]]

    def _run_program(
        self,
        program_index: int,
        values: NDArray[np.float64],
        times: NDArray[np.float64],
        key: NDArray[np.uint64],
    ) -> Results:
        fields = self.data.programs[program_index]
        codes, constants = self._assemble_program(program_index)
        memory = np.zeros(fields["rows"] + SPARE_ROWS + len(constants))
        memory[len(memory) - len(constants) :] = constants
        memory = memory[-memory.ctypes.data % CACHE_LINE_BYTES // memory.itemsize :]
        arrays = (self.tables, memory, memory.view(np.uint64))
        kernels = [None if code is None else partial(run_kernel, code, *arrays) for code in codes]
        jobs = Jobs(
            values=values[None],
            stops=np.array([[0.0, times[-1]]]),
            samples=np.zeros(1, np.int64),
            times=times[None],
            first_recorded=0,
            key=key,
            replicates=1,
            shared=np.zeros(2, np.int64),
            halt_on_fault=False,
        )
        results = Results(
            outputs=np.empty((1, len(times), len(self.data.names["species"]))),
            status=np.ones(1, np.int64),
            steps=np.zeros(1, np.int64),
            autopsy=np.zeros(1 + fields["rows"]),
            progress=np.zeros(1),
        )
        with np.errstate(all="ignore"):
            drive(Program(**{**fields, "kernels": kernels}), jobs, results, memory, 1, False)
        return results

    def _assemble_program(
        self, program_index: int
    ) -> tuple[list[NDArray[np.int32] | None], NDArray[np.float64]]:
        if program_index not in self.assembled:
            assembler = Assembler()
            codes = [
                assembler.assemble([self.data.routines[i] for i in self.data.kernels[address]])
                if address
                else None
                for address in self.data.programs[program_index]["kernels"]
            ]
            self.assembled[program_index] = codes, assembler.get_constants()
        return self.assembled[program_index]

    def _describe_failure(self, status: int, time: float) -> str:
        index, fault = divmod(status, FAULT_KINDS)
        subjects = {
            kind: f"`{names[index]}`" if index < len(names) else f"a {kind}"
            for kind, names in self.data.names.items()
        }
        return f"{self.data.messages[fault].format(**subjects)} at t = {time:.6g}"
