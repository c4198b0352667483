"""Keeps every lane busy: starts jobs, walks each through its phases, and records its outputs.

It is compiled once for all models and engines, and calls their kernels by address.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxdsl.engines.intrinsics import call_kernel, compiled, lowest_bit, mix, take_next
from rxdsl.engines.rows import HEADER, Fault

# numba's cache does not notice changes to other files, so the numbers are written out here.
NOW, TIME, NEXT, END, EVENT, ALERT, STATUS, DOUBT, CHOSEN, PHASE, SETTLING, RANDOM = range(12)
FIRST_VALUE, RUNAWAY, BAD_TIME, FAULT_KINDS = 15, 2, 3, 32
assert (len(HEADER), Fault.RUNAWAY) == (FIRST_VALUE, RUNAWAY)
assert Fault.BAD_TIME.about(1) == BAD_TIME + FAULT_KINDS

RESTART, ADVANCE, READOUT, LAND, LOCATE, FIRE, BALANCE, ADOPT, FIRST_ACTION = range(9)
STOP = 1  # in `Jobs.shared`, after the count of jobs taken
JOB, SAMPLE, GRID, CURSOR, BEGUN, AUDIT, ORIGIN, NOTES = range(8)  # the notes on each lane
EARLIER, RECENT = range(2)  # the marks
SPARE_ROWS = NOTES + 2 + 8  # for the notes, the marks, and to align the rows with cache lines
FOREVER = 1e200  # the end of a settling phase

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Program(NamedTuple):
    kernels: Integers  # addresses, or 0; the last ones open the phases
    settles: NDArray[np.bool_]  # by phase
    recorded: NDArray[np.bool_]
    rows: int
    width: int  # lanes in a group
    most_lanes: int  # of one thread
    table: int  # the address of what the stepping kernel reads besides its rows
    first_output: int  # row
    passes_per_look: int  # at the stop flag
    first_audit: int  # steps into a job; later audits come at each doubling
    most_steps: float


class Jobs(NamedTuple):
    """With n = j + skipped, job j is replicate n % replicates of sample n // replicates."""

    values: Floats  # by sample; copied into the rows after the header
    stops: Floats  # by sample: the start time, then the end of each phase
    samples: Integers  # the number of each, which picks its random stream and its row of `times`
    times: Floats  # of the outputs, rising, padded with NaN; infinity is the end of the run
    first_recorded: int  # the phase in which outputs begin
    key: NDArray[np.uint64]
    replicates: int
    shared: Integers  # between threads
    halt_on_fault: bool
    skipped: int = 0

    @property
    def content(self) -> tuple[Any, ...]:
        """All that decides the numbers."""
        return *self[: self._fields.index("shared")], self.skipped

    def between(self, start: int, stop: int) -> Jobs:
        first, skipped = divmod(start, self.replicates)
        own = slice(first, math.ceil(stop / self.replicates))
        return self._replace(
            values=self.values[own],
            stops=self.stops[own],
            samples=self.samples[own],
            skipped=skipped,
        )

    def writable(self) -> Jobs:
        """Arrays from a network are read-only, and so of another type for numba."""
        arrays = {key: x for key, x in self._asdict().items() if isinstance(x, np.ndarray)}
        copies: dict[str, Any] = {key: x.copy() for key, x in arrays.items()}
        return self._replace(**copies)


class Results(NamedTuple):
    outputs: Floats  # (job, time, output)
    status: Integers  # a job that has zero already is not run
    steps: Integers
    autopsy: Floats  # this thread's lowest failed job, then that lane's rows
    progress: Floats  # the number of jobs that this thread has done, in one cell


@compiled
def _runaway(
    steps: int, earlier: float, recent: float, now: float, end: float, most: float
) -> bool:
    """Whether a job will need over `most` steps, if their pace keeps changing as it just did.

    It had taken a quarter of its steps at `earlier`, and half of them at `recent`.
    """
    if steps >= most or not earlier < recent < now:
        return most < math.inf
    pace = steps / 2 / (now - recent)
    growth = math.log(pace / (steps / 4 / (recent - earlier))) / ((now - earlier) / 2)
    left = end - now
    return steps + pace * (np.expm1(growth * left) / growth if growth else left) > most


