"""The sentences that open a report, on the page and in the terminal alike."""

from collections.abc import Iterable

from rxdsl.results.blocks import Block, Caution, Document, Finding

MODEL_HEADING = "The model"

Sentence = Finding | Caution


def sentences(blocks: Iterable[Block]) -> list[Sentence]:
    return [block for block in blocks if isinstance(block, Sentence)]


def is_minor(sentence: Sentence) -> bool:
    return isinstance(sentence, Finding) and sentence.minor


def summary(document: Document) -> list[tuple[str, list[Sentence]]]:
    """Each analysis's sentences, then the model's cautions, which bear on all of them."""
    groups = [(section.name, sentences(section.blocks)) for section in document.analyses]
    if any(isinstance(one, Finding) and not one.minor for _, said in groups for one in said):
        groups = [(name, [one for one in said if not is_minor(one)]) for name, said in groups]
    groups.append(
        (MODEL_HEADING, [block for block in document.model if isinstance(block, Caution)])
    )
    return [(name, said) for name, said in groups if said]
