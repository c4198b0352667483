"""Finds the cases in a folder, and judges each."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from rxdsl.conformance import peer, petab, sbml
from rxdsl.conformance.compare import NoAnswer
from rxdsl.diagnostics import SimulationError, StudyError, mistake

Judge = Callable[[Path], str | None]  # says what is wrong, if anything is
RESULTS = ("right", "refused", "wrong", "unjudged")


@dataclass(frozen=True, slots=True)
class Verdict:
    case: str
    result: Literal["right", "refused", "wrong", "unjudged"]
    why: str = ""


def find_cases(folder: Path) -> list[tuple[Path, Judge]]:
    """Whatever stands beside a model says which suite it is from."""
    cases: list[tuple[Path, Judge]] = []
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".yaml" and not path.stem.endswith("_solution"):
            cases.append((path, petab.judge))
        elif path.suffix == ".xml" and sbml.settings_file(path).is_file():
            cases.append((path, sbml.judge))
        elif path.suffix == ".xml" and not _in_a_case(path.parent):
            cases.append((path, peer.judge))
    if not cases:
        raise mistake("missing-file", f"`{folder}` holds no SBML model and no PEtab problem")
    return cases


@cache
def _in_a_case(folder: Path) -> bool:
    return any(folder.glob("*.yaml")) or any(folder.glob("*-settings.txt"))


def verdicts(folder: Path, workers: int | None) -> Iterator[Verdict]:
    cases = find_cases(folder)
    if any(judge is peer.judge for _, judge in cases):
        peer.require_peer()
    names = [path.relative_to(folder).as_posix() for path, _ in cases]
    if workers == 1:
        yield from map(_verdict, names, cases, strict=True)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(_verdict, names, cases)


def _verdict(name: str, case: tuple[Path, Judge]) -> Verdict:
    """A run that fails counts as wrong: only a message before it is a refusal."""
    path, judge = case
    try:
        fault = judge(path)
    except NoAnswer as error:
        return Verdict(name, "unjudged", str(error))
    except SimulationError as error:
        return Verdict(name, "wrong", error.diagnostics[0].message)
    except StudyError as error:
        return Verdict(name, "refused", error.diagnostics[0].message)
    return Verdict(name, "wrong", fault) if fault else Verdict(name, "right")
