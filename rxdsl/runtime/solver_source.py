"""Writes the solver of a generated module: the programs, driver and retries of `Study.simulate`."""

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pprint import pformat
from typing import Any

import numpy as np

from rxdsl.codegen import bytecode_interpreter
from rxdsl.codegen.bytecode import Listing
from rxdsl.codegen.embedding import SourceSection, extract_definitions
from rxdsl.codegen.module import get_opening_state, list_parameters
from rxdsl.diagnostics import StudyError
from rxdsl.engines import driver, intrinsics
from rxdsl.engines.rows import Fault
from rxdsl.engines.switches import softened
from rxdsl.model.expr import ZERO
from rxdsl.model.network import Model
from rxdsl.runtime import request, standalone
from rxdsl.runtime.direct import LAST_OUTPUT, make_time_course
from rxdsl.runtime.door import (
    ANSWERED,
    OUT_OF_PRECISION,
    choose_remedy,
    compute_tolerances,
    list_columns,
)
from rxdsl.runtime.failures import WORDS
from rxdsl.runtime.preflight import require_engine
from rxdsl.runtime.simulator import build
from rxdsl.runtime.standalone import Attempt, SolverData
from rxdsl.runtime.system import Job
from rxdsl.symbolic.rates import rates_of_change
from rxdsl.symbolic.singularities import has_singular_operation
from rxdsl.symbolic.structure import conservation_laws

# A module whose listing is longer than this gets no further programs for retries.
MAX_FALLBACK_CHARACTERS = 1_000_000
LINE_WIDTH = 96
LINE_BREAK = re.compile(r"(?=.{88})(.{1,88};|.{1,88}(?= )) ")  # after an instruction, if any
BANNER = "# The solver. It is the same for every model, up to _SOLVER_DATA."


def write_solver_source(model: Model) -> SourceSection:
    """Source that defines `_SOLVER`, a `standalone.Solver`."""
    sections = [
        extract_definitions(bytecode_interpreter),
        extract_definitions(standalone),
        extract_definitions(intrinsics, ["mix"]),
        extract_definitions(request, ["stream_key"]),
        extract_definitions(driver),
    ]
    imports = {("math", "inf"), ("math", "nan")}.union(*(section.imports for section in sections))
    parts = [
        BANNER,
        *(section.text for section in sections),
        _format_data(_Collector(model).collect()),
        "_cached(run_kernel)\n_SOLVER = Solver(_SOLVER_DATA)\n",
    ]
    return SourceSection(frozenset(imports), "\n\n\n".join(parts))


class _Collector:
    def __init__(self, model: Model) -> None:
        self.course = make_time_course(model)
        self.columns, self.default_values, _ = list_columns(self.course, False, (LAST_OUTPUT,))
        self.listing = Listing()
        self.programs: list[dict[str, Any]] = []
        self.program_indices: dict[Job, int | None] = {}

    def collect(self) -> SolverData:
        model = self.course.model
        attempts = {engine: self._plan_attempts(engine) for engine in ("ode", "ssa")}
        column_indices = {key: index for index, key in enumerate(self.columns)}
        return SolverData(
            names={
                "species": [row.value for row in get_opening_state(self.course)],
                "reaction": [reaction.name for reaction in model.reactions],
                "event": [event.name for event in self.course.events],
            },
            messages={int(fault): message for fault, (message, _) in WORDS.items()},
            inexact_statuses=[int(status) for status in ANSWERED if status],
            precision_faults=[*map(int, OUT_OF_PRECISION)],
            default_values=self.default_values.tolist(),
            parameter_columns=[column_indices[key] for key in list_parameters(model)],
            attempts=attempts,
            programs=self.programs,
            kernels=[(), *self.listing.kernels],
            tables=" ".join(str(entry) for table in self.listing.tables for entry in table),
            routines=[routine.text for routine in self.listing.routines],
        )

    def _plan_attempts(self, engine: str) -> list[Attempt] | str:
        """Every attempt that retries can reach, or why the engine cannot run this model."""
        outputs = tuple(get_opening_state(self.course))
        first_job = Job(self.course, engine, outputs, (), differentiate=False, at_the_end=False)
        try:
            require_engine(self.course, engine)
            self.program_indices[first_job] = self._add_program(first_job)
        except StudyError as error:
            return "; ".join(diagnostic.message for diagnostic in error.diagnostics)
        faults = self._list_retried_faults(engine)
        base_request = request.Request(self.course, engine, np.zeros(1))
        states = [(first_job, 0)]
        attempts = []
        for job, care in states:  # which grows, breadth first
            fallbacks = {}
            for fault in faults:
                state = choose_remedy(fault, job, care)
                if state != (job, care) and self._add_fallback_program(state[0]):
                    if state not in states:
                        states.append(state)
                    fallbacks[int(fault)] = states.index(state)
            program_index = self.program_indices[job]
            assert program_index is not None
            tolerances = compute_tolerances(base_request, care)
            attempts.append(Attempt(program_index, tolerances, fallbacks))
        return attempts

    def _list_retried_faults(self, engine: str) -> list[Fault]:
        """Those that this model can have, since each remedy doubles the number of programs."""
        is_possible = dict.fromkeys(Fault, engine == "ode")
        is_possible[Fault.BACKLOG] = any(event.delay is not ZERO for event in self.course.events)
        is_possible[Fault.LEAK] &= any(len(law) > 1 for law in conservation_laws(self.course.model))
        slopes = self.course.expand(rates_of_change(self.course.model))
        is_possible[Fault.CHATTER] &= softened(slopes, self.course.initial) != slopes
        is_singular = has_singular_operation(slopes)
        is_possible[Fault.SINGULAR] &= is_singular
        is_possible[Fault.UNDEFINED_OUTPUT] &= is_singular
        is_possible[Fault.BAD_RATE] = is_singular and engine == "ssa"
        return [fault for fault in Fault if is_possible[fault]]

    def _add_fallback_program(self, job: Job) -> bool:
        """Return whether the module has a program for `job`."""
        if job not in self.program_indices:
            self.program_indices[job] = None
            if self.listing.character_count <= MAX_FALLBACK_CHARACTERS:
                with suppress(StudyError):  # the model is too large for this remedy
                    self.program_indices[job] = self._add_program(job)
        return self.program_indices[job] is not None

    def _add_program(self, job: Job) -> int:
        program = build.__wrapped__(job, self.columns, 1, self.listing.add_kernel).program
        fields = {name: np.asarray(value).tolist() for name, value in program._asdict().items()}
        self.programs.append(fields)
        return len(self.programs) - 1


def _format_data(data: SolverData) -> str:
    fields = {
        name: pformat(x, width=LINE_WIDTH, compact=True) for name, x in data._asdict().items()
    }
    fields["tables"] = _format_strings([data.tables])
    fields["routines"] = f"(\n{_format_strings(data.routines)},\n)"
    lines = "".join(textwrap.indent(f"{name}={text},\n", "    ") for name, text in fields.items())
    return f"_SOLVER_DATA = SolverData(\n{lines})"


def _format_strings(texts: Iterable[str]) -> str:
    """Triple-quoted literals, for texts that have no quotes and in which newlines are spaces."""
    return ",\n".join(f'"""{LINE_BREAK.sub(r"\1\n", text)}"""' for text in texts)
