"""A re-saved data file gives the clean file's numbers, or a message that names the cause."""

import csv
import datetime
import hashlib
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxdsl.diagnostics import Source, Span, StudyError
from rxdsl.model.tables import read_table, workbook


def read(path, *names):
    """Read as a study would that has `data` on line 1 and then one column name a line."""
    source = Source("study.rxn", "\n".join(["data", *names]))
    starts = np.cumsum([len(line) + 1 for line in source.lines]).tolist()
    wanted = {
        name: Span(source, at, at + len(name)) for name, at in zip(names, starts, strict=False)
    }
    return read_table(path, wanted, Span(source, 0, 4))


def errors(action):
    with pytest.raises(StudyError) as caught:
        action()
    return caught.value.diagnostics


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "d.csv").write_bytes(text.encode(encoding))
        return tmp_path / "d.csv"

    return save


@pytest.fixture
def book(tmp_path):
    def save(hidden=(), **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        made.save(tmp_path / "b.xlsx")
        return tmp_path / "b.xlsx"

    return save


FORMS = [
    "time,X\n1,0.5\n3,1.5\n",
    "time;X\n1;0,5\n3;1,5",
    "time\tX\r\n1\t0,5\r\n3\t1,5\r\n",
    "time|X\r1|0.5\r3|1.5\r",
    "  time    X\n     1  0.5\n     3\t1.5  \n",
    "sep=;\ntime;X\n1;0,5\n3;1,5\n",
    '"time", "X"\n"1", "0,5"\n"3", "1,5"\n',
    "Plate 3, day 2\n\ntime;X\n1;0,5\n3;1,5\n",
    "Operator,Ana\nRuns,3\n\ntime,X\n1,0.5\n3,1.5\n",
    "time vs X\ntime X\n1 0.5\n3 1.5\n",
    "# time,X as measured\ntime,X\n1,0.5\n# 2,9\n3,1.5\n# the end\n",
    "# time X\n1.0e+00 5.0e-01\n3.0e+00 1.5e+00\n",
    "# from a simulation\n#time,X\n1,0.5\n3,1.5\n",
    ";;;\n;time;X;\n;1;0,5;\n;;;\n  \n;3;1,5;\n;;;\n",
    "time,X\n1,0.5,\n3,1.5,\n",
    ",time,X\n0,1,0.5\n1,3,1.5\n",
    " TIME ,x\xa0\n 1 ,\xa00.5\n+3,１.５\n",
    'X,note,time\n0.5,"two\nlines; here",1\n1.5,5" dish,3\n',
    "#,time,X\n#1,1,0.5\n#2,3,1.5\n",
    "```csv\ntime,X\n1,0.5\n3,1.5\n```\n",
]


@pytest.mark.parametrize("text", FORMS)
@pytest.mark.parametrize("names", [("time", "X"), ("X",)])
def test_every_form_gives_the_same_numbers(saved, text, names):
    table = read(saved(text), *names)
    assert table.numbers("time").tolist() == [1, 3]
    assert table.numbers("X").tolist() == [0.5, 1.5]


@pytest.mark.parametrize("text", FORMS[:9] + FORMS[10:12])
def test_the_header_is_found_without_wanted_columns(saved, text):
    assert read(saved(text)).numbers("X").tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_encodings(saved, encoding):
    path = saved("Ca (\u00b5M);état\n1\xa0234,5;traité\n", encoding)
    table = read(path, "Ca (\u03bcM)", "e\u0301tat")
    assert table.numbers("Ca (\u03bcM)").tolist() == [1234.5]
    assert table.texts("état") == ["traité"]
    assert (table.path, table.digest) == (path, hashlib.sha256(path.read_bytes()).hexdigest())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "7"], [1.234, 7]),
        (["1.234,5", "2,500"], [1234.5, 2.5]),
        (["1\u202f234,5", "1'234"], [1234.5, 1234]),
        (["−1,5E−3", ",5"], [-0.0015, 0.5]),
    ],
)
def test_numbers_in_a_single_column(saved, cells, expected):
    assert read(saved("\n".join(["X", *cells])), "X").numbers("X").tolist() == expected


def test_another_column_settles_the_decimal_mark(saved):
    assert read(saved("time;X\n0,5;1,275\n"), "X").numbers("X").tolist() == [1.275]


