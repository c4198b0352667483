"""The report as one self-contained HTML page, or as a fragment for a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rxdsl.diagnostics import printable
from rxdsl.report.exhibits import Exhibit, ShownTable, exhibits
from rxdsl.report.numbers import is_numeric
from rxdsl.report.summary import MODEL_HEADING, Sentence, is_minor, sentences, summary
from rxdsl.report.text import slugs, spans
from rxdsl.results.blocks import Caution, Document, Section


@dataclass(frozen=True, slots=True)
class Rendered:
    html: str
    files: Mapping[str, Mapping[str, str]]  # section name ("" for the model) -> file name -> text


@dataclass(frozen=True, slots=True)
class _Chapter:
    name: str
    heading: str
    anchor: str
    call: str
    sentences: Sequence[Sentence]
    exhibits: Sequence[Exhibit]


def render(document: Document) -> Rendered:
    """The page, each figure as SVG, and each table's and figure's numbers as CSV."""
    chapters = _chapters(document)
    files = {
        chapter.name: {
            name: text for exhibit in chapter.exhibits for name, text in exhibit.files().items()
        }
        for chapter in chapters
    }
    return Rendered(_fill("page.html", document, chapters), files)


def fragment(document: Document) -> str:
    """The findings, then each section collapsed, styled without touching the notebook."""
    return _fill("fragment.html", document, _chapters(document))


def _chapters(document: Document) -> list[_Chapter]:
    sections = [*document.analyses, Section("", "", document.model)]
    anchors = slugs(f"analysis {section.name}" for section in document.analyses)
    return [
        _Chapter(
            section.name,
            section.name or MODEL_HEADING,
            anchor,
            section.call,
            sentences(section.blocks),
            exhibits(section.blocks),
        )
        for section, anchor in zip(sections, [*anchors, "model"], strict=True)
    ]


def _fill(template: str, document: Document, chapters: Sequence[_Chapter]) -> str:
    return _TEMPLATES.get_template(template).render(
        document=document,
        summary=(opening := summary(document)),
        uncertain=any("±" in one.text for _, said in opening for one in said),
        chapters=[chapter for chapter in chapters if chapter.name or document.model],
        anchors={chapter.heading: chapter.anchor for chapter in chapters},
    )


def _finalize(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = Environment(
    loader=PackageLoader("rxdsl.report"),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["spans"] = spans
_TEMPLATES.tests.update(
    caution=lambda sentence: isinstance(sentence, Caution),
    repeated=lambda sentence: isinstance(sentence, Caution) or is_minor(sentence),
    table=lambda exhibit: isinstance(exhibit, ShownTable),
    numeric=is_numeric,
)
