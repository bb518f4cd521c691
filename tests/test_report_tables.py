import csv
import re
from html import unescape

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

from evalframe.report.cells import Table, cost, count, expected, percent, printable, score, span, with_span
from evalframe.report.model_tables import model_tables
from evalframe.report.rendering import as_latex, as_markdown, as_text, write_csv
from evalframe.report.setting_tables import systems_table, without_folders

IDS = [
    *("007", "1e5", "id10270/x6uYqmx31kE/00001.wav", "a|b", r"a\|b", "a\\", "`a`", "<b>a</b>", "&amp;", "[a](b)"),
    *("![a](b)", "*a*", "_a_", "~~a~~", "a\nb", "a\tb", 'a,"b"', "_%&#$^~<>{}", r"\input{a}", "a--b", " a ", "\u202ea"),
    *("é", "[a]", "www.example.invalid", "https://example.invalid"),
]
FORMULAS = ["=1+1", "+1", "-1", "@a", "\ta", "\ra"]
TABLE = Table("t", "<i>_a_</i> & 5%", ["id", "a|b_c"], [[one, score(-1.5)] for one in IDS], notes=["* a_b <br>"])


def read_back(table, path):
    """Quoted cells as text, and others as numbers."""
    write_csv(table, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_csv_keeps_ids_as_text_and_defuses_formulas(tmp_path):
    table = Table("t", "", ["id", "=a"], [[one, score(-1.5)] for one in IDS + FORMULAS])
    header, *rows = read_back(table, tmp_path / "t.csv")
    assert header == ["id", "'=a"]
    assert rows == [[one, -1.5] for one in IDS + [f"'{one}" for one in FORMULAS]]


def test_csv_has_plain_numbers_and_a_column_for_each_end(tmp_path):
    rows = [
        ["a", count(1234567), with_span(percent, 0.07, (0.05, 0.0912345678)), span(cost, (-0.5, 0.25)), cost(None)],
        ["b", count(0), with_span(percent, None, None), span(cost, None), cost(None)],
    ]
    table = Table("t", "", ["system", "trials", "EER %", "interval", "system"], rows)
    assert read_back(table, tmp_path / "t.csv") == [
        ["system", "trials", "EER %", "EER % low", "EER % high", "interval low", "interval high", "system_"],
        ["a", 1234567, 7, 5, 9.12345678, -0.5, 0.25, ""],
        ["b", 0, "", "", "", "", "", ""],
    ]


def test_markdown_reads_back_as_the_same_text_with_no_markup():
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(as_markdown(TABLE))
    assert set(re.findall(r"<(\w+)", html)) == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    texts = [unescape(one) for one in re.findall(r"<(?:strong|th|td|p)\b[^>]*>([^<]+)<", html)]
    cells = [text for one in IDS for text in (printable(one), "-1.5000")]
    assert texts == [TABLE.title, *TABLE.header, *cells, *TABLE.notes]
    assert not re.search(r"www\.|https:", as_markdown(TABLE))


def test_latex_reads_back_as_the_same_text_with_no_command_of_an_id():
    words = {"backslash": "\\", "asciicircum": "^", "asciitilde": "~", "bar": "|", "less": "<", "greater": ">"}
    known = {rf"\text{word}{{}}": one for word, one in (words | {"asciigrave": "`"}).items()}
    known |= {rf"\{one}": one for one in "_%&#${}"} | {f"{{{one}}}": one for one in "[]*"}
    known |= {r"\texttt{\char34}": '"', "{}": "", "$-$": "-"}
    escape = re.compile("|".join(map(re.escape, known)))
    text = as_latex(TABLE)
    lines = text[text.index(r"\midrule") : text.index(r"\bottomrule")].splitlines()[1:]
    rows = [line.removesuffix(r" \\").split(" & ") for line in lines]
    assert not any(re.search(r"[\\_%&#$^~<>{}\[*|]|--", escape.sub("x", cell)) for row in rows for cell in row)
    plain = [[escape.sub(lambda found: known[found[0]], cell) for cell in row] for row in rows]
    assert plain == [[printable(one), "-1.5000"] for one in IDS]
    assert r"\caption{\textless{}i\textgreater{}\_a\_\textless{}/i\textgreater{} \& 5\%}" in text


def test_the_terminal_gets_no_control_code_and_no_aside():
    table = Table("t", "a\x1b[2J", ["id", "b\x07"], [["c\n", with_span(cost, 1, (0, 2))]], notes=["d\r"], asides="e")
    assert as_text(table).split("\n") == [r"a\x1b[2J", r"id     'b\x07'", "-----  -------", r"'c\n'   1.0000", r"d\r"]
    assert "1.0000 (0.0000 to 2.0000)" in as_markdown(table)


def test_a_cut_table_says_so():
    assert TABLE.cut(len(IDS), 2) is TABLE
    cut = TABLE.cut(3, 1, "t.csv has all.")
    assert (cut.header, cut.rows) == (["id"], [[one] for one in IDS[:3]])
    assert cut.notes[0] == f"The first 3 of {len(IDS)} rows and 1 of 2 columns are shown. t.csv has all."


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (3.21e-9, "3.21e-09"), (0.012345, "0.0123"), (12.345, "12.3"), (12345.6, "12,346")]
)
def test_expected_counts_keep_their_significant_digits(value, text):
    assert expected(value).text == text


def test_models_are_counted_in_bands_and_the_worst_are_named():
    first = np.r_[0, 0.1, 0.1001, 1, np.nan, np.full(995, 0.005)].astype("f4")
    second = np.where(np.arange(1000) == 7, 0.9, first)
    counts = np.tile([9, 1], (1000, 1))
    counts[4], counts[500] = (9, 0), (20, 2)
    ids = pl.Series([f"m{at}" for at in range(1000)])
    spread, worst = model_tables(ids, counts, {"a": first, "b": second}, "per-model.tsv")
    assert [cell.text for cell in spread.rows[0][1:]] == ["0.500", "1", "995", "0", "0", "1", "1", "0", "1"]
    assert [row[0] for row in worst.rows[:6]] == ["m3", "m7", "m2", "m1", "m500", "m5"]
    assert "20 of 999 models. per-model.tsv" in worst.notes[0]
    assert model_tables(ids, counts * [1, 0], {"a": first}, "") == []


def test_files_lose_their_folders_and_ids_keep_theirs():
    settings = {"vectors.path": ["/home/my name/x.ark"], "vectors.model": "hf://owner/name", "model.C": 1.0}
    table = systems_table([{"name": "a", "settings": settings, "learned": None}])
    assert table.rows == [["a", "vectors: path = [x.ark], model = hf://owner/name"], ["a", "model: C = 1"]]
    texts = ["/home/my name/b/y.wav: silent", "id1/home/1.wav is in /srv/lists/key.txt, and a / b/c."]
    assert without_folders(texts, settings) == ["y.wav: silent", "id1/home/1.wav is in key.txt, and a / b/c."]
