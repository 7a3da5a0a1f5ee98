"""Texts and their labels, as people, pandas, R and spreadsheets save them."""

import csv
import io
import json

import pytest

from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Manifest, Output
from infer_bench.core.task import TaskKind
from infer_bench.data.class_lists import read_classes
from infer_bench.data.classes import by_name
from infer_bench.data.texts import for_model

TEXTS = ["Cold, and stale", 'A "fine" café; truly', "# 1 in town"]
EMBEDDING, SCORE = Output("embeddings", form="embedding"), Output("logits", form="logit")
LABELS = ["bad", "good", "good"]
A, B, C = '"Cold, and stale"', '"A ""fine"" café; truly"', "# 1 in town"


def read(folder, content, name="texts.csv", with_labels=True, metric=None, **model):
    (folder / name).write_bytes(content.encode())
    output = Output("logits", "classes", 2) if with_labels else EMBEDDING
    model = Manifest((), (model.pop("output", output),), 0, 0, "trained", **model)
    found = for_model(folder / name, model, metric)
    return [found.read(n) for n in range(len(found.names))], found


@pytest.mark.parametrize(
    "content",
    [
        f"text,label\n{A},bad\n{B},good\n{C},good\n",
        f"\ufeffLabel;Text\r\nbad;Cold, and stale\r\n;\r\ngood;{B}\r\ngood;{C}\r\n",
        f"sep=,\nReviews,\n\ntext,label,,\n{A},bad,,\n{B},good,,\n{C},good,,",
        f"```csv\ntext,label\n{A},bad\n{B},good\n{C},good\n```\n",
        f'text,label"\n{A},bad\n{B},good\n{C},good\n',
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
        ("text\n" + "word " * 40_000 + "end\n", ["word " * 40_000 + "end"]),
    ],
    ids=["typed", "quoted", "long"],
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
        ("a.csv", "review,reply,note,label\nok,so it is,as it was,c\n", "'review' or 'reply' or"),
        ("a.csv", "text,topic,class\na,b,c\n", "which holds the labels, 'topic' or 'class'"),
        ("a.csv", "Fine food,good\nGreat review,good\n", "which column holds the texts"),
        ("a.csv", "text,label\nFine,good\nCold, stale,bad\n", "line 3 has more cells"),
        ("a.csv", 'text,label\nFine,good\n"Cold,bad\nHot,good\n', "line 3 has a stray quote"),
        ("a.csv", "text,label\n", "holds no texts"),
        ("a.jsonl", '[{"text": "a"}]', "line 1 is not one JSON object"),
        ("a.jsonl", '{"text": ["a", "b"]}', "line 1: 'text' is not one text"),
    ],
)
def test_what_is_unclear_is_asked(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content, name)


def test_a_column_that_may_hold_labels_is_named(tmp_path):
    content = "text,stars\nFine,5\n"
    assert "If 'stars' has them, name it `label`" in read(tmp_path, content)[1].notes[0]
    (note,) = read(tmp_path, content, with_labels=False)[1].notes
    assert note.endswith("and nothing from 'stars'")


@pytest.mark.parametrize("content", ["", "id,name\n", "id,name\n0,\n1,\n2,\n", "id\n0\n1\n"])
def test_a_class_list_without_names_is_refused(tmp_path, content):
    (tmp_path / "classes.csv").write_text(content)
    with pytest.raises(UsageError, match="names no classes"):
        read_classes(tmp_path / "classes.csv")


def test_a_label_typed_with_a_full_stop_is_its_class():
    assert by_name(["Good.", "bad"], ["bad", "good"]) == {"Good.": 1, "bad": 0}