@pytest.mark.parametrize(
    ("other", "cell", "cause"),
    [
        ("1", "1,234", "write 1234 or 1.2340"),
        ("0,5", "1.234", "decimal commas"),
        ("2,345", "1.234", "do not settle"),
        ("1", "12,34,5", "not a number"),
        ("1", "5 nM", "not a number"),
        ("1", "1_000", "not a number"),
        ("1", "10²", "not a number"),
        ("1", "-Inf", "not finite"),
        ("1", "1e999", "not finite"),
        ("1", "#DIV/0!", "spreadsheet error"),
        ("1", "01.05.2024", "date"),
        ("1", "1-Mar", "date"),
    ],
)
def test_a_bad_cell_is_pointed_at(saved, other, cell, cause):
    table = read(saved(f'title\n\nnote;time;X\n"a;b";{other}; {cell}\n'), "X")
    (error,) = errors(lambda: table.numbers("X", allow_empty=True))
    assert error.message.startswith("d.csv:4, column `X`")
    assert (error.span.line, error.span.text) == (4, cell)
    assert cause in str(error)


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "#N/A", "null", "-"])
def test_empty_cells(saved, cell):
    table = read(saved(f"X,time\n{cell},1\n2,3\n"), "time", "X")
    np.testing.assert_array_equal(table.numbers("X", allow_empty=True), [np.nan, 2])
    assert table.is_numeric("X")
    for refused in (table.numbers, table.get_group_labels):
        assert "d.csv:2, column `X`" in errors(lambda refused=refused: refused("X"))[0].message


def test_labels(saved):
    table = read(saved("drug,egf,X\n none ,-,1\nmax,+,2\n"), "drug", "egf", "X")
    assert (table.texts("drug"), table.texts("egf")) == (["none", "max"], ["-", "+"])
    assert not table.is_numeric("drug")
    assert (len(table), table.place(1, "X")) == (2, "d.csv:3, column `X`")


def test_labels_that_look_the_same_are_equal(saved):
    table = read(saved("strain,X\nwild\xa0type,1\nwild type,2\n"), "strain")
    assert table.texts("strain") == ["wild type"] * 2


def test_a_total_is_not_taken_for_a_condition(saved):
    path = saved("strain,X\nwt,1\nko,2\nTotal,3\n")
    assert errors(lambda: read(path, "strain", "X"))[0].span.text == "Total"


def test_valid_utf8_is_never_taken_for_another_encoding(saved):
    assert read(saved("CA (ΜM)\n−1\n"), "Ca (µM)").numbers("Ca (µM)").tolist() == [-1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_file(saved, encoding):
    path = saved("strain,X\n" + "wild type,1.25\n" * 30_000 + "traité,2\n", encoding)
    assert read(path, "strain").texts("strain")[-1] == "traité"


def test_bad_cells_are_reported_together_but_bounded(saved):
    found = errors(lambda: read(saved("time,X\n" + "1,high\n" * 500), "X").numbers("X"))
    assert [error.span.line for error in found] == list(range(2, 12))
    assert "490 more" in found[-1].message


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("time,X\n1,0,5\n3,1,5\n", 2, "decimal commas"),
        ("time,X,note\n1,2,\n3,1,5,\n", 3, "has 4 cells"),
        ("time,X,Y\n1,2,3\n3,4\n", 3, "has 2 cells"),
        ("time X Y\n1 2 3\n2 3 4\n3   4\n", 4, "has 2 cells"),
        ("time,X\nwild type,\n1,2\n", 2, "a note"),
        ("time,X\n1,2\nExported by Ana,\n", 3, "footer"),
        ("well,time,X\nA1,1,2\nA2,3,4\nMean,2,3\nCV,0.7,0.5\n", 4, "summary"),
        ("well,time,X\nA1,1,2\n#A2,3,4\n", 3, "comment or data"),
        ('time,X,note\n1,2,"\n3,4,"\n5,6,\n', 2, "quote"),
        ("1,2\ntime,X\n3,4\n", 1, "above the header"),
        ("time,X,X\n1,2,3\n", 1, "columns 2 and 3"),
    ],
)
def test_rows_that_could_be_misread_are_refused(saved, text, line, cause):
    error = errors(lambda: read(saved(text), "time", "X").numbers("X", allow_empty=True))[0]
    assert (error.span.source.name, error.span.line) == ("d.csv", line)
    assert cause in str(error)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ("time,X\n", "no rows"), ("1,2\n3,4\n", "no header")]
)
def test_files_without_a_table(saved, text, cause):
    assert cause in errors(lambda: read(saved(text), "X"))[0].message


def test_missing_columns_are_reported_where_the_study_names_them(saved):
    typo, absent = errors(lambda: read(saved("title\ntime,signal\n1,2\n"), "time", "singal", "pH"))
    assert (typo.span.text, typo.hint) == ("singal", "did you mean `signal`?")
    assert (absent.span.text, absent.hint) == ("pH", "the choices are `time` and `signal`")
    assert "d.csv:2" in typo.message


@pytest.mark.parametrize(
    "text", ["time, s;X, nM\n1,5;2,5\n", "time (s),X\n1,2\n", "time (s)\tX\n1\t2\n"]
)
def test_a_name_is_not_split_to_find_a_column(saved, text):
    assert errors(lambda: read(saved(text), "time"))[0].code == "missing-column"


