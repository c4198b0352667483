"""The columns of a `cases` table: quantities, labels and notes."""

import pytest

import rxdsl

SOURCE = """
species { A = 1 }
parameters {
  decay = 1
  \u00b5 = 1
  gain = 1
}
analysis values = evaluate(gain * decay * \u00b5, cases = "cases.csv")
"""


def parse_study(directory, table):
    (directory / "cases.csv").write_text(table, encoding="utf-8")
    return rxdsl.parse(SOURCE, directory)


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("case,decay,Remarks\nslow,2,\nfast,3,see page 4\n", ["slow", "fast"]),
        ("Notes,strain,decay,Comment\nredo,AA,2,1\nredo,Aa,3,\n", ["AA", "Aa"]),
        ("decay,Remarks\n2,\n3,see page 4\n", ["decay = 2", "decay = 3"]),
        ("decay,description\n2,slow\n3,fast\n", ["slow", "fast"]),
        ("genotype,decay\nnull,2\nNA,3\n", ["null", "NA"]),
        ("case,decay\n,1/min\naverage,2\nhigh,3\n", ["average", "high"]),
        ("case,\u03bc\na,2\nb,3\n", ["a", "b"]),
        ("case,\u00b5\na,2\ncase,\u00b5\nb,3\n", ["a", "b"]),
    ],
)
def test_cases_are_labelled_and_set(tmp_path, table, labels):
    result = parse_study(tmp_path, table).run()["values"]
    assert result["case"].values.tolist() == labels
    assert result["value"].values.ravel().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("case,decya,Remarks\na,2,x\n", "did you mean `decay`"),
        ("gain,decya\n1,2\n1,n.d.\n", "did you mean `decay`"),
        ("gain,decya\n1,2 /s\n1,3 /s\n", "did you mean `decay`"),
        ("gain,other\n1,\n2,\n", "`other`"),
        ("gain,Gain\n1,2\n", "two columns set `gain`"),
        ("gain,gain\n1,2\n", "columns 1 and 2"),
    ],
)
def test_misnamed_column_is_rejected(tmp_path, table, message):
    with pytest.raises(rxdsl.StudyError, match=message):
        parse_study(tmp_path, table)
