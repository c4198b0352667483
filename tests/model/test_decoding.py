"""Studies, included files and networks are read in the same encodings as tables."""

import pytest

import rxdsl

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
NETWORK = """# Müller, 37 °C
begin parameters
  1 k 0.25
end parameters
begin species
  1 A() 2
end species
begin reactions
  1 1 0 k
end reactions
"""


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_study_and_included_file_are_decoded(tmp_path, encoding):
    (tmp_path / "main.rxn").write_text('study "Étude à 37 °C" {}\ninclude "part.rxn"\n', encoding)
    (tmp_path / "part.rxn").write_text("parameters { débit = 2 }  # 5 µM\n", encoding)
    study = rxdsl.load(tmp_path / "main.rxn")
    assert study.title == "Étude à 37 °C"
    assert study.parameters == {"débit": 2}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_network_is_decoded(tmp_path, encoding):
    (tmp_path / "model.net").write_text(NETWORK, encoding)
    assert rxdsl.load(tmp_path / "model.net").parameters == {"k": 0.25}


def test_binary_file_is_rejected_with_a_span(tmp_path):
    (tmp_path / "main.rxn").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    with pytest.raises(rxdsl.StudyError, match="is not a text file") as caught:
        rxdsl.load(tmp_path / "main.rxn")
    assert caught.value.diagnostics[0].span.source.name.endswith("main.rxn")
