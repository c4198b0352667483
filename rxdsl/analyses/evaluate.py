"""An outcome at one set of values."""

from typing import TYPE_CHECKING, Any

from rxdsl.analyses.common.context import Run
from rxdsl.analyses.common.ensembles import OfOutcome, RowAxis
from rxdsl.analyses.common.points import DECLARED, AtPoint
from rxdsl.analyses.common.space import Space
from rxdsl.results.blocks import Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import between, dataset, plus_minus, read
from rxdsl.stats.samples import mean_and_spread

if TYPE_CHECKING:
    from xarray import Dataset

REPEATS = 32


def evaluate(run: Run, outcome: OfOutcome, at: AtPoint = DECLARED) -> Dataset:
    """Work out an outcome, such as `loglik()` or a forecast, at one set of values.

    - `at`: `declared`, a fit, a posterior (for its most central draw), or `values(k = 2)`.

    The result holds the `value`. A random outcome is worked out 32 times: `value` is then their
    mean, and `sd` their scatter.
    """
    space, given = Space(run, outcome), at.values(run)
    values = space.at(given, None).value
    variables: dict[str, tuple[str, Any]] = {
        "value": (outcome.dims, outcome.squeezed(values[0], 0))
    }
    if space.stochastic:
        values = outcome.squeezed(space.at(given, REPEATS).value, 1)
        mean, spread = mean_and_spread(values)
        variables = {"value": (outcome.dims, mean), "sd": (outcome.dims, spread)}
    coords, attrs = outcome.labels()
    return dataset(variables, coords, [], point=at.description, **attrs)


def report(result: Dataset) -> list[Block]:
    name, random = result.attrs["outcome"], "sd" in result
    value, error = read(result, "value") if random else (result["value"].values, None)
    lead = f"At {result.attrs['point']}, `{name}`"
    if "row" not in result.dims:
        said = f"{float(value):.7g}"
        if error is not None:
            said = (
                f"{plus_minus(value, error)}, and scatters "
                f"by {float(result['sd']):.2g} from run to run"
            )
        return [Finding(f"{lead} is {said}.")]
    axis = RowAxis.in_result(result)
    blocks: list[Block] = [Finding(f"{lead} lies between {between(value.min(), value.max())}.")]
    if axis.kinds:
        rows = list(axis.kinds.values())
        column = Column(name, value[rows], None if error is None else error[rows])
        return [*blocks, Table(name, [Column("condition", list(axis.kinds)), column])]
    lines = [
        Line(label, axis.x[rows], value[rows], None if error is None else error[rows])
        for label, rows in axis.shown()
    ]
    return [*blocks, Curves(name, lines, axis.name, name, axis.log)]
