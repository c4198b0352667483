"""The public Study."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

import rxdsl
from rxdsl.diagnostics import Problems, Source, mistake, use_default_span
from rxdsl.formats.readers import is_foreign, read_foreign
from rxdsl.lazy_modules import xarray
from rxdsl.model.census import within_limits
from rxdsl.model.experiment import Observe
from rxdsl.model.resolve import resolve
from rxdsl.model.sources import as_source, read_source
from rxdsl.output_files import report_write_errors, write_files_atomically
from rxdsl.results.blocks import Block, Document
from rxdsl.runner.describe import describe
from rxdsl.runner.plan import make_plan
from rxdsl.runtime import direct

FilePath = str | os.PathLike[str]


def load(path: FilePath) -> Study:
    """Read a .rxn, SBML, .net or PEtab file. Mistakes raise one `StudyError` that lists all."""
    return Study(read_source(Path(path)), Path(path).parent)


def parse(text: str, folder: FilePath = ".") -> Study:
    """Read a study from its text. The files that it names are looked for in `folder`."""
    return Study(within_limits(as_source("<study>", text)), Path(folder))


class Study:
    """A checked model with its experiments and analyses. It never changes."""

    __slots__ = ("_folder", "_plan", "_resolved", "_source")

    def __init__(
        self, source: Source, folder: Path, values: Mapping[str, float] | None = None
    ) -> None:
        problems = Problems()
        self._source, self._folder = source, folder.absolute()
        self._resolved = resolve(source, folder, problems, values or {}, read_foreign)
        self._plan = make_plan(self._resolved, problems)
        with use_default_span(self._resolved.model.settings.span):
            problems.raise_if_any()

    @property
    def title(self) -> str:
        return self._resolved.model.settings.title

    @property
    def species(self) -> tuple[str, ...]:
        return tuple(self._resolved.model.species)

    @property
    def parameters(self) -> dict[str, float]:
        """The declared values, without parameters that follow others."""
        model = self._resolved.model
        return {name: model.parameters[name].value.value for name in model.free_parameters}

    @property
    def analyses(self) -> tuple[str, ...]:
        return tuple(self._resolved.calls)

    @property
    def has_data(self) -> bool:
        return any(experiment.comparisons for experiment in self._resolved.experiments.values())

    def spelling(self, identifier: str) -> str:
        """What formulas call an imported id. Only a reserved word differs, by a trailing `_`."""
        return self._resolved.spelling(identifier)

    def with_values(self, values: Mapping[str, float]) -> Study:
        """A copy with other values of parameters, inputs or initial amounts."""
        if direct.Given.read(self._resolved, values).samples is not None:
            raise mistake("value", "`with_values` takes one number for each name")
        numbers = {self._resolved.spelling(name): float(value) for name, value in values.items()}
        return Study(self._source, self._folder, {**self._resolved.overrides, **numbers})

    def describe(self) -> list[Block]:
        """The equations, and the structure derived from them."""
        return describe(self._resolved)

    def run(
        self,
        out: FilePath | None = None,
        only: Iterable[str] | None = None,
        seed: int | None = None,
        workers: int | None = None,
        *,
        fresh: bool = False,
        client: Any = None,
        progress: Callable[[str, float], None] | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> rxdsl.Results:
        """Run the analyses, or `only` some and what they need.

        Nothing is written without `out`. Results there that are still current are reused, and
        `notify` hears why others are not. A Dask `client` gets the simulations.
        """
        from rxdsl.runner.execute import Execution
        from rxdsl.runtime.cluster import sent_to

        execution = Execution(
            self._plan,
            self._seed(seed),
            _workers(workers),
            progress or (lambda name, fraction: None),
            notify or (lambda text: None),
            lambda values: self.with_values(values)._plan,
        )
        if client is not None and not client.nthreads():
            execution.notify("The cluster has no worker yet; simulations will wait for one.")
        with sent_to(client):
            return execution.run(
                None if out is None else Path(out), [only] if isinstance(only, str) else only, fresh
            )

    def simulate(
        self,
        times: ArrayLike,
        engine: str = "ode",
        parameters: Mapping[str, ArrayLike] | None = None,
        outputs: Iterable[str] | None = None,
        replicates: int = 1,
        seed: int | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        workers: int | None = None,
    ) -> xarray.DataArray:
        """Run the model from t = 0 and read `outputs`, by default every species, at `times`.

        `parameters` gives numbers, or equally long arrays, to parameters, inputs and species. The
        dimensions are (`sample`, `replicate`, `time`, `output`): the first only with arrays, and
        the second only for `ssa`. With arrays a failed run is NaN and its `status` says why;
        otherwise it raises `SimulationError`.
        """
        return direct.simulate(
            self._resolved,
            times,
            engine,
            parameters,
            outputs,
            replicates,
            self._seed(seed),
            (rtol, atol),
            _workers(workers),
        )

    def steady_state(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        outputs: Iterable[str] | None = None,
        workers: int | None = None,
    ) -> xarray.DataArray:
        """The stable state that the model reaches from its initial one, by (`sample`, `output`)."""
        return direct.steady_state(self._resolved, parameters, outputs, _workers(workers))

    def evaluate(
        self,
        outcome: str,
        parameters: Mapping[str, ArrayLike] | None = None,
        workers: int | None = None,
    ) -> xarray.DataArray:
        """A formula of parameters and results, such as `"loglik()"`, by (`sample`, `row`)."""
        return direct.evaluate(
            self._resolved, self._plan.outcomes, outcome, parameters, _workers(workers)
        )

    def compile(self, path: FilePath) -> None:
        """Write the model as a module that needs only numpy and numba."""
        from rxdsl.codegen.module import MARK, write_module
        from rxdsl.runtime.solver_source import write_solver_source

        target, resolved = Path(path), self._resolved
        steps = (step for experiment in resolved.experiments.values() for step in experiment.steps)
        observed = [step.name for step in steps if isinstance(step, Observe)]
        folder = Path(os.path.relpath(self._folder, target.absolute().parent)).as_posix()
        own = self._source.text
        source = f'include "{Path(self._source.name).name}"\n' if is_foreign(self._source) else own
        solver = write_solver_source(resolved.model)
        text = write_module(resolved.model, observed, source, folder, solver)
        with report_write_errors(target):
            if target.is_file() and not MARK.encode().startswith(target.read_bytes()[: len(MARK)]):
                raise mistake(
                    "output",
                    f"`{target}` exists, and rxdsl did not write it",
                    hint="move it, or choose another name",
                )
        write_files_atomically({target: text.encode()})

    def convert(self, path: FilePath, force: bool = False) -> list[Path]:
        """Write the model as SBML, or an imported one as .rxn. Returns the files written."""
        from rxdsl.formats.convert import convert

        origin = Path(self._source.name).name if is_foreign(self._source) else None
        return convert(self._resolved, origin, Path(path), force)

    def __repr__(self) -> str:
        model = self._resolved.model
        return (
            f"<Study {self.title!r}: {len(model.species)} species, "
            f"{len(model.reactions)} reactions, {len(self.analyses)} analyses>"
        )

    def _repr_html_(self) -> str:
        from rxdsl.report.page import fragment

        return fragment(Document(self.title, [], self.describe(), {}, self._resolved.texts))

    def _seed(self, seed: int | None) -> int:
        return self._resolved.model.settings.seed if seed is None else direct.whole(seed, "seed", 0)


def _workers(workers: int | None) -> int | None:
    return None if workers is None else direct.whole(workers, "workers", 1)
