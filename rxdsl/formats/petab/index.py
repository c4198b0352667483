"""The YAML file of a PEtab problem, which names the other files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from rxdsl.diagnostics import Source, Span, mistake

Files = list[tuple[str, Span]]
KINDS = ("model", "parameter", "condition", "experiment", "observable", "measurement", "mapping")


@dataclass(frozen=True, slots=True)
class Index:
    version: int
    files: dict[str, Files]  # by kind


def read_index(source: Source) -> Index:
    """The file is only composed into nodes, so nothing in it is ever constructed or run."""
    whole = Span(source, 0, len(source.lines[0]))

    def span(node: yaml.Node) -> Span:
        return Span(source, node.start_mark.index, node.end_mark.index)

    def entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise mistake(
                "petab",
                "`key: value` lines of a PEtab problem are needed here",
                span(node) if node else whole,
            )
        return {str(key.value): value for key, value in node.value}

    def listed(node: yaml.Node | None) -> list[yaml.Node]:
        return (
            node.value
            if isinstance(node, yaml.SequenceNode)
            else [node]
            if node and node.value
            else []
        )

    def paths(node: yaml.Node | None) -> Iterator[tuple[str, Span]]:
        for item in listed(node):
            if not isinstance(item, yaml.ScalarNode):
                raise mistake("petab", "the name of a file is needed here", span(item))
            if re.match(r"\w\w+://|//|\\\\", item.value):
                message = "this is not a local file, and rxdsl fetches nothing"
                raise mistake(
                    "not-supported", message, span(item), "download it, and name the copy"
                )
            yield item.value.replace("\\", "/"), span(item)

    try:
        top = entries(yaml.compose(source.text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        at = mark.index if (mark := getattr(error, "problem_mark", None)) else 0
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise mistake(
            "yaml", f"this is not valid YAML: {problem}", Span(source, at, at + 1)
        ) from None
    if "format_version" not in top:
        raise mistake("petab", "this is not a PEtab problem: it has no `format_version`", whole)
    major = str(top["format_version"].value).partition(".")[0]
    if major not in ("1", "2"):
        raise mistake(
            "not-supported", "PEtab versions 1 and 2 are supported", span(top["format_version"])
        )
    if len(listed(top.get("problems"))) > 1:
        message = "several problems in one file are not supported"
        raise mistake("not-supported", message, span(top["problems"]))
    extensions = top.get("extensions")
    is_by_name = isinstance(extensions, yaml.MappingNode)
    for extension in entries(extensions).values() if is_by_name else listed(extensions):
        required = entries(extension).get("required")
        if required is None or str(required.value).lower() != "false":
            message = "PEtab extensions that a problem requires are not supported"
            raise mistake("not-supported", message, span(extension))
    for problem in listed(top.get("problems")):
        top |= entries(problem)
    files = {
        kind: [*paths(top.get(f"{kind}_files") or top.get(f"{kind}_file"))] for kind in KINDS[1:]
    }
    files["model"] = [*paths(top.get("sbml_files"))]
    for model in map(entries, entries(top["model_files"]).values() if "model_files" in top else ()):
        if "language" in model and str(model["language"].value).lower() != "sbml":
            raise mistake(
                "not-supported", "only SBML models are supported", span(model["language"])
            )
        files["model"] += paths(model.get("location"))
    if len(files["model"]) != 1:
        place = files["model"][1][1] if files["model"] else whole
        raise mistake("petab", f"a problem needs one model, not {len(files['model'])}", place)
    return Index(int(major), files)
