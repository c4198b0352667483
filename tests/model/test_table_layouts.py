"""Sheets as Prism, plate readers and Excel users lay them out are read correctly or rejected."""

import datetime
import zipfile

import openpyxl
import pytest
from pytest import approx

import rxdsl

STEPS = "run until data.time; observe y = data.X; observe when = t"


@pytest.fixture
def parse_study(tmp_path):
    def parse(table, steps=STEPS, settings='time = "min"', merged_ranges=()):
        """`table` is CSV text with ` / ` between lines, or the rows of a workbook."""
        path = tmp_path / "d.csv"
        if isinstance(table, str):
            path.write_text(table.replace(" / ", "\n"), encoding="utf-8")
        elif isinstance(table, list):
            workbook = openpyxl.Workbook()
            for row in table:
                workbook.active.append(row)
            for merged_range in merged_ranges:
                workbook.active.merge_cells(merged_range)
            workbook.save(path := tmp_path / "d.xlsx")
        else:
            path = table
        source = (
            f'study "s" {{; {settings}; }}; species {{ A = 0 }}; '
            f'experiment e {{; data "{path.name}"; {steps}; }}'
        )
        return rxdsl.parse(source.replace("; ", "\n"), tmp_path)

    return parse


def evaluate_list(study, outcome):
    return study.evaluate(outcome).values.ravel().tolist()


def read_points(study):
    return list(zip(evaluate_list(study, "e.when"), evaluate_list(study, "e.y"), strict=True))


def get_first_error(parse_study, *arguments, **options):
    with pytest.raises(rxdsl.StudyError) as caught:
        parse_study(*arguments, **options)
    return caught.value.diagnostics[0]


