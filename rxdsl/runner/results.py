"""The results of a run, by analysis."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rxdsl.analyses.common import catalogue
from rxdsl.diagnostics import choose_from, listing, mistake
from rxdsl.lazy_modules import xarray
from rxdsl.results import folder
from rxdsl.results.blocks import Block, Caution, Document, Finding, Section
from rxdsl.runner.cases import one_case, report_cases
from rxdsl.runner.comparison import comparisons


class Results(Mapping[str, "xarray.Dataset"]):
    """Maps each analysis's name to an `xarray.Dataset`. `record` says how the run was made."""

    def __init__(
        self,
        datasets: Mapping[str, xarray.Dataset],
        record: Mapping[str, Any],
        model: Sequence[Block] = (),
    ) -> None:
        self._datasets, self.record, self._model = dict(datasets), record, model

    def __getitem__(self, name: str) -> xarray.Dataset:
        if name not in self._datasets:
            raise KeyError(f"no analysis `{name}`: {choose_from(str(name), self._datasets)}")
        return self._datasets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __repr__(self) -> str:
        lines = [f"Results of {self.record['title']!r}"]
        for section in self.document().analyses:
            lines.append(f"  {section.name} = {section.call}")
            lines += [f"    {b.text}" for b in section.blocks if isinstance(b, Finding | Caution)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from rxdsl.report.page import fragment

        return fragment(self.document())

    def chains(self, name: str, case: str | None = None) -> xarray.Dataset:
        """A posterior as ArviZ takes it: a variable for each parameter, by `chain` and `draw`."""
        if "chain" not in (result := self[name]):
            raise mistake("wrong-kind", f"`{name}` is not the result of `abc` or `mcmc`")
        if "case" in result.dims:
            if case not in (labels := [str(label) for label in result["case"].values]):
                raise mistake("argument", f"`case` has to be one of {listing(labels)}")
            result = one_case(result, labels.index(case))
        chain = result["chain"].values
        length = int(np.bincount(chain).min())
        table = np.array(
            [result["draws"].values[chain == one][:length] for one in np.unique(chain)]
        )
        variables = {
            str(key): (("chain", "draw"), table[..., i])
            for i, key in enumerate(result["parameter"].values)
        }
        return xarray.Dataset(variables, {"chain": np.unique(chain), "draw": np.arange(length)})

    def document(self) -> Document:
        record = self.record
        compared = comparisons(self)
        sections = [_section(name, result, compared.get(name, [])) for name, result in self.items()]
        sections += [
            Section(
                name, "no result", [Caution(f"This analysis failed: {why[0].lower()}{why[1:]}")]
            )
            for name, why in record.get("failed", {}).items()
        ]
        changed = [f"--set {name}={value!r}" for name, value in record["set"].items()]
        command = ["rxdsl run", next(iter(record["sources"])), f"--seed {record['seed']}", *changed]
        facts = {
            "Command": " ".join(command),
            "Seed": str(record["seed"]),
            "Versions": ", ".join(
                f"{name} {version}" for name, version in record["versions"].items()
            ),
            **{f"SHA-256 of {name}": digest for name, digest in record["data"].items()},
        }
        return Document(record["title"], sections, self._model, facts, record["sources"])


def blocks_of(result: xarray.Dataset) -> list[Block]:
    report = catalogue.find(result.attrs["method"]).module.report
    return report_cases(result, report) if "case" in result.dims else report(result)


def _section(name: str, result: xarray.Dataset, more: list[Block]) -> Section:
    cautions = [Caution(text) for text in result.attrs["warnings"].splitlines()]
    blocks = blocks_of(result)
    if "at" in result.attrs:
        blocks.append(Finding(f"This is at `{result.attrs['at']}`.", minor=True))
    return Section(name, result.attrs["call"], [*blocks, *more, *cautions])


def open_results(path: str | PathLike[str]) -> Results:
    """Read a results folder. Nothing in it is run as code."""
    place = Path(path)
    summary = folder.read_summary(place)
    if summary is None:
        raise mistake(
            "results", f"`{place}` is not a results folder: it has no `{folder.SUMMARY}` from rxdsl"
        )
    entries = summary["analyses"].items()
    for file in (
        one["file"] for _, one in entries if one["sha256"] != folder.digest(place, one["file"])
    ):
        message = f"`{place / file}` is missing, or is not the file that rxdsl wrote"
        raise mistake("results", message, hint="run the study again")
    return Results(
        {name: folder.read_dataset(place, entry["file"]) for name, entry in entries}, summary
    )
