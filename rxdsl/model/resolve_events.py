"""Resolves what changes a model besides its reactions: `derivatives` and events."""

from typing import Any

from rxdsl.diagnostics import choose_from, mistake
from rxdsl.model.expr import TIME, Expr, depending_on, fold, post_order, symbol
from rxdsl.model.functions import spell_out
from rxdsl.model.network import Event, Quantity
from rxdsl.model.quantities import KINDS, Quantities
from rxdsl.model.scope import as_condition, word
from rxdsl.syntax import tree

FORMULAS = ("delay", "priority")
FLAGS = {
    "persistent": "persistent",
    "initial_value": "initial_value",
    "use_values_from_trigger_time": "values_from_trigger_time",
}


def resolve_derivatives(sections: list[tree.Section], names: Quantities) -> dict[str, Quantity]:
    found: dict[str, Quantity] = {}
    for binding in (item for section in sections for item in section.all(tree.Binding)):
        with names.problems:
            names.scope.find(binding.name, "species")
            if binding.name.name in found:
                raise mistake(
                    "duplicate", f"`{binding.name.name}` has a derivative already", binding.span
                )
            found[binding.name.name] = Quantity(names.momentary(binding.value), binding.span)
    return found


def resolve_events(sections: list[tree.Section], names: Quantities) -> tuple[Event, ...]:
    events = []
    for section in sections:
        failures, options = names.problems.failures, dict[str, Any]()
        assignments: dict[Expr, Expr] = {}
        for step in section.all(tree.Step):
            for binding in step.bindings or [None]:
                with names.problems:
                    key, value = _line(step, binding, names)
                    target: Any = assignments if step.kind == "assign" else options
                    if key in target:
                        raise mistake("duplicate", "this is given twice", (binding or step).span)
                    target[key] = value
        if names.problems.failures > failures or section.damaged:
            continue
        if "trigger" not in options or not assignments:
            names.problems.add(
                "event", "an event needs a `when …` and a `set …`", section.name.span
            )
        else:
            # Without a delay, simultaneous events see one another's changes.
            options.setdefault("values_from_trigger_time", "delay" in options)
            if "initial_value" not in options:
                options["initial_value"] = _is_periodic_equality(options["trigger"], names)
                options["has_default_initial_value"] = True
            events.append(
                Event(section.name.name, assignments=assignments, span=section.name.span, **options)
            )
    return tuple(events)


def _is_periodic_equality(trigger: Expr, names: Quantities) -> bool:
    """Whether a trigger holds at recurring instants, as `mod(t, 24) == 0` does.

    Such an event first fires after one period. Any other fires at the start if it holds there.
    """
    if not any(part.op == "eq" for part in post_order([trigger])):
        return False
    definitions: dict[Expr, Expr] = {}
    for name in names.order:
        if symbol(name) in names.with_time and names.scope.kinds[name] != "species":
            (definitions[symbol(name)],) = fold(
                [names.resolved[name].value], spell_out, definitions
            )
    parts = post_order(fold([trigger], spell_out, definitions))
    timed = depending_on(parts, {TIME})
    wraps = {part for part in timed if part.op in ("floor", "ceil")}
    wrapping = depending_on(parts, wraps)
    return any(
        part.op == "eq" and part in wrapping and TIME in post_order([part], wraps) for part in parts
    )


def _line(step: tree.Step, binding: tree.Binding | None, names: Quantities) -> tuple[Any, Any]:
    if binding is None:
        return "trigger", as_condition(names.momentary(step.values[0] or step))
    key = binding.name.name
    if step.kind == "assign":
        names.scope.find(binding.name, *KINDS.values())
        return symbol(key), names.momentary(binding.value)
    if key in FORMULAS:
        return key, names.momentary(binding.value)
    if key in FLAGS:
        return FLAGS[key], word(binding.value, f"`{key}`", ("true", "false")) == "true"
    hint = (
        f"to change it, write `set {key} = …`"
        if key in names.scope.kinds
        else choose_from(key, [*FORMULAS, *FLAGS])
    )
    raise mistake(
        "unknown-argument", f"`{key}` is not an option of an event", binding.name.span, hint
    )
