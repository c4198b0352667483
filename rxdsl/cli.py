"""The `rxdsl` command."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import click

from rxdsl.diagnostics import SimulationError, StudyError, choose_from, mistake, printable
from rxdsl.resources import available_cores, shipped
from rxdsl.version import __version__

FAILED, MISTAKE, INTERRUPTED = 1, 2, 130

STARTER = """write a .rxn file such as this; `rxdsl check {file}` lists the names
    include "{file}"
    experiment e {{
      run until 100
      observe top = peak({name})
    }}
    analysis ranking = elasticity(e.top)"""

PATH = click.Path(path_type=Path, readable=False)


def _utf8(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED if isinstance(error, SimulationError) else MISTAKE)
    except MemoryError:
        print("error[memory]: this machine ran out of memory", file=sys.stderr)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)  # a normal exit would wait for a thread that is compiling


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="rxdsl %(version)s")
def app() -> None:
    """Sensitivity and uncertainty studies of reaction networks, from one .rxn file."""


@app.command()
@click.argument("study", type=PATH)
@click.option(
    "--out", type=PATH, metavar="DIR", help="The results folder [default: STUDY.results]."
)
@click.option(
    "--only", multiple=True, type=_utf8, metavar="NAME", help="Run this analysis and what it needs."
)
@click.option(
    "--set",
    "values",
    multiple=True,
    type=_utf8,
    metavar="NAME=VALUE",
    help="Change a declared value.",
)
@click.option("--seed", type=int, metavar="N", help="Replace the study's seed.")
@click.option("--workers", type=int, metavar="N", help="Threads [default: every core].")
@click.option("--scheduler", metavar="ADDRESS", help="Send the simulations to this Dask scheduler.")
@click.option("--fresh", is_flag=True, help="Reuse no earlier result or checkpoint.")
def run(
    study: Path,
    out: Path | None,
    only: tuple[str, ...],
    values: tuple[str, ...],
    seed: int | None,
    workers: int | None,
    scheduler: str | None,
    fresh: bool,
) -> None:
    """Run a study's analyses and write a report."""
    with _reporting():
        from rich.console import Console

        from rxdsl.report.progress import Bars
        from rxdsl.report.studio import drawing_aside
        from rxdsl.report.terminal import show_summary
        from rxdsl.results.folder import REPORT
        from rxdsl.runtime.cluster import connected
        from rxdsl.study import load

        loaded = load(study)
        if values:
            loaded = loaded.with_values(dict(map(_assignment, values)))
        if not loaded.analyses and not loaded.has_data:
            hint = "add one, such as `analysis paths = simulate(…)`; `rxdsl explain` lists them"
            if study.suffix != ".rxn":
                hint = STARTER.format(file=study.name, name=[*loaded.species, "X"][0])
            raise mistake("nothing-to-run", f"`{study}` has no analysis", hint=hint)
        folder = out or study.with_suffix(".results")
        names = [name.strip() for given in only for name in given.split(",")] if only else None
        results = None
        is_report_current = True
        try:
            aside = drawing_aside() if (workers or available_cores()) > 1 else nullcontext()
            with connected(scheduler) as client, Bars(Console(stderr=True)) as bars, aside:
                hooks = {"progress": bars.update, "notify": bars.say, "client": client}
                results = loaded.run(folder, names, seed, workers, fresh=fresh, **hooks)
        except StudyError as error:
            results = error.results or None
            is_report_current = all(one.code != "results" for one in error.diagnostics)
            raise
        finally:
            if results is not None:
                show_summary(results.document(), Console())
            if results is not None and is_report_current:
                print(printable(f"\nReport: {folder / REPORT}"), flush=True)


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise mistake(
            "value", f"`--set {text}` is not NAME=NUMBER", hint="as in `--set k=0.5`"
        ) from None


@app.command()
@click.argument("study", type=PATH)
def check(study: Path) -> None:
    """Report every mistake in a study, or show what it means. Nothing is run."""
    with _reporting():
        from rich.console import Console

        from rxdsl.report.terminal import show_blocks
        from rxdsl.study import load

        show_blocks(load(study).describe(), Console())
        print(printable(f"\n{study}: no errors"))


