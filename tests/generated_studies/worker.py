"""Runs checks in a child process, so that a crash or a hang costs one case."""

import multiprocessing
import os
import traceback

from .checks import Status, Verdict, run_check

CASES_PER_PROCESS = 200  # compiled kernels stay in memory until the process ends


def serve_checks(connection, is_in_reference):
    # SUNDIALS prints its warnings to the standard streams.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)
    while True:
        kind, seed = connection.recv()
        is_in_reference.value = False
        try:
            verdict = run_check(kind, seed, lambda: setattr(is_in_reference, "value", True))
        except Exception:
            verdict = Verdict(Status.WRONG, traceback.format_exc())
        connection.send(verdict)


class Worker:
    def __init__(self):
        self.process = None

    def start_process(self):
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.is_in_reference = context.RawValue("b", False)
        self.process = context.Process(
            target=serve_checks, args=(child_connection, self.is_in_reference)
        )
        self.process.start()
        child_connection.close()
        self.case_count = 0

    def close(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None

    def run_check(self, kind, seed, timeout):
        if not self.process:
            self.start_process()
        self.connection.send((kind, seed))
        self.case_count += 1
        if not self.connection.poll(timeout):
            return self.abort_check(f"timed out after {timeout:g} s")
        try:
            verdict = self.connection.recv()
        except EOFError:
            return self.abort_check("crashed")
        if self.case_count == CASES_PER_PROCESS:
            self.close()
        return verdict

    def abort_check(self, reason):
        self.close()
        if self.is_in_reference.value:
            return Verdict(Status.UNJUDGED, f"a reference solver {reason}")
        return Verdict(Status.WRONG, f"rxdsl {reason}")