@pytest.mark.parametrize(
    "table",
    [
        "time,X,X / 1,10,12 / 2,20,23",
        "time,X, / 1,10,12 / 2,20,23",
        "time,X,,,Y,, / 1,10,12,,5,5,5 / 2,,20,23,6,6,6",
        "time,X,,,Y / 1,10,,12,5 / 2,20,,23,6",
        "time,X,, / 1,10,12,bubbles / 2,20,23,",
        "time,X,,,, / 1,10,12,,slope,11 / 2,20,23,,,",
        "time,X,Y,X,Y / 1,10,0,12,0 / 2,20,0,23,0",
        "time,X,,time,X / 1,10,,1,12 / 2,20,,2,23",
        "time,X,time,X / 1,10,1,12 / 2,20,, / 2,23,,",
        "time,X, / ,1,2 / 1,10,12 / 2,20,23",
        "time,X, / ,A:Y1,A:Y2 / 1,10,12 / 2,20,23",
        "time,X,X / min,rep 1,rep 2 / 1,10,12 / 2,20,23",
        "time,X,,, / ,R1,R2,Mean,SD / 1,10,12,11,1.4 / 2,20,23,21.5,2.1",
        "time,X,,Mean / 1,10,12,11 / 2,20,23,21.5",
        "time,X, / ,B2,B3 / [min],[nM],[nM] / 1,10,12 / 2,20,23",
        ",X, / time,rep 1,rep 2 / 1,10,12 / 2,20,23",
        ",X,,Y, / time,1,2,1,2 / 1,10,12,0,0 / 2,20,23,0,0",
        ",Mouse 1,Mouse 2 / time,X,X / 1,10,12 / 2,20,23",
        "Uptake in HeLa cells,, / time,X,X / 1,10,12 / 2,20,23",
        "time;X;X / min;µM;µM / 1;10,0;12,0 / 2;20,0;23,0",
        "time,X / min,nM / 1,10 / 1,12 / 2,20 / 2,23",
        "time,X / (s),(a.u.) / 60,10 / 60,12 / 120,20 / 120,23",
        "strain,time,X / ,-,- / wt,1,10 / wt,1,12 / wt,2,20 / wt,2,23",
        "time,X / -,OD600 / 1,10 / 1,12 / 2,20 / 2,23",
        "time,X / ,10^6 cells/mL / 1,10 / 1,12 / 2,20 / 2,23",
        "sample,time,X / Units,minutes,glow / a,1,10 / b,1,12 / a,2,20 / b,2,23",
        "time,X / 1,10 / 1,12 / time,X / 2,20 / 2,23",
        "time,X / min,nM / 1,10 / 1,12 /  / Time, x / 2,20 / 2,23",
        "time,X / min,nM / 1,10 / 1,12 /  / time,X / min,nM / 2,20 / 2,23",
        "Plate 1 / time,X / 1,10 / 1,12 /  / Plate 2 / time,X / 2,20 / 2,23",
        "sample,time,X / # 1,1,10 / # 2,1,12 / # 3,2,20 / # 4,2,23",
        "sample,time,X / 1,1,10 / 2,1,12 / # 3,1,99 / 4,2,20 / 5,2,23",
        "sample,time,X / s1,1,10 / s2,1,12 / # Mean,1,11 / s1,2,20 / s2,2,23",
        "strain,time,X / wt,1,10 / ,1,12 /  / ko,2,20 / ,2,23",
        "medium,time,X / YPD,1,10 / SD,1,12 / YPD,2,20 / SD,2,23",
        "fraction,time,X / nuclear,1,10 / total,1,12 / nuclear,2,20 / total,2,23",
        "statistic,time,X / mean,1,10 / mean,1,12 / mean,2,20 / mean,2,23",
        "time,X,notes / 1,10,mean of 2 wells / 1,12,redone / 2,20, / 2,23,",
        "time,X,,, / 1,10,,, / 1,12,,Mean,16.25 / 2,20,,SD,6.2 / 2,23,,,",
    ],
)
def test_layout_gives_the_same_points(parse_study, table):
    assert read_points(parse_study(table)) == [(1, 10), (1, 12), (2, 20), (2, 23)]


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ("rep,time,X / 1,1,10 / 2,1,12 / Mean,1,11" + " / 1,2,20" * 12, 4, "summary"),
        ("time,X,rep / 1,10,a / 1,12,b / 1,11,Average / 2,20,a", 4, "summary"),
        ("id,time,X / wt a,1,10 / wt b,1,12 / WT mean,1,11.5 / ko a,1,3", 4, "summary"),
        ("id,time,X / wt_a,1,10 / wt_b,1,12 / wt_mean,1,11 / ko_a,1,3", 4, "summary"),
        ("rep,time,X / 1,1,10 / 2,1,12 / SD,1,9 / 1,2,20 / 2,2,22 / SD,2,9", 4, "summary"),
        ("g,time,X / wt,1,10 / wt,1,12 / SD,1,1.41 / ko,2,20 / ko,2,24 / SD,2,2.83", 4, "summary"),
        ("g,time,X / nuc,1,1 / cyt,1,2 / Total,1,3 / nuc,2,3 / cyt,2,4 / Total,2,7", 4, "summary"),
        ("g,time,X / wt,1,10 / ko,1,12 / Max,1,99", 4, "summary"),
        ("g,time,X / wt,1,10 / ko,1,12 / Max,1,12 / wt,2,3 / ko,2,1 / Max,2,3", 4, "summary"),
        ("stat,time,X / mean,1,10 / sd,1,2 / mean,2,20 / sd,2,3", 2, "summary"),
        ("sample,time,X / s1,1,10 / s2,2,20 /  / ,2,99", 5, "no `sample`"),
        ("sample,time,X / s1,1,10 / s2,2,20 / ,2,99", 4, "no `sample`"),
        ("rep,time,X / 1,1,10 / 2,1,12 / ,1,11 / 1,2,20 / 2,2,22", 4, "no `rep`"),
        ("time,X,well / 1,10,A1 / 1,13,A2 / 1,11.5, / 2,20,A1", 4, "no `well`"),
        ("time,X / 1,10 / 2,20 / 3,31 /  / 2,20.3", 6, "mean or the sum"),
        ("sample,time,X / # 1,1,10 / # 2,2,20 / ctrl,3,30", 2, "write `1` to keep"),
        ("time;X / 0;950 / 1;1.200", 3, "write 1200 or 1.2000"),
        ("time;X / 1;1.234 / 2;12.567", 2, "thousands separator"),
        ("time\tX / 0\t950 / 1\t1.200", 3, "thousands separator"),
        ("time,X,, / ,Mean,SD,N / 1,10,1,3 / 2,20,2,3", 1, 'data."X Mean"'),
        ("time,X,X / ,WT,KO / 1,10,1 / 2,20,2", 1, 'data."X WT"'),
        ("time,X,X / min,nM,% / 1,10,1 / 2,20,2", 1, 'data."X nM"'),
        ("time,X, / ,10 nM,100 nM / 1,10,11 / 2,20,21", 1, 'data."X 10 nM"'),
        ("time,X, / ,0.1,10 / 1,10,11 / 2,20,21", 1, 'data."X 0.1"'),
        (",WT,,KO, / time,X,X,X,X / 1,10,11,1,2", 2, 'data."WT X"'),
        ("WT,,KO, / time,X,time,X / 1,10,1,2", 2, "sub-columns"),
        ("time,X,X,X / 1,10,1,3 / 2,20,2,3 / 3,30,2,3", 1, "a mean and its error"),
        ("time,X,, / 1,10,13,11.5 / 2,20,26,23", 1, "equals the mean"),
        ("time,X,, / 1,10,,11 / 2,20,,21", 1, "may be a replicate"),
        ("time,time,X / 1,60,10 / 2,120,20", 1, "columns 1 and 2"),
        ("time,Y,time,X / 1,10,5,12", 1, "columns 1 and 3"),
        ("time,X / min,nM / 1,10 / time,X / h,nM / 2,20", 5, "other units"),
        ("time,X / 1,10 / X,time / 20,2", 3, "another order"),
        ("WT, / time,X / 1,10 / KO, / time,X / 1,2", 4, "title `KO`"),
        ("time,X / control,n.d. / 1,10", 2, "no numbers"),
        ("time,X, / 1,10,<0.1 / 2,20,<0.1", 2, "censored"),
        ("time,X / 1,12.3* / 2,20", 2, "Prism"),
        ("time,X / 0:00,1 / 1:30,2", 3, "write 1:30:00 or 0:01:30"),
        ("time,X / 09:30:00,1 / 10:00:00,2", 2, "time of day"),
        ("time,X / 0:00:00,1 / 23:30:00,2 / 0:00:00,3", 4, "past 24 hours"),
        ("time,X / 0:00:00,1 / 30,2", 3, "number among clock times"),
        ("time,X / mm:ss,nM / 0:00:00,1 / 1:30:00,2", 4, "has hours"),
        ("time,X / 2024-05-01 09:30:00,1", 2, "time since the start"),
    ],
)
def test_ambiguous_layout_is_rejected_at_its_line(parse_study, table, line, message):
    error = get_first_error(parse_study, table)
    assert (error.span.source.name, error.span.line) == ("d.csv", line)
    assert message in str(error)