SIXTY = [f"Review {n}, in short" for n in range(60)]
MOODS = [("bad", "good")[n // 30] for n in range(60)]


@pytest.mark.parametrize("row", ["{text}\t{label}", "{label}\t{text}", "{id}\t{text}\t{label}"])
@pytest.mark.parametrize("last", ['12"', '"Fine" he said'])
def test_stray_quotes_in_a_tsv_merge_no_rows(tmp_path, row, last):
    wanted = [*SIXTY[:5], '"Open', *SIXTY[6:45], last, *SIXTY[46:]]
    rows = [row.format(id=n, text=wanted[n], label=MOODS[n]) for n in range(60)]
    heading = row.format(id="id", text="text", label="label")
    texts, found = read(tmp_path, "\n".join([heading, *rows]), "texts.tsv")
    assert (texts, found.labels) == (wanted, MOODS)
    assert "line 7 has a stray quote" in found.notes[-1]


@pytest.mark.parametrize("row", ["{text},{label}", "{label};{text}", "{id},{text}"])
@pytest.mark.parametrize("last", [6, 45])
def test_stray_quotes_in_a_csv_are_refused(tmp_path, row, last):
    typed = {5: '"Open', last: 'Shut"'}
    rows = [row.format(id=n, text=typed.get(n, f"Review {n}"), label=MOODS[n]) for n in range(60)]
    with pytest.raises(UsageError, match=f"line 7 has a stray quote, .* to line {last + 2}"):
        read(tmp_path, "\n".join([row.format(id="id", text="text", label="label"), *rows]))


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("order", [1, -1])
def test_a_quoted_text_may_run_over_lines(tmp_path, separator, order):
    wanted, stream = (
        ['Dear Sir,\n\nWell, it is "good", but\nslow, sadly,\nAnn', "Fine"],
        io.StringIO(),
    )
    rows = [("text", "label"), *zip(wanted, LABELS, strict=False)]
    csv.writer(stream, delimiter=separator).writerows(row[::order] for row in rows)
    texts, found = read(tmp_path, stream.getvalue())
    assert texts == wanted and "1 rows run on over several lines" in found.notes[0]


def test_a_corrected_row_is_counted(tmp_path):
    (note,) = read(tmp_path, "text,label\nFine,bad\nCold,bad\nFine,good\n")[1].notes
    assert "1 texts have several rows with different labels, such as lines 2 and 4" in note


@pytest.mark.parametrize("name", ["texts.csv", "texts.jsonl"])
@pytest.mark.parametrize(
    ("heading", "values", "is_text"),
    [
        ("keywords", ["shoes", "iphone 12"], True),
        ("search_term", ["shoes"], True),
        ("Frage", ["Wie spät ist es jetzt?"], True),
        ("left", ["red shoes", "blue hat", "tea", "old map", "new car", "a pen"], True),
        ("问题", ["今天天气怎么样呢"], True),
        ("target", [f"what is said in row {word}" for word in "abcdef"], True),
        ("query_id", ["first one here now"], False),
        ("query", ["17", "18"], False),
        ("created", [f"Mon Apr 0{n} 22:19:45 PDT 2009" for n in range(6)], False),
        ("source", [f"https://example.org/a/page-{word}" for word in "abcdef"], False),
        ("shop", ["Home and Garden", "Toys"], False),
        ("author", [f"Ann {word}" for word in "ABCDEF"], False),
        ("label_text", ["card payment fee was charged", "lost card"], False),
    ],
)
def test_every_unread_column_is_named_and_one_of_text_is_kept(
    tmp_path, name, heading, values, is_text
):
    rows = [{heading: values[n % len(values)], "text": f"Item {n}", "label": "a"} for n in range(6)]
    table = [rows[0], *(row.values() for row in rows)]
    lines = map(json.dumps, rows) if name.endswith("l") else map(",".join, table)
    found = read(tmp_path, "\n".join(lines), name)[1]
    (note,) = found.notes
    assert f"'{heading}'" in note and ("never sees" in note) == is_text
    assert found.unread_texts == ((heading,) if is_text else ())


@pytest.mark.parametrize(
    "content",
    [
        "sentence1,sentence2,score\nIs it far,Not very,1.5\nWho is it,Only me,0\n",
        "Score;Sentence_B;Sentence_A\n1,5;Not very;Is it far\n0;Only me;Who is it\n",
        "id,text,query,relevance\n1,Not very,Is it far,1.5\n2,Only me,Who is it,0\n",
        "text_pair\ttext\tlabel\nNot very\tIs it far\t1.5\nOnly me\tWho is it\t0\n",
        "hypothesis,premise,title,label\nNot very,Is it far,a,1.5\nOnly me,Who is it,b,0\n",
        "My pairs\n\nasked,said,score\nIs it far,Not very far off,1.5\n,,\n"
        "Who is at the door,Me,0\n",
    ],
)
def test_two_columns_of_text_are_pairs_in_the_order_that_their_headings_give(tmp_path, content):
    pairs, found = read(tmp_path, content, output=SCORE, metric="spearman")
    assert pairs[0][0] == "Is it far" and pairs[0][1].startswith("Not very")
    assert [found.annotations.read(n)[2] for n in range(2)] == [1.5, 0]


QUERIES = "query,passage,grade\n" + "".join(f"q{n // 3},d{n},{n % 3}\n" for n in range(7))


@pytest.mark.parametrize(
    ("content", "output", "metric", "kind", "items"),
    [
        (QUERIES, SCORE, None, TaskKind.RANKING, 7),
        (QUERIES, EMBEDDING, None, TaskKind.RANKING, 10),
        (QUERIES, SCORE, "spearman", TaskKind.SIMILARITY, 7),
        (QUERIES, EMBEDDING, "spearman", TaskKind.SIMILARITY, 14),
        (QUERIES, SCORE, "mae", None, 7),
        (
            QUERIES.replace("query,passage", "sentence1,sentence2"),
            SCORE,
            None,
            TaskKind.SIMILARITY,
            7,
        ),
        (QUERIES.replace("query,passage", "premise,hypothesis"), EMBEDDING, None, None, 14),
        ("query,text,label\nq,a,true\nq,b,false\n", SCORE, None, TaskKind.RANKING, 2),
        ("text1,text2,label\na,b,0\nc,d,1\n", SCORE, None, None, 2),
        ("text1,text2,label\na,b,same\nc,d,other\n", EMBEDDING, None, None, 4),
    ],
)
def test_the_table_and_the_model_decide_the_task(tmp_path, content, output, metric, kind, items):
    texts, found = read(tmp_path, content, output=output, metric=metric)
    assert (found.annotations and found.annotations.kind, len(texts)) == (kind, items)
    if (
        kind == TaskKind.RANKING and content == QUERIES
    ):  # the last query has one text, and so nothing to rank
        assert found.annotations.read(items - 1) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (QUERIES.replace("d1,1", "d1,-1"), "the grade of texts.csv:3 is -1"),
        (QUERIES.replace("d1,1", "d1,high"), "that of texts.csv:3 is 'high'"),
        ("query,text,grade\na,b,1\nc,d,0\n", "no query has two graded texts"),
    ],
)
def test_grades_that_cannot_be_ranked_by_are_refused(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content, output=SCORE, metric="ndcg")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,Rude,SPAM,kind\nGo away,1,1,0\nHello,0,0,0\n"),
        ("a.csv", 'text,labels\nGo away,"[1, 0, 1]"\nHello,"[0, 0, 0]"\n'),
        (
            "a.jsonl",
            '{"text": "Go", "labels": [1.0, 0, true]}\n{"text": "Hi", "labels": [0, 0, 0]}',
        ),
    ],
)
def test_several_labels_may_be_a_0_or_1_for_each_class(tmp_path, name, content):
    model = {"labels": ("rude", "kind", "spam"), "problem": TaskKind.MULTI_LABEL}
    _, found = read(tmp_path, content, name, output=Output("logits", "vector", 3), **model)
    assert found.labels == [("rude", "spam"), ()]


@pytest.mark.parametrize(
    ("headings", "row", "wanted"),
    [
        ("query,user,text", "NO_QUERY,ann,It is {} now", "It is a now"),
        ("query,text", ",It is {} now", "It is a now"),
        ("question,answer", "Is it {} now,yes {}", ("Is it a now", "yes a")),
        ("query,product", "shoes {},Nike {}", ("shoes a", "Nike a")),
        ("query,product_title", "shoes {},Nike {}", ("shoes a", "Nike a")),
        (
            "sentence1_parse,sentence1,sentence2",
            "( it is so {} ),One {},Two {}",
            ("One a", "Two a"),
        ),
        ("sentence,notes", "It is {} now,see the {} one", None),
        ("created_at,tweet", "Mon Apr 06 22:19:45 PDT 2009,It is {} now", None),
    ],
)
def test_only_two_columns_that_belong_together_are_a_pair(tmp_path, headings, row, wanted):
    content = f"{headings},label\n" + "".join(f"{row.replace('{}', n)},good\n" for n in "abcd")
    if wanted:
        assert read(tmp_path, content)[0][0] == wanted
    else:
        with pytest.raises(UsageError, match="which holds the texts"):
            read(tmp_path, content)