@compiled
def drive(
    program: Program, jobs: Jobs, results: Results, memory: Floats, lanes: int, brief: bool
) -> bool:
    """Whether it got to the end; a `brief` run gives up at its first look at the stop flag.

    `memory` is zeros for the rows of all lanes, and for SPARE_ROWS. Sets of lanes are bit masks.
    """
    block = memory[-np.int64(memory.ctypes.data) % 64 // 8 :]
    words, spare = block.view(np.uint64), block[program.rows * lanes :]
    notes = spare[: NOTES * lanes].view(np.int64).reshape(NOTES, lanes)
    marks = spare[NOTES * lanes : (NOTES + 2) * lanes].reshape(2, lanes)
    kernels, outputs = program.kernels, results.outputs
    results.autopsy[0] = math.inf
    phases, points = len(program.settles), jobs.times.shape[1]
    for lane in range(lanes):
        notes[ORIGIN, lane] = (lane - lane % program.width) * program.rows + lane % program.width

    def at(row: int, lane: int) -> Any:
        return np.uint64(notes[ORIGIN, lane] + row * program.width)

    def call(kernel: int, watched: int, budget: int) -> int:
        address = block.ctypes.data
        return call_kernel(kernels[kernel], address, program.rows, watched, budget, program.table)

    def complete(kernel: int, waiting: int) -> None:
        while waiting and kernels[kernel]:
            waiting &= ~call(kernel, waiting, 1 << 30)

    def choose(chosen: int, flag: float) -> None:
        while chosen:
            block[at(CHOSEN, lowest_bit(chosen))] = flag
            chosen &= chosen - 1

    def next_output(lane: int) -> float:
        cursor, phase = notes[CURSOR, lane], int(block[at(PHASE, lane)])
        if cursor == points or phase < jobs.first_recorded or not program.recorded[phase]:
            return math.nan
        time = jobs.times[notes[GRID, lane], cursor]
        return block[at(END, lane)] if time == math.inf else time

    def aim(lane: int) -> bool:
        """Set the next stop, and tell whether it is an output that the lane has passed."""
        time, end = next_output(lane), block[at(END, lane)]
        block[at(NEXT, lane)] = time if time < end else end
        return time <= min(block[at(NOW, lane)], end) and time < block[at(EVENT, lane)]

    def start(lane: int, job: int) -> None:
        sample, replicate = divmod(job + jobs.skipped, jobs.replicates)
        for row in range(program.rows):
            block[at(row, lane)] = 0.0
        for index in range(jobs.values.shape[1]):
            block[at(FIRST_VALUE + index, lane)] = jobs.values[sample, index]
        first = mix(jobs.key[0] + np.uint64(jobs.samples[sample]))
        second = mix((first ^ jobs.key[1]) + np.uint64(replicate))
        first = mix(first + second)
        words[at(RANDOM, lane)], words[at(RANDOM + 1, lane)] = first, second
        words[at(RANDOM + 2, lane)], words[at(RANDOM + 3, lane)] = mix(first ^ second), 1
        notes[JOB, lane], notes[SAMPLE, lane] = job, sample
        notes[GRID, lane] = jobs.samples[sample] % len(jobs.times)
        notes[CURSOR, lane], block[at(EVENT, lane)] = 0, math.inf

    def enter(entering: int) -> int:
        """Lanes that enter the same phase get its action together. Returns those that settle."""
        settling = 0
        while entering:
            phase, chosen, rest = int(block[at(PHASE, lowest_bit(entering))]), 0, entering
            while rest:
                lane = lowest_bit(rest)
                rest &= rest - 1
                if block[at(PHASE, lane)] == phase:
                    chosen |= 1 << lane
                    begin = jobs.stops[notes[SAMPLE, lane], phase]
                    end = jobs.stops[notes[SAMPLE, lane], phase + 1]
                    settles = program.settles[phase]
                    if not (settles or -math.inf < begin <= end < math.inf):
                        block[at(STATUS, lane)] = BAD_TIME + FAULT_KINDS * phase
                    block[at(TIME, lane)], block[at(SETTLING, lane)] = begin, settles
                    block[at(NOW, lane)] = 0.0 if settles else begin
                    block[at(END, lane)] = FOREVER if settles else end
            choose(chosen, 1.0)
            complete(FIRST_ACTION + phase, chosen)
            choose(chosen, 0.0)
            entering, settling = entering & ~chosen, settling | chosen * program.settles[phase]
        return settling

    def record(due: int) -> None:
        while due:
            reading = 0
            while due:
                lane = lowest_bit(due)
                due &= due - 1
                reading |= aim(lane) << lane
            complete(READOUT, reading)
            due = reading
            while reading:
                lane = lowest_bit(reading)
                reading &= reading - 1
                job, cursor = notes[JOB, lane], notes[CURSOR, lane]
                for index in range(outputs.shape[2]):
                    outputs[job, cursor, index] = block[at(program.first_output + index, lane)]
                notes[CURSOR, lane] = cursor + 1

    def audit(lane: int, passes: int) -> bool:
        """Whether the job is running away."""
        steps, now = passes - notes[BEGUN, lane], min(block[at(NOW, lane)], block[at(END, lane)])
        earlier, recent, end = marks[EARLIER, lane], marks[RECENT, lane], block[at(END, lane)]
        marks[EARLIER, lane], marks[RECENT, lane] = recent, now
        notes[AUDIT, lane] += steps
        judged = steps >= 4 * program.first_audit and not block[at(SETTLING, lane)]
        return judged and _runaway(steps, earlier, recent, now, end, program.most_steps)

    def finish(lane: int, steps: int) -> bool:
        """Whether the job failed."""
        job, status = notes[JOB, lane], int(block[at(STATUS, lane)])
        results.status[job] = status if status else int(block[at(DOUBT, lane)])
        results.steps[job] = steps
        for cursor in range(0 if status else notes[CURSOR, lane], points):
            for index in range(outputs.shape[2]):
                outputs[job, cursor, index] = math.nan
        if status and job < results.autopsy[0]:
            results.autopsy[0] = job
            for row in range(program.rows):
                results.autopsy[1 + row] = block[at(row, lane)]
        return status != 0

    free, busy, entering, switched = (1 << lanes) - 1, 0, 0, 0
    passes = look = finished = 0
    while True:
        while free:
            lane, job = lowest_bit(free), take_next(jobs.shared)
            free &= free - 1
            while job < len(outputs) and not results.status[job]:
                job, finished = take_next(jobs.shared), finished + 1
            if job < len(outputs):
                start(lane, job)
                notes[BEGUN, lane], notes[AUDIT, lane] = passes, passes + program.first_audit
                busy, entering = busy | 1 << lane, entering | 1 << lane
        if not busy or jobs.shared[STOP]:
            results.progress[0] = finished
            return True
        due = entering | switched
        if due:
            settling = enter(entering)
            choose(due, 1.0)
            complete(FIRE, due)
            complete(RESTART, due)
            choose(due, 0.0)
            complete(BALANCE, settling)
            complete(ADOPT, settling)
        elif passes < look:
            reply = call(ADVANCE, busy, look - passes)
            passes, due = passes + (reply >> 32), reply & busy
            complete(LOCATE, due)
        record(due)

        if passes == look:
            if brief and look:
                return False
            look, done = passes + program.passes_per_look, float(finished)
            for lane in range(lanes):
                if busy >> lane & 1:
                    first, last = (
                        jobs.stops[notes[SAMPLE, lane], 0],
                        jobs.stops[notes[SAMPLE, lane], -1],
                    )
                    if last > first and not block[at(SETTLING, lane)]:
                        done += (min(block[at(NOW, lane)], last) - first) / (last - first)
                    if passes == notes[AUDIT, lane] and audit(lane, passes):
                        block[at(STATUS, lane)], due = RUNAWAY, due | 1 << lane
                    look = min(look, notes[AUDIT, lane])
            results.progress[0] = done

        entering = switched = 0
        while due:
            lane = lowest_bit(due)
            due &= due - 1
            failed, over = block[at(STATUS, lane)], block[at(NOW, lane)] >= block[at(END, lane)]
            if not failed and block[at(EVENT, lane)] < math.inf:
                switched |= 1 << lane
            elif not failed and over and block[at(PHASE, lane)] + 1 < phases:
                entering |= 1 << lane
            elif failed or over:
                if finish(lane, passes - notes[BEGUN, lane]) and jobs.halt_on_fault:
                    jobs.shared[STOP] = 1
                free, busy, finished = free | 1 << lane, busy & ~(1 << lane), finished + 1
        choose(entering | switched, 1.0)
        complete(LAND, entering | switched)
        choose(entering | switched, 0.0)
