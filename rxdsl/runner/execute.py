"""Runs the analyses of a study that have no current result, and saves each as it finishes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rxdsl.analyses.common import catalogue
from rxdsl.analyses.common.context import Bound, Options, Run
from rxdsl.analyses.common.doubts import doubts_of
from rxdsl.analyses.common.fits import against_data
from rxdsl.diagnostics import Diagnostic, SimulationError, StudyError, listing
from rxdsl.report import studio
from rxdsl.results import folder
from rxdsl.results.blocks import Caution, Curves
from rxdsl.runner.cases import for_each_case
from rxdsl.runner.describe import describe
from rxdsl.runner.keys import call_text, keys_of, versions
from rxdsl.runner.plan import Plan
from rxdsl.runner.results import Results, blocks_of
from rxdsl.runner.store import Store
from rxdsl.runtime.checkpoints import checkpoints_in
from rxdsl.runtime.preflight import require_room

if TYPE_CHECKING:
    from xarray import Dataset

Progress = Callable[[str, float], None]


@dataclass
class Execution:
    plan: Plan
    seed: int
    workers: int | None
    progress: Progress
    notify: Callable[[str], None]
    replanned: Callable[[Mapping[str, float]], Plan]  # with other declared values
    _datasets: dict[str, Dataset] = field(default_factory=dict)
    _failed: dict[str, str] = field(default_factory=dict)
    _errors: list[StudyError] = field(default_factory=list)

    def run(self, out: Path | None, only: Iterable[str] | None, fresh: bool) -> Results:
        """If an analysis fails, the error carries the `results` of the others."""
        chosen = self.plan.select(only)
        if out is None:
            self._work(chosen, None)
            results = Results(self._datasets, self._record(), describe(self.plan.resolved))
        else:
            keys = keys_of(self.plan, self.seed)
            stems = folder.file_stems(keys)
            files = (f"{stems[bound.name]}.nc" for bound in chosen)
            folder.require_writable(out, [folder.REPORT, folder.SUMMARY, *files])
            with folder.locked(out):
                record = {key: part for key, part in self._record().items() if key != "failed"}
                anew = [bound.name for bound in chosen if fresh]
                self._work(chosen, store := Store(out, record, keys, anew, self.notify))
                results = self._reported(store)
                self._errors += store.lock_errors
        if not self._errors:
            return results
        failed_at_run_time = any(isinstance(error, SimulationError) for error in self._errors)
        kind = SimulationError if failed_at_run_time else StudyError
        error = kind(*(found for one in self._errors for found in one.diagnostics))
        error.results = results
        raise error

    def _work(self, chosen: list[Bound], store: Store | None) -> None:
        if store and (reused := [one.name for one in chosen if one.name in store.current]):
            self.notify(f"Reusing {listing(reused, most=12)}.")
        ahead = store and studio.is_open() and any(one.name not in store.current for one in chosen)
        if ahead:
            studio.prepare([Curves("", [], "", "")])  # so that it is ready for the first
        for bound in chosen:
            if store and bound.name in store.current:
                self._datasets[bound.name] = store.read(bound.name)
            elif missing := [need for need in bound.needs if need in self._failed]:
                self._failed[bound.name] = f"It needs {listing(missing)}."
            elif (result := self._attempted(bound, store)) is not None:
                self._datasets[bound.name] = result
                if store:
                    store.add(bound.name, result)
            if ahead and bound.name in self._datasets:
                studio.prepare(blocks_of(self._datasets[bound.name]))

    def _attempted(self, bound: Bound, store: Store | None) -> Dataset | None:
        if store and (recovered := store.recovered(bound.name)) is not None:
            self.notify(f"Reusing `{bound.name}`.")
            return recovered
        journal = store and store.journal(bound.name)
        if journal and journal.names:
            self.notify(f"Resuming `{bound.name}` from its checkpoints.")
        elif store and store.earlier:
            self.notify(f"Running `{bound.name}`: {store.why_run(bound.name)}.")
        try:
            with checkpoints_in(journal) if journal else nullcontext():
                return self._computed(bound)
        except MemoryError:
            error: StudyError = SimulationError(
                Diagnostic("memory", "this machine ran out of memory")
            )
        except StudyError as found:
            if any(one.code in ("results", "cluster") for one in found.diagnostics):
                raise  # no fault of this analysis
            error = found
        self._errors.append(error.at(bound.span))
        self._failed[bound.name] = "; ".join(one.message for one in error.diagnostics) + "."
        return None

    def _computed(self, bound: Bound) -> Dataset:
        options, resolved = bound.options or Options({}), self.plan.resolved
        run = Run(
            bound.name,
            resolved.model,
            self.plan.outcomes,
            self.seed,
            self.workers,
            self._datasets,
            partial(self.progress, bound.name),
            options,
            bound.needs,
            {},
        )
        moved = {key.value: x for key, x in bound.at.values(run).items()} if bound.at else {}
        if moved:
            plan = self.replanned(moved)
            run = replace(run, model=plan.resolved.model, outcomes=plan.outcomes)
            bound = plan.analyses[bound.name]
        require_room(bound.arguments.get("samples") or 0, 1, len(options.priors))
        run.progress(0.0)
        compute = partial(catalogue.method(bound.method).compute, **bound.arguments)
        result = for_each_case(run, options.cases, compute) if options.cases else compute(run)
        warnings = [*result.attrs["warnings"].splitlines(), *doubts_of(run, bound, result)]
        run.progress(1.0)
        return result.assign_attrs(
            {"at": ", ".join(f"{name} = {x:.6g}" for name, x in moved.items())} if moved else {},
            warnings="\n".join(warnings),
            method=bound.method,
            call=call_text(resolved.calls[bound.name]),
        )

    def _reported(self, store: Store) -> Results:
        record, blocks = self._record(), describe(self.plan.resolved, self._is_pathwise)
        if stale := [
            n for n in store.keys if n in store.earlier and n not in (*store.current, *self._failed)
        ]:
            self.notify(f"Out of date, and left out of the report: {listing(stale, most=12)}.")
        if store.is_reported(self._failed):
            said = [Caution(text) for text in store.summary["cautions"]]
            known = [block for block in blocks if isinstance(block, Caution)]
            return Results(self._datasets, record, [*(c for c in said if c not in known), *blocks])
        blocks = [*against_data(self.plan.outcomes, self.workers), *blocks]
        everything = {
            name: self._datasets[name] if name in self._datasets else store.read(name)
            for name in self.plan.resolved.calls
            if name in store.current
        }
        store.report(Results(everything, record, blocks))
        return Results(self._datasets, record, blocks)

    @property
    def _is_pathwise(self) -> bool:
        return any(
            one.method in ("pathwise_fim", "entropy_rate") for one in self.plan.analyses.values()
        )

    def _record(self) -> Mapping[str, Any]:
        resolved = self.plan.resolved
        return {
            "title": resolved.model.settings.title,
            "seed": self.seed,
            "set": dict(resolved.overrides),
            "versions": dict(versions()),
            "sources": dict(resolved.texts),
            "data": dict(resolved.data),
            "failed": self._failed,
        }
