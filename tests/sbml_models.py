"""Small SBML models from a few lines of text, built with libSBML and not with our own writer."""

import libsbml

import rxdsl


def _math(element, text):
    assert element.setMath(libsbml.parseL3Formula(text)) == 0, text


def _terms(side):
    for term in filter(None, map(str.strip, side.split("+"))):
        *count, name = term.split()
        yield name, count[0] if count else "1"


def sbml(
    species=None,
    reactions=(),
    parameters=None,
    compartments=None,
    rules=None,
    events=(),
    level=(3, 2),
    edit=None,
):
    """`species` maps `"A"` (an amount), `"[A]"` or `"$[A] in nucleus"` (boundary) to values.

    A reaction is `"id: 2 A -> B; law; local = 1"`. `rules` maps `"x"`, `"x'"` or `"x(0)"` to formulas.
    An event is a trigger, its assignments, and options.
    """
    document = libsbml.SBMLDocument(*level)
    model, rules = document.createModel(), rules or {}
    changed = {name.rstrip("'") for name in rules} | {name for event in events for name in event[1]}
    for name, size in (compartments or {"cell": 1}).items():
        one = model.createCompartment()
        one.setId(name), one.setSize(size), one.setConstant(name not in changed)
    for written, value in (species or {}).items():
        name, _, place = written.partition(" in ")
        one = model.createSpecies()
        one.setId(name.strip("$[]")), one.setCompartment(place or model.getCompartment(0).getId())
        one.setHasOnlySubstanceUnits("[" not in name), one.setBoundaryCondition("$" in name)
        one.setConstant(False)
        (one.setInitialConcentration if "[" in name else one.setInitialAmount)(value)
    for name, value in (parameters or {}).items():
        one = model.createParameter()
        one.setId(name), one.setConstant(name not in changed)
        if value is not None:
            one.setValue(value)
    for written in reactions:
        _reaction(model, *written.split(";"))
    for name, text in rules.items():
        if name.endswith("(0)"):
            one = model.createInitialAssignment()
            one.setSymbol(name[:-3])
        else:
            one = model.createRateRule() if name.endswith("'") else model.createAssignmentRule()
            one.setVariable(name.rstrip("'"))
        _math(one, text)
    for event in events:
        _event(model, *event)
    if edit:
        edit(model)
    return libsbml.writeSBMLToString(document)


def _reaction(model, head, law=None, *local):
    name, equation = head.split(":")
    one = model.createReaction()
    one.setId(name), one.setReversible("<->" in equation), one.setFast(False)
    left, right = equation.replace("<->", "->").split("->")
    for side, create in ((left, one.createReactant), (right, one.createProduct)):
        for species, count in _terms(side):
            term = create()
            term.setSpecies(species), term.setConstant(False)
            term.setId(count) if count.isidentifier() else term.setStoichiometry(float(count))
    if law:
        _math(one.createKineticLaw(), law)
    for key, value in (text.split("=") for text in local):
        parameter = one.getKineticLaw().createParameter()
        parameter.setId(key.strip()), parameter.setValue(float(value))


def _event(model, trigger, assignments, options=None):
    one, options = model.createEvent(), options or {}
    one.setUseValuesFromTriggerTime(True)
    _math(one.createTrigger(), trigger)
    one.getTrigger().setInitialValue(True), one.getTrigger().setPersistent(True)
    for key, text in options.items():
        _math(getattr(one, f"create{key.title()}")(), text)
    for name, text in assignments.items():
        assignment = one.createEventAssignment()
        assignment.setVariable(name), _math(assignment, text)


def imported(folder, *parts, rest=None, **named):
    """The model alone, or included in a study that has the `rest`."""
    (folder / "model.xml").write_text(sbml(*parts, **named), encoding="utf-8")
    if rest is None:
        return rxdsl.load(folder / "model.xml")
    return rxdsl.parse(f'include "model.xml"\n{rest}'.replace(";", "\n"), folder)
