"""Annotations that carry meaning, and the one in which an export records what SBML cannot express.

| Element | Attribute | Meaning |
|---|---|---|
| `model` | `amounts`, `volume` | The study's settings |
| `model` | `scale` | The compartment whose size converts concentrations to molecule counts |
| `reaction` | `law` | `rate` or `net`: the kinetic law is not mass action, whatever its form |
| `reaction` | `law` | `factor`: the kinetic law is a variable constant times the reactants |
| A variable | `block` | `inputs` or `parameters`: its assignment rule is not a definition |
"""

import re
from typing import Any
from xml.etree.ElementTree import Element, SubElement

NAMESPACE = "urn:rxdsl:sbml:1"
TAG = "export"
# These give a function definition a meaning for which its formula is only a placeholder.
DISTRIBUTION_NAMESPACE = "http://sbml.org/annotations/distribution"
SYMBOLS_NAMESPACE = "http://sbml.org/annotations/symbols"
COPASI_RANDOM_ID = re.compile(r"(\w+__)?R(NORMAL|UNIFORM|POISSON|GAMMA)(_\d+)?")


def write_annotation(element: Element, **attributes: str) -> None:
    annotation = Element("annotation")
    SubElement(annotation, f"rxdsl:{TAG}", {"xmlns:rxdsl": NAMESPACE, **attributes})
    element.insert(0, annotation)


def read_annotation(element: Any, namespace: str = NAMESPACE) -> dict[str, str]:
    """The attributes of a libSBML element's top-level annotation in `namespace`."""
    for child in _list_annotations(element):
        if child.getURI() == namespace:
            indices = range(child.getAttributesLength())
            return {child.getAttrName(index): child.getAttrValue(index) for index in indices}
    return {}


def is_random_function(definition: Any) -> bool:
    """Whether a function definition stands for a random draw. Its formula is the mean, or NaN."""
    return (
        any(
            child.getURI() == DISTRIBUTION_NAMESPACE or child.getName() == "distribution"
            for child in _list_annotations(definition)
        )
        or "distribution" in _get_symbol_url(definition)
        or COPASI_RANDOM_ID.fullmatch(definition.getId()) is not None
    )


def is_rate_of_function(definition: Any) -> bool:
    """Whether a function definition stands for `rateOf`, as it does before Level 3 Version 2."""
    return _get_symbol_url(definition).endswith("/derivative")


def _get_symbol_url(definition: Any) -> str:
    return read_annotation(definition, SYMBOLS_NAMESPACE).get("definition", "").lower()


def _list_annotations(element: Any) -> list[Any]:
    if not element.isSetAnnotation():
        return []
    annotation = element.getAnnotation()
    return [annotation.getChild(index) for index in range(annotation.getNumChildren())]
