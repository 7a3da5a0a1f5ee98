"""Texts and their labels, as people, pandas, R and spreadsheets save them."""

import pytest

from infer_bench.core.errors import UsageError
from infer_bench.data.class_lists import read_classes
from infer_bench.data.classes import by_name
from infer_bench.data.texts import text_file

TEXTS = ["Cold, and stale", 'A "fine" café; truly', "# 1 in town"]
LABELS = ["bad", "good", "good"]
A, B, C = '"Cold, and stale"', '"A ""fine"" café; truly"', "# 1 in town"


def read(folder, content, name="texts.csv", with_labels=True):
    (folder / name).write_bytes(content.encode())
    found = text_file(folder / name, with_labels)
    return [found.read(n) for n in range(len(found.names))], found


@pytest.mark.parametrize(
    "content",
    [
        f"text,label\n{A},bad\n{B},good\n{C},good\n",
        f"\ufeffLabel;Text\r\nbad;Cold, and stale\r\n;\r\ngood;{B}\r\ngood;{C}\r\n",
        f"sep=,\nReviews,\n\ntext,label,,\n{A},bad,,\n{B},good,,\n{C},good,,",
        f",review,sentiment\n0,{A},bad\n1,{B},good\n2,{C},good\n",
        f'"text","label"\n"1",{A},"bad"\n"2",{B},"good"\n"3",{C},"good"\n',
        f"id,what they wrote,class\n7,{A},bad\n8,{B},good\n9,{C},good\n",
        f'sentence\tlabel\nCold, and stale\tbad\nA "fine" café; truly\tgood\n{C}\tgood\n',
        f"text,label\n{A},bad\ntext,label\n{B},good\n{C},good\n",
        f"title,text,label,label_text\nx,{A},bad,b\ny,{B},good,g\nz,{C},good,g\n",
    ],
)
def test_a_table_gives_the_same_texts_and_labels_however_it_was_saved(tmp_path, content):
    texts, found = read(tmp_path, content)
    assert (texts, found.labels) == (TEXTS, LABELS)


def test_items_are_named_by_their_first_line_and_empty_ones_are_counted(tmp_path):
    texts, found = read(tmp_path, 'text,label\n"two\nlines",a\n,b\nnan,nan\n')
    assert (texts, found.labels) == (["two\nlines", "nan"], ["a", None])
    assert found.names == ["texts.csv:2", "texts.csv:5"]
    assert "1 rows with no text were left out, the first on line 4" in found.notes[0]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("text\nCold, and stale\nFine\n", ["Cold, and stale", "Fine"]),
        ('text\n"Cold, and stale"\nFine\n', ["Cold, and stale", "Fine"]),
        ('text\tid\n"Fine" he said\t1\n"Open\t2\n', ['"Fine" he said', '"Open']),
        ("text\n" + "word " * 40_000 + "end\n", ["word " * 40_000 + "end"]),
    ],
    ids=["typed", "quoted", "tabs", "long"],
)
def test_unlabelled_texts_stay_whole(tmp_path, content, wanted):
    texts, found = read(tmp_path, content)
    assert (texts, found.labels, found.notes) == (wanted, None, [])


def test_json_lines_keep_line_separators_and_take_numbers_and_lists_as_labels(tmp_path):
    lines = '{"text": "a\u2028b", "label": 0}\n\n{"label": ["x", "y"], "text": "c"}\n{"text": 5}'
    texts, found = read(tmp_path, lines, "texts.jsonl")
    assert (texts, found.labels) == (["a\u2028b", "c", "5"], ["0", ("x", "y"), None])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "title,body,label\na,b,c\n", "which holds the texts, 'title' or 'body'"),
        ("a.csv", "review,reply,label\nok,so it is,c\n", "the texts, 'review' or 'reply'"),
        ("a.csv", "text,topic,class\na,b,c\n", "which holds the labels, 'topic' or 'class'"),
        ("a.csv", "Fine food,good\nGreat review,good\n", "which column holds the texts"),
        ("a.csv", "text,label\nFine,good\nCold, stale,bad\n", "line 3 has more cells"),
        ("a.csv", 'text,label\nFine,good\n"Cold,bad\nHot,good\n', "line 3 has a stray quote"),
        ("a.csv", "text,text_pair,label\na,b,c\n", "pairs of texts"),
        ("a.csv", "text,label\n", "holds no texts"),
        ("a.jsonl", '[{"text": "a"}]', "line 1 is not one JSON object"),
        ("a.jsonl", '{"text": ["a", "b"]}', "line 1: 'text' is not one text"),
    ],
)
def test_what_is_unclear_is_asked(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content, name)


def test_a_column_that_may_hold_labels_is_named_unless_none_are_wanted(tmp_path):
    content = "text,stars\nFine,5\n"
    assert "If 'stars' has them, name it `label`" in read(tmp_path, content)[1].notes[0]
    assert read(tmp_path, content, with_labels=False)[1].notes == []


@pytest.mark.parametrize("content", ["", "id,name\n", "id,name\n0,\n1,\n2,\n", "id\n0\n1\n"])
def test_a_class_list_without_names_is_refused(tmp_path, content):
    (tmp_path / "classes.csv").write_text(content)
    with pytest.raises(UsageError, match="names no classes"):
        read_classes(tmp_path / "classes.csv")


def test_a_label_typed_with_a_full_stop_is_its_class():
    assert by_name(["Good.", "bad"], ["bad", "good"]) == {"Good.": 1, "bad": 0}