def test_exact_case_wins(saved):
    table = read(saved("k,K\n1,2\n"), "K", "k")
    assert (table.numbers("k")[0], table.numbers("K")[0]) == (1, 2)
    assert errors(lambda: read(saved("K\n1\n"), "K", "k"))[0].span.text == "k"


def test_the_sheet_with_the_columns_is_read(book):
    rows = [
        ["Plate 3"],
        [],
        [None, "dose", "X"],
        [None, 1, 1.234],
        [],
        [None, 2.5, "0,5"],
        [None, 3, "#N/A"],
    ]
    table = read(book(Notes=[["dose", "in nM"]], Data=rows, Old=rows, hidden=["Old"]), "dose", "X")
    np.testing.assert_array_equal(table.numbers("X", allow_empty=True), [1.234, 0.5, np.nan])
    assert table.texts("dose") == ["1", "2.5", "3"]
    assert table.place(1, "X") == "b.xlsx#Data, row 6, column `X`"


def test_one_of_several_sheets_is_chosen_by_name(book):
    path = book(First=[["X"], [1]], **{"Day 2": [["X"], [2]]})
    assert "`First` and `Day 2`" in errors(lambda: read(path, "X"))[0].message
    table = read(path.with_name("b.xlsx#Day 2"), "X")
    assert (table.numbers("X").tolist(), table.path) == ([2], path)
    assert (
        errors(lambda: read(path.with_name("b.xlsx#Day2"), "X"))[0].hint == "did you mean `Day 2`?"
    )


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("#DIV/0!", "spreadsheet error"),
        (datetime.date(2024, 5, 1), "date"),
        (True, "not a number"),
        ("=A2*2", "no value yet"),
    ],
)
def test_workbook_cells_that_are_not_numbers(book, cell, cause):
    path = book(Data=[["time", "X"], [1, cell]])
    assert cause in errors(lambda: read(path, "X").numbers("X", allow_empty=True))[0].message


def test_huge_and_broken_workbooks_are_refused(book, monkeypatch):
    path = book(Data=[["X"], [1]])
    whole = path.read_bytes()
    sparse = openpyxl.load_workbook(path)
    sparse.active["XFD1048576"] = 1
    sparse.save(path)
    assert errors(lambda: read(path, "X"))[0].code == "limit"
    path.write_bytes(whole[: len(whole) // 2])
    assert errors(lambda: read(path, "X"))[0].code == "unreadable"
    path.write_bytes(whole)
    monkeypatch.setattr(workbook, "UNPACKED_BYTES", 1000)
    assert errors(lambda: read(path, "X"))[0].code == "limit"


def test_open_document_sheets(tmp_path):
    def save(repeats):
        with zipfile.ZipFile(tmp_path / "b.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            archive.writestr(
                "content.xml",
                '<office:document-content><table:table table:name="Data"><table:table-row>'
                '<table:table-cell office:value-type="string"><text:p>X</text:p></table:table-cell></table:table-row>'
                f'<table:table-row table:number-rows-repeated="{repeats}">'
                f'<table:table-cell table:number-columns-repeated="{repeats // 2}" office:value-type="float" office:value="0.5"/>'
                '</table:table-row><table:table-row table:number-rows-repeated="1048000">'
                '<table:table-cell table:number-columns-repeated="1024"/></table:table-row></table:table></office:document-content>',
            )
        return tmp_path / "b.ods"

    assert read(save(2), "X").numbers("X").tolist() == [0.5, 0.5]
    assert errors(lambda: read(save(10_000), "X"))[0].code == "limit"


def test_importing_loads_no_file_libraries():
    code = (
        "import sys, rxdsl.model.tables; print({'python_calamine', 'chardet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@given(
    rows=st.lists(
        st.tuples(*[st.floats(-1e6, 1e6) | st.integers(0, 9999).map(lambda n: n / 1000)] * 2),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t| "),
    mark=st.sampled_from(".,"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Run 4, 37 °C\n", "# time; raw\n\n"]),
)
def test_saving_and_reading_returns_the_numbers(
    tmp_path_factory, rows, separator, mark, ending, encoding, title
):
    rows = [*rows, (0.5, 0.25)]  # shows the decimal mark
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows(
        [["time", "Ca (µM)"], *([repr(x).replace(".", mark) for x in row] for row in rows)]
    )
    path = tmp_path_factory.mktemp("saved") / "d.csv"
    path.write_bytes((title + text.getvalue()).replace("\n", ending).encode(encoding))
    table = read(path, "time", "Ca (µM)")
    assert list(zip(table.numbers("time"), table.numbers("Ca (µM)"), strict=True)) == rows