@app.command("compile")
@click.argument("study", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="[default: STUDY.py]")
def compile_(study: Path, output: Path | None) -> None:
    """Write the model as a Python module that needs only numpy and numba."""
    with _reporting():
        from rxdsl.study import load

        loaded = load(study)
        target = output or study.with_suffix(".py")
        loaded.compile(target)
        print(printable(f"Wrote {target}"))


@app.command()
@click.argument("source", metavar="IN", type=PATH)
@click.argument("target", metavar="OUT", type=PATH)
@click.option("--force", is_flag=True, help="Replace files that exist.")
def convert(source: Path, target: Path, force: bool) -> None:
    """Write SBML, .net or PEtab as a .rxn file, or a model as SBML."""
    with _reporting():
        from rxdsl.study import load

        for path in load(source).convert(target, force=force):
            print(printable(f"Wrote {path}"))


@app.command()
@click.argument("folder", type=PATH)
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Processes [default: every core]."
)
def conformance(folder: Path, workers: int | None) -> None:
    """Run a public test suite, and count the cases that are right, refused and wrong."""
    with _reporting():
        from rxdsl.conformance.suites import RESULTS, verdicts

        counts = dict.fromkeys(RESULTS, 0)
        for verdict in verdicts(folder, workers):
            counts[verdict.result] += 1
            if verdict.result != "right":
                print(printable(f"{verdict.result:8} {verdict.case}: {verdict.why}"), flush=True)
        print(
            ", ".join(f"{n} {result}" for result, n in counts.items() if n or result != "unjudged")
        )
        sys.exit(FAILED if counts["wrong"] else 0)


@app.command()
@click.argument("analysis", required=False)
def explain(analysis: str | None) -> None:
    """Show the manual of an analysis, or list them."""
    with _reporting():
        from rxdsl.analyses.common import catalogue

        if analysis:
            method = catalogue.find(analysis)
            print(f"{method.usage}\n\n{method.manual}")
        else:
            _show_list({name: catalogue.method(name).manual for name in catalogue.METHODS})


@app.command()
@click.argument("example", required=False)
def new(example: str | None) -> None:
    """Copy a shipped study, with its data, into this folder, or list them."""
    with _reporting():
        home = shipped("studies")
        texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(home.glob("*.rxn"))}
        if example is None:
            _show_list({name: text.removeprefix("# ") for name, text in texts.items()})
            return
        name = example.removesuffix(".rxn")
        if name not in texts:
            raise mistake(
                "unknown-name", f"there is no example `{name}`", hint=choose_from(name, texts)
            )
        named = (
            quoted
            for quoted in re.findall(r'"([^"\n]+)"', texts[name])
            if (home / quoted).is_file()
        )
        _copy(home, [f"{name}.rxn", *named])
        print(f"Wrote {name}.rxn. Next: rxdsl run {name}.rxn")


def _copy(home: Path, names: list[str]) -> None:
    from rxdsl.output_files import report_write_errors, write_files_atomically

    files = {Path(name): (home / name).read_bytes() for name in names}
    for path, content in files.items():
        with report_write_errors(path):
            if path.exists() and path.read_bytes() != content:
                raise mistake(
                    "output", f"`{path}` exists already", hint="move it, or use another folder"
                )
    write_files_atomically(files)


def _show_list(texts: dict[str, str]) -> None:
    width = max(map(len, texts))
    for name, text in texts.items():
        print(f"{name:{width}}  {text.splitlines()[0]}")


class _WithoutDask(PathFinder):
    """Where Dask is installed, xarray would spend half a second on importing it."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        hidden = fullname in ("dask", "distributed")
        return None if hidden else super().find_spec(fullname, path, target)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    if not any(word.startswith("--scheduler") for word in sys.argv):
        sys.meta_path[sys.meta_path.index(PathFinder)] = _WithoutDask
    gc.set_threshold(200_000)  # imports and big models make many objects, and little garbage
    try:
        app(prog_name="rxdsl")
    finally:
        gc.freeze()  # spares a last collection at exit