@pytest.mark.parametrize("cell", ["<0.1", "> 100", "n.d.", "BLQ", "OVRFLW"])
def test_censored_cell_is_not_advised_to_become_its_limit(parse_study, cell):
    error = get_first_error(parse_study, f"time,X / 1,{cell} / 2,20")
    assert "censored" in error.message
    assert "biases a fit" in error.hint


@pytest.mark.parametrize(
    "table", ["time;X / 0.5;1.200", "time,X / 0.5,1.200", "time\tX / 1\t1.200"]
)
def test_decimal_point_before_three_digits(parse_study, table):
    assert evaluate_list(parse_study(table), "e.y") == [1.2]


@pytest.mark.parametrize(
    "table",
    ["time,X,,,Y / ,Mean,SD,N, / 1,10,2,3,0", ",X,,,Y / time,Mean,SD,N, / 1,10,2,3,0"],
)
def test_sub_columns_are_read_by_their_full_names(parse_study, table):
    steps = 'run until data.time; observe A against data."X Mean" ~ normal(sd = data."X SD")'
    assert evaluate_list(parse_study(table, steps), "chi2(e)") == [25]


@pytest.mark.parametrize("label", ["N2", "SD", "total"])
def test_label_is_tested_only_against_the_statistic_that_it_names(parse_study, label):
    # Each third row happens to equal the mean of the two above it.
    table = f"strain,X / wt,4 / ko,6 / {label},5 / wt,6 / ko,8 / {label},7"
    assert evaluate_list(parse_study(table, "observe y = data.X"), "e.y") == [4, 6, 5, 6, 8, 7]


