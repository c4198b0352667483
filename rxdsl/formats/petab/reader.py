"""A PEtab problem as its model's sections, with priors and experiments in .rxn text."""

import math
from dataclasses import replace
from pathlib import Path

from rxdsl.diagnostics import Source
from rxdsl.formats.petab.clock import prepare_timing
from rxdsl.formats.petab.experiments import Experiment, Line, arrange
from rxdsl.formats.petab.index import read_index
from rxdsl.formats.petab.problem import Measurement, Reader
from rxdsl.formats.petab.sheets import Sheets
from rxdsl.formats.sbml.reader import open_model, write_sections
from rxdsl.model.imported import Imported
from rxdsl.model.sources import read_source


def read(source: Source, folder: Path) -> Imported:
    return read_with_rows(source, folder)[0]


def read_with_rows(
    source: Source, folder: Path
) -> tuple[Imported, list[Measurement], dict[str, list[Line]]]:
    """Also the measurements in their order, and the rows of each experiment."""
    index = read_index(source)
    ((name, span),) = index.files["model"]
    draft, elements = open_model(read_source(folder / name, span), (folder / name).parent)
    draft.record(folder / Path(source.name).name, source.text.encode())
    problem = Reader(index, Sheets(folder, draft.digests), draft, elements).read()

    schedules = (measurement.protocol.periods for measurement in problem.measurements)
    restart_times = (periods[1][0] for periods in schedules if periods[0][0] == -math.inf)
    timing = prepare_timing(draft, elements, restart_times)
    priors = "".join(f"  {key} ~ {prior}\n" for key, prior in problem.priors.items())
    parts, tables, rows = [f"priors {{\n{priors}}}\n"] * bool(priors), {}, {}
    for shape, lines in arrange(problem.measurements, elements.variables).items():
        title = draft.fresh(shape.name)
        experiment = Experiment(shape, lines, elements.variables, timing)
        parts.append(experiment.text(title, f"{title}.csv"))
        tables[f"{title}.csv"], rows[title] = experiment.table(), lines
    script = Source(f"{source.name} as .rxn", "\n".join(parts))
    imported = write_sections(draft, elements, problem.targets)
    tables_of_script = {(script, file): content for file, content in tables.items()}
    return replace(imported, script=script, tables=tables_of_script), problem.measurements, rows
