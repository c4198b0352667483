"""The study settings that follow from an SBML model's title and units."""

import math
from typing import Any

import libsbml

from rxdsl.formats.sbml.annotations import read_annotation
from rxdsl.formats.sbml.elements import Elements
from rxdsl.model.expr import ONE, ZERO, Expr, symbol, symbols
from rxdsl.model.network import AVOGADRO, MOLAR

TIME_LABELS = {1e-3: "ms", 1.0: "s", 60.0: "min", 3600.0: "h", 86400.0: "days"}


def settings_of(model: Any, notes: list[str]) -> dict[str, str]:
    title = " ".join((model.getName() or model.getId()).split())
    settings = {"title": title} if title else {}
    kind, seconds = _unit(model, model.getTimeUnits() or "time")
    if kind == "second" and seconds in TIME_LABELS:
        settings["time"] = TIME_LABELS[seconds]
    species = [one for one in model.getListOfSpecies() if not one.getBoundaryCondition()]
    default = model.getSubstanceUnits() or "substance"
    units = {_unit(model, name) for name in {one.getSubstanceUnits() or default for one in species}}
    if units == {("item", 1.0)}:
        settings["amounts"] = "molecules"
    elif len(units) == 1 and (unit := next(iter(units)))[0] == "mole":
        settings["declared_amounts"] = f"`amounts = M` and `volume = {unit[1]:g}`"
    elif units == {(None, 1.0)} and all(
        one.isSetInitialAmount() and one.getInitialAmount().is_integer() for one in species
    ):
        settings["amounts"] = "molecules"
        notes.append("The amounts have no unit and are whole numbers, so they count as molecules.")
    return settings


def restore_settings(model: Any, elements: Elements) -> dict[str, str | float]:
    """The `amounts` and `volume` that an export recorded, if the model still agrees with them.

    An export in molecule counts is converted back to concentrations, in `elements`.
    """
    recorded = read_annotation(model)
    amounts = recorded.get("amounts", "")
    try:
        volume = float(recorded.get("volume", "1"))
    except ValueError:
        return {}
    if amounts not in MOLAR or not 0 < volume < math.inf:
        return {}
    if "scale" in recorded:
        omega = volume * MOLAR[amounts] * AVOGADRO
        if not _remove_scale(elements, symbol(recorded["scale"]), omega):
            return {}
    else:
        kind, moles = _unit(model, model.getSubstanceUnits())
        if kind != "mole" or not math.isclose(moles, MOLAR[amounts] * volume):
            return {}
    return {"amounts": amounts, "volume": volume} if "volume" in recorded else {"amounts": amounts}


def _remove_scale(elements: Elements, scale: Expr, omega: float) -> bool:
    """Give the compartment `scale` a size of 1, if that changes no concentration."""
    compartment = elements.variables.get(scale)
    if not (compartment and compartment.start and compartment.start.op == "number"):
        return False
    if compartment.rule or compartment.rate or not math.isclose(compartment.start.value, omega):
        return False
    species = [variable for variable in elements.variables.values() if variable.kind == "species"]
    if not all(variable.concentration and variable.compartment is scale for variable in species):
        return False
    fluxes = {scale: ONE, ZERO: ZERO}
    for reaction in elements.reactions:
        if reaction.law.op == "mul" and reaction.law.args[1] is scale:
            fluxes[reaction.law] = reaction.law.args[0]
        elif reaction.law.op == "neg" and reaction.law.args[0] is scale:
            fluxes[reaction.law] = -ONE
        elif reaction.law not in fluxes:
            return False
    laws = {reaction.law for reaction in elements.reactions}
    if scale in symbols(*fluxes.values(), *(set(elements.formulas()) - laws)):
        return False
    for reaction in elements.reactions:
        reaction.law = fluxes[reaction.law]
    compartment.start = ONE
    return True


def _unit(model: Any, name: str) -> tuple[str | None, float]:
    """A base unit and its multiple. The kind is None if the model does not say."""
    definition = model.getUnitDefinition(name)
    if definition is None and name == "substance" and model.getLevel() < 3:
        return "mole", 1.0  # built in; Level 3 has no default units
    if definition is None:
        return (None if name in ("substance", "time") else name), 1.0
    if definition.getNumUnits() != 1 or definition.getUnit(0).getExponentAsDouble() != 1:
        return name, 1.0
    unit = definition.getUnit(0)
    multiple = unit.getMultiplier() * 10.0 ** max(-300, min(unit.getScale(), 300))
    return libsbml.UnitKind_toString(unit.getKind()), multiple