def test_series_may_continue_after_a_blank_line(parse_study):
    study = parse_study("time,X / 1,10 / 2,20 /  / 3,30")
    assert read_points(study) == [(1, 10), (2, 20), (3, 30)]


def test_compared_statistic_label_is_data(parse_study):
    table = "light,X / low,1 / average,2 / high,3"
    study = parse_study(table, 'observe y = data.X * (data.light == "average")')
    assert evaluate_list(study, "e.y") == [0, 2, 0]


def test_single_column_beside_replicates_counts_once(parse_study):
    steps = (
        "run until data.time; observe x = A against data.X ~ normal(sd = data.sd); "
        "observe y = A against data.Y ~ normal(sd = 1)"
    )
    study = parse_study("time,X,X,sd,Y / 1,2,4,2,10 / 2,,6,1,20", steps)
    assert evaluate_list(study, "chi2(e)") == [approx((1 + 4 + 36) + (100 + 400))]


def test_replicates_of_two_columns_are_paired(parse_study):
    steps = "observe A against data.X / data.control ~ normal(sd = 1)"
    study = parse_study("X,,,control,,,Y / 2,,9,1,5,3,0", steps)
    assert evaluate_list(study, "chi2(e)") == [approx(4 + 9)]


@pytest.mark.parametrize(
    "source", ["interpolate(data.time, data.X)", 'interpolate("d.csv", "time", "X")']
)
def test_replicates_are_not_interpolated(parse_study, source):
    error = get_first_error(parse_study, "time,X, / 0,1,2 / 1,3,4", f"observe y = {source}")
    assert error.code == "duplicate-column"


@pytest.mark.parametrize(
    ("table", "unit", "expected"),
    [
        ("time,X / 0:00:00,1 / 1:10:30,1", "min", [0, 70.5]),
        ("time,X / 0,1 / 36:00:00,1", "days", [0, 1.5]),
        ("time,X / 12:00:00,1 / 1.00:30:00,1", "Time (hours)", [12, 24.5]),
        ("time,X / 00:01.5,1 / 02:00.0,1", "s", [1.5, 120]),
        ("time,X / h:mm,nM / 0:30,1 / 1:30,1", "min", [30, 90]),
        ("time,X / mm:ss,nM / 0:30,1 / 1:30,1", "min", [0.5, 1.5]),
        ("time,X / elapsed,nM / 8:00:00,1 / 9:00:00,1", "h", [8, 9]),
        ("time,X / h,nM / 0.5,1 / 2,1", "min", [30, 120]),
        (
            [["time", "X"], [datetime.time(0, 10), 1], [datetime.time(1, 0, 30), 1]],
            "s",
            [600, 3630],
        ),
        ([["time", "X"], [datetime.timedelta(hours=9), 1]], "h", [9]),
        (
            [["time", "X"], [datetime.time(23), 1], [datetime.datetime(1900, 1, 1, 6), 1]],
            "h",
            [23, 30],
        ),
    ],
)
def test_times_are_converted_to_the_study_unit(parse_study, table, unit, expected):
    study = parse_study(table, settings=f'time = "{unit}"')
    assert evaluate_list(study, "e.when") == approx(expected, rel=1e-12)


def test_interpolated_file_is_converted_to_the_study_unit(parse_study):
    steps = 'run until 30; observe y = interpolate("d.csv")'
    assert evaluate_list(parse_study("time,X / h,nM / 0,0 / 1,8", steps), "e.y") == [4, 4]


