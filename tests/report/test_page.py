import csv
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from rxdsl.report.page import fragment, render
from rxdsl.results.blocks import (
    Band,
    BlockGraph,
    Caution,
    Column,
    Curves,
    Document,
    Finding,
    Line,
    Matrix,
    Ranking,
    Section,
    Table,
)

X = np.array([1.0, 2.0, 3.0])
NONE = np.empty(0)


def report(*blocks):
    return Document("Study", [Section("fim", "pathwise_fim(paths)", blocks)], [], {}, {})


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def drawn(figure):
    """The page, the words in the figure and the rows of its CSV."""
    rendered = render(report(figure))
    files = rendered.files["fim"]
    svg = ElementTree.fromstring(files["f.svg"])
    words = [text.text for text in svg.iterfind(".//{*}text")]
    return rendered.html, words, rows(files["f.csv"])


def figures(name):
    return [
        Ranking("f", [name], [Column(name, X[:1]), Column("b", X[:1])], name),
        Curves("f", [Line(name, X, X)], "x", "y"),
        Matrix("f", [name], [name], np.ones((1, 1))),
        BlockGraph("f", {name: [name]}, [[name]]),
    ]


def test_findings_open_the_page_and_link_to_their_section():
    blocks = [Table("Diagonal", []), Finding("`bx` leads."), Caution("Few events.")]
    model = [Table("Reactions", [])]
    document = Document("Study", [Section("fim", "f()", blocks)], model, {"seed": "53"}, {})
    rendered = render(document)
    order = ["<code>bx</code> leads.", "Few events.", "Diagonal", "Reactions", "<dd>53"]
    assert sorted(order, key=rendered.html.index) == order
    assert set(re.findall('href="#(.*?)"', rendered.html)) == {"analysis-fim", "model", "reproduce"}
    assert 'id="analysis-fim"' in rendered.html
    assert {name: list(files) for name, files in rendered.files.items()} == {
        "fim": ["diagonal.csv"],
        "": ["reactions.csv"],
    }


@pytest.mark.parametrize("show", [lambda document: render(document).html, fragment])
def test_text_never_becomes_html(show):
    text = '"><x-tag x-flag>\x1b`<x-tag>`'
    blocks = [
        Finding(text),
        Caution(text),
        Table(text, [Column(text, [text])], text),
        Ranking(text, [text], [Column(text, X[:1])], text, caption=text),
    ]
    html = show(Document(text, [Section(text, text, blocks)], [], {text: text}, {text: text}))
    names = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: names.extend([tag, *dict(attributes)])
    parser.feed(html)
    assert "img" in names
    assert not [name for name in names if name.startswith("x-")]
    assert "\x1b" not in html


@pytest.mark.parametrize("figure", figures("_$\\β$ <漢&"))
def test_labels_reach_figures_letter_for_letter(figure):
    assert "_$\\β$ <漢&" in drawn(figure)[1]


def test_notebook_styles_stay_inside_the_fragment():
    css = re.search("<style>(.*)</style>", fragment(report()), re.S)[1]
    selectors = ",".join(re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/", "", css))).split(",")
    assert all(selector.strip().startswith(".rxdsl") for selector in selectors)


def test_file_names_are_safe_and_distinct():
    titles = ["Km", "KM", "km-2", "../../up", "CON", "", "α", "x" * 999, "x" * 998]
    names = list(render(report(*(Table(title, []) for title in titles))).files["fim"])
    assert len(names) == len(titles)
    assert all(re.fullmatch(r"[a-z0-9-]{1,70}\.csv", name) for name in names)
    assert "con.csv" not in names


def test_csv_keeps_every_digit_and_runs_no_formula():
    table = Table("t", [Column("@a", ["=1+1", "-0.5"]), Column("v", -X[:2] / 3, X[:2])])
    assert rows(render(report(table)).files["fim"]["t.csv"]) == [
        ["'@a", "v", "v se"],
        ["'=1+1", repr(-1 / 3), "1.0"],
        ["-0.5", repr(-2 / 3), "2.0"],
    ]


def test_curves_share_one_csv_with_a_row_per_point():
    model = Line("model", X[:1], X[:1], bands=[Band("90%", X[:1] - 1, X[:1] + 1)])
    data = Line("data", X[1:2], X[2:], X[:1], style="points")
    assert drawn(Curves("f", [model, data], "t", "y"))[2] == [
        ["line", "t", "y", "90% lower", "90% upper", "y se"],
        ["model", "1.0", "1.0", "0.0", "2.0", ""],
        ["data", "2.0", "3.0", "", "", "1.0"],
    ]


def test_a_log_ranking_names_what_it_cannot_plot():
    values = np.array([np.nan, 0, 5, np.inf])
    words = drawn(Ranking("f", list("abcd"), [Column("v", values)], "v", log=True))[1]
    assert [word for word in words if word in list("abcd")] == list("dcba")
    assert {"undefined", "0 (off the log axis)", "∞"} <= set(words)


@pytest.mark.parametrize(("error", "noted"), [(X, True), (X * np.nan, False), (None, False)])
def test_error_bars_are_explained_only_when_there_are_some(error, noted):
    ranking = Ranking("f", list("abc"), [Column("v", X, error)], "v")
    for figure in ranking, Curves("f", [Line("a", X, X, error)], "x", "y"):
        assert ("±1.96 standard errors" in drawn(figure)[0]) == noted


def test_a_long_ranking_shows_its_top_and_saves_everything():
    labels = [f"k{index}" for index in range(2000)]
    html, words, table = drawn(Ranking("f", labels, [Column("v", np.arange(2000.0))], "v"))
    assert set(words) & set(labels) == set(labels[-30:])
    assert "1,970 more in the CSV" in html
    assert len(table) == 2001


def test_a_thinned_curve_keeps_a_peak_one_point_wide():
    x = np.arange(50_000.0)
    y = np.sin(x) + 100 * (x == 12_345)
    svg = render(report(Curves("f", [Line("", x, y)], "x", "y"))).files["fim"]["f.svg"]
    paths = [path.get("d") for path in ElementTree.fromstring(svg).iterfind(".//{*}path")]
    heights = np.array(re.findall(r"[ML] \S+ (\S+)", max(paths, key=len)), dtype=float)
    assert len(heights) < 1000
    assert np.ptp(heights) > 150  # of the 185 points that the axes are high


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [NONE, X * np.nan, X * 0, X * np.inf, X * 5e307, X * 5e-324])
def test_degenerate_data_still_draws(values, log):
    names = list("abc")[: len(values)]
    for figure in (
        Ranking("f", names, [Column("v", values, values)], "v", log),
        Curves("f", [Line("a", values, values, values)], "x", "y", log, log),
        Matrix("f", names, names, np.diag(values)),
    ):
        assert len(drawn(figure)[2]) == len(values) + 1


def test_output_ignores_and_preserves_the_callers_matplotlib_settings():
    document = report(*figures("k"))
    plain = render(document)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert render(document) == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)