@pytest.mark.parametrize("settings", ["", 'time = "generations"'])
def test_clock_times_need_a_time_unit(parse_study, settings):
    error = get_first_error(parse_study, "time,X / 0:10:00,1", settings=settings)
    assert 'time = "min"' in error.hint


def test_time_is_not_converted_twice(parse_study):
    table = "time,X / h,nM / 2,1"
    error = get_first_error(parse_study, table, "run until 60 * data.time")
    assert 'data."time h"' in error.hint
    study = parse_study(table, 'run until 60 * data."time h"; observe when = t')
    assert evaluate_list(study, "e.when") == [120]


def test_concentrations_in_another_unit_are_rejected(parse_study):
    table = "time,X / min,µM / 1,2"
    assert (
        "`amounts` are in nM"
        in get_first_error(parse_study, table, settings="amounts = nM").message
    )
    assert read_points(parse_study(table, settings="amounts = uM")) == [(1, 2)]


@pytest.mark.parametrize(
    ("rows", "merged_ranges"),
    [
        ([["time", "X"], [1, 10], [None, 12], [2, 20], [None, 23]], ["A2:A3", "A4:A5"]),
        ([["time", "X"], [1, 10, 12, 0.1], [2, 20, 23, 0.2]], ["B1:C1"]),
        ([["time", "X"], [None, 1, 2], [1, 10, 12], [2, 20, 23]], ["A1:A2", "B1:C1"]),
        ([["time", "X"], [None, "a", "b"], [1, 10, 12], [2, 20, 23]], ["A1:A2", "B1:C1"]),
        ([["Uptake"], ["time", "X", "X"], [1, 10, 12], [2, 20, 23]], ["A1:C1"]),
        ([["time", "X", "X"], [], [1, 10, 12], [2, 20, 23]], ["A1:A2", "B1:B2", "C1:C2"]),
        (
            [["time", None, "X"], [1, None, 10], [None, None, 12], [2, None, 20], [2, None, 23]],
            ["A1:B1", "A2:B3", "A4:B4", "A5:B5"],
        ),
    ],
)
def test_merged_cells(parse_study, rows, merged_ranges):
    study = parse_study(rows, merged_ranges=merged_ranges)
    assert read_points(study) == [(1, 10), (1, 12), (2, 20), (2, 23)]


@pytest.mark.parametrize(
    ("rows", "merged_range"),
    [([["time", "X"], [1, 3], [1, None]], "B2:B3"), ([["time", "X", "X"], [1, 3]], "B2:C2")],
)
def test_merged_measurement_counts_once(parse_study, rows, merged_range):
    steps = "run until data.time; observe A against data.X ~ normal(sd = 1)"
    study = parse_study(rows, steps, merged_ranges=[merged_range])
    assert evaluate_list(study, "chi2(e)") == [9]


def test_merged_cells_of_an_open_document_sheet(parse_study, tmp_path):
    def make_cell(value, attributes=""):
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        start_tag = f'<table:table-cell office:value-type="{kind}" {attributes}>'
        return f"{start_tag}<text:p>{value}</text:p></table:table-cell>"

    rows = [
        make_cell("time") + make_cell("X"),
        make_cell(5, 'table:number-rows-spanned="2"') + make_cell(10),
        "<table:covered-table-cell/>" + make_cell(12),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    sheet = f'<table:table table:name="A &amp; B">{body}</table:table>'
    with zipfile.ZipFile(tmp_path / "d.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f"<office:document-content>{sheet}</office:document-content>"
        )
    assert read_points(parse_study(tmp_path / "d.ods")) == [(5, 10), (5, 12)]


def test_run_end_in_another_time_unit_needs_its_factor(parse_study):
    table = "Time (h),X / 1,5 / 2,6"
    error = get_first_error(parse_study, table, 'run until data."Time (h)"; observe when = t')
    assert 'data."Time (h)" * 60' in error.hint
    study = parse_study(table, 'run until data."Time (h)" * 60; observe when = t')
    assert evaluate_list(study, "e.when") == [60, 120]
