import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench import UsageError
from infer_bench.data import classes
from infer_bench.data.class_lists import read_classes
from infer_bench.data.classes import ClassMismatch, class_indices, class_names, imagenet_ids
from infer_bench.data.tables import LabelTable, read_labels
from infer_bench.standalone.text_runner.cells import fold
from infer_bench.tasks.class_matching import match_classes, match_mask_values

NAMES = ["IMG 1.JPG", "sub/café.png", "x.jpg"]
LABELS = ["cat", "sea lion", "cat"]
CLEAN = "IMG 1.JPG,cat\nsub/café.png,sea lion\nx.jpg,cat\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        file = tmp_path / "list.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffFile,Label\r\n" + CLEAN.replace("\n", "\r\n"),
        "sep=;\nMy photos;\n;\nfile;label\n" + CLEAN.replace(",", ";") + ";\n\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , ").replace("\n", ",,\n"),
        '"cat","img 1.jpg"\n"sea lion","cafe\u0301.PNG"\n"cat","x"\n',
        "C:\\data\\IMG 1.JPG,cat\n.\\sub\\café.png,sea lion\n./x.jpg,cat",
        ",file,Class,notes\n0,IMG 1.JPG,cat,\n1,café.png,sea lion,\n2,x.jpg,cat,",
        'IMG 1.JPG,"cat\nsub/café.png,sea lion\nx.jpg,cat"\n',
        '"IMG 1.JPG\tcat\nsub/café.png\tsea lion"\nx.jpg\t"cat\n',
        "file,label\n" + CLEAN + "file,label\nx.jpg,cat\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("\n", "\0\n"),
        'file,label,\nIMG 1.JPG,cat",\nsub/café.png,sea lion",\nx.jpg,cat,\n',
    ],
)
def test_a_label_file_reads_the_same_however_it_was_saved(saved, text):
    assert read_labels(saved(text), NAMES) == LabelTable(LABELS, [])


@given(st.permutations(range(3)), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n\r\n"]))
def test_order_separator_and_line_ends_do_not_matter(tmp_path_factory, order, separator, end):
    file = tmp_path_factory.mktemp("labels") / "labels.csv"
    file.write_bytes(end.join(NAMES[n] + separator + LABELS[n] for n in order).encode())
    assert read_labels(file, NAMES).labels == LABELS


def test_numbered_files_with_numbered_labels_are_told_apart(saved):
    names = ["0.png", "1.png", "2.png"]
    assert read_labels(saved("2,0.png\n0,1.png\n1,2.png"), names).labels == ["2", "0", "1"]
    assert read_labels(saved("label,id\n2,0\n0,1\n1,2"), names).labels == ["2", "0", "1"]


def test_a_missing_value_is_no_class(saved):
    text = "IMG 1.JPG,NaN\ncafé.png,#DIV/0!\nx.jpg,1"
    assert read_labels(saved(text), NAMES).labels == [None, None, "1"]


def test_a_padded_separator_is_no_part_of_a_label_though_one_is_missing(saved):
    text = "IMG 1.JPG | cat\ncafé.png | \nx.jpg | dog"
    assert read_labels(saved(text), NAMES).labels == ["cat", None, "dog"]


def test_two_inch_marks_join_no_rows(saved):
    text = 'file,label\nIMG 1.JPG,5" nail\ncafé.png,6" nail\nx.jpg,screw'
    assert read_labels(saved(text), NAMES).labels == ['5" nail', '6" nail', "screw"]


def test_rows_for_missing_files_are_counted(saved):
    table = read_labels(saved("gone.jpg,dog\nx.jpg,cat\n"), NAMES)
    (note,) = table.notes
    assert table.labels == [None, None, "cat"]
    assert "1 rows name no file in the data (gone.jpg)" in note


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "x.jpg,dog", "line 4: 'x.jpg' is labelled both 'cat' and 'dog'"),
        ("x.jpg,cat,dog\n", "2 columns could hold the label"),
        ("cat\ndog\n", "goes in --classes"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_label_file_names_the_cause(saved, text, words):
    with pytest.raises(UsageError, match=words):
        read_labels(saved(text), NAMES)


def test_a_name_that_fits_two_files_is_refused(saved):
    with pytest.raises(UsageError, match="several files are called"):
        read_labels(saved("1.jpg,cat"), ["a/1.jpg", "b/1.jpg"])


@pytest.mark.parametrize(
    "text",
    [
        "dog\nsea lion\ncat",
        "\ufeffMy classes\r\n\r\nClass\r\ndog\r\n\r\nsea lion \r\ncat\r\n",
        '"dog",\n"sea lion",\n"cat",\n,\n',
        "index;name\n2;cat\n0;dog\n1;sea lion\n",
        "1 dog\n2 sea lion\n3 cat\n",
        "0: dog\n1: sea lion\n2: cat\n",
        "dog, sea lion, cat\n",
        "```\ndog\nsea lion\ncat\n```",
        '"dog\nsea lion\ncat"\n',
        '0,"dog\n1,sea lion"\n2,cat\n',
        "dog\t0\ncat\t2\nsea lion\t1\n",
        ",id,name\n0,2,cat\n1,0,dog\n2,1,sea lion\n",
        '["dog", "sea lion", "cat"]',
        "['dog',\n 'sea lion',\n 'cat']\n",
        "{0: 'dog',\n 1: 'sea lion',\n 2: 'cat'}",
        '{"2": "cat", "0": "dog", "1": "sea lion"}',
        '{"cat": 2, "dog": 0, "sea lion": 1}',
        '{"tied": true, "id2label": {"0": "dog", "1": "sea lion", "2": "cat"}}',
    ],
)
def test_a_class_list_reads_the_same_however_it_was_saved(saved, text):
    assert read_classes(saved(text)) == ["dog", "sea lion", "cat"]


def test_a_class_list_decides_the_order(saved):
    listed = saved("dog\nSea_Lion\ncat")
    assert class_indices(["cat", "sea lion"], 3, (), listed) == ({"cat": 2, "sea lion": 1}, [])


def test_a_class_list_must_have_the_models_length(saved):
    listed = saved("dog\nSea_Lion\ncat")
    with pytest.raises(UsageError, match=r"lists 3 classes .* has 2 outputs"):
        class_indices(["cat"], 2, (), listed)


def test_a_class_list_must_have_the_datas_classes(saved):
    listed = saved("dog\nSea_Lion\ncat")
    with pytest.raises(UsageError, match="lacks the classes cow"):
        class_indices(["cat", "cow"], 3, (), listed)


def test_wordnet_ids_map_to_imagenet_classes_not_to_their_rank():
    ids = ["n01440764", "N02391049", "n15075141"]  # tench, zebra, toilet tissue
    assert list(class_indices(ids, 1000, (), None)[0].values()) == [0, 340, 999]
    assert list(class_indices(ids, 1001, (), None)[0].values()) == [1, 341, 1000]


def test_folder_names_are_sorted_as_torchvision_sorts_them_and_that_is_said():
    found, (note,) = class_indices(["ant", "Zebra", "bee"], 3, (), None)
    assert found == {"Zebra": 0, "ant": 1, "bee": 2}
    assert "sorted order" in note


def test_too_few_named_classes_give_no_accuracy():
    with pytest.raises(ClassMismatch, match="--classes"):
        class_indices(["cat", "dog"], 1000, (), None)


def test_a_spreadsheets_numbers_are_class_indices():
    assert {fold(text) for text in ("3", "03", "3.0", "3,00", " 3 ", "3.000000e+00")} == {"3"}


NUMBERED = [f"{n}.png" for n in range(1, 9)]
ANIMALS = dict(zip((3, 1, 8, 2, 7, 4, 6, 5), "aabbccdd", strict=True))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{id},{label}"),
        (",id,label", "{n0},{id},{label}"),  # pandas
        (",Unnamed: 0,id,species", "{n0},{n0},{id},{label}"),  # pandas, saved twice
        ('"","id","label"', '"{n1}",{id},"{label}"'),  # R's write.csv
        ('"id","label"', '"{n1}",{id},"{label}"'),  # R's write.table
        ("id;image_id;label", "{n1};{id};{label}"),
        (",label", "{id},{label}"),  # the ids are the index
        ("a,b,label", "{id}.png,{id}.png,{label}"),
    ],
)
def test_a_row_index_is_not_taken_for_the_files_numbers(saved, header, row):
    rows = [row.format(n0=n, n1=n + 1, id=i, label=ANIMALS[i]) for n, i in enumerate(ANIMALS)]
    found = read_labels(saved("\n".join([header, *rows])), NUMBERED)
    assert found == LabelTable([ANIMALS[n] for n in range(1, 9)], [])


def test_two_columns_that_could_name_the_files_are_asked_about(saved):
    rows = [f"{n + 1},{i},{ANIMALS[i]}" for n, i in enumerate(ANIMALS)]
    with pytest.raises(UsageError, match="both column 1 and column 2 could name the files"):
        read_labels(saved("\n".join(["row,case,label", *rows])), NUMBERED)


def test_a_row_for_another_split_does_not_label_a_file_of_the_same_name(saved):
    table = saved("train/1.png,cat\nval/1.png,dog\ntrain/2.png,cat")
    assert read_labels(table, ["val/1.png", "val/2.png"]).labels == ["dog", None]


@pytest.mark.parametrize(
    "names",
    [
        ["grade 1", "grade 2", "grade 3", "grade 4"],
        ["healthy", "stage 1", "stage 2"],
        ["1 star", "2 stars", "3 stars"],
        ["car", "clutter", "target", "tree"],
        ["target", "clutter"],
        ["figure", "label", "table"],
        ["A", "B", "a", "b"],
    ],
)
def test_class_names_that_look_like_something_else_are_read_as_meant(saved, names):
    listed = saved("\n".join(names))
    assert read_classes(listed) == class_names(len(names), (), listed) == names
    found, notes = class_indices(names[::-1], len(names), (), listed)
    assert ([found[name] for name in names], notes) == (list(range(len(names))), [])


def test_numbers_as_labels_follow_a_list_that_counts_from_one(saved):
    listed = saved("1 ant\n2 bee\n3 cat")
    assert class_indices(["1", "2"], 3, (), listed) == ({"1": 0, "2": 1}, [])
    found, (note,) = class_indices(["0", "2"], 3, (), listed)
    assert found == {"0": 0, "2": 2} and "counted from 0" in note


def test_imagenets_index_fits_ids_and_words(saved):
    listed = saved('{"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"]}')
    assert class_names(2, (), listed) == ["tench", "goldfish"]
    for labels in (["n01443537", "n01440764"], ["Goldfish", "tench"]):
        assert list(class_indices(labels, 2, (), listed)[0].values()) == [1, 0]


def test_json_that_lists_no_classes_is_refused(saved):
    for text, words in (('{"0": "a", "2": "b"}', "none left out"), ('{"0": "a",}}', "not valid")):
        with pytest.raises(UsageError, match=words):
            read_classes(saved(text))


@pytest.mark.parametrize("extra", [[], ["e\u0301cole"], ["Zebra "]])
def test_another_spelling_of_one_label_leaves_the_order_alone(extra):
    found, _ = class_indices(["école", "Zebra", "fleur", *extra], 3, (), None)
    assert [found[name] for name in ("Zebra", "fleur", "école")] == [0, 1, 2]
    assert set(found.values()) == {0, 1, 2}


def test_folders_that_differ_only_in_case_are_classes_of_their_own():
    assert class_indices(["a", "B", "b", "A"], 4, (), None)[0] == {"A": 0, "B": 1, "a": 2, "b": 3}


SIXTY = [f"p{n}.png" for n in range(60)]
KINDS = [("ant", "bee", "cow")[n % 3] for n in range(60)]
ROWS = [f"{name},{kind}" for name, kind in zip(SIXTY, KINDS, strict=True)]
ONE_HOT = [f"{name},{('1,0,0', '0,1,0', '0,0,1')[n % 3]}" for n, name in enumerate(SIXTY)]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([*ROWS, *(f"p{3 * n}.png,bee" for n in range(4))], "line 61: 'p0.png' is labelled both"),
        ([*ROWS, *(f"p{3 * n}.png,bee" for n in range(20))], "20 of 60 items"),
        (sorted([*ROWS, *(f"p{3 * n}.png,bee" for n in range(8))]), "both 'ant' and 'bee'"),
        (["p0.png,ant,bee", *ROWS[1:]], "line 1: 'p0.png' is labelled both"),
        (["file,ant,bee,cow", "p0.png,0,0,0", *ONE_HOT[1:]], "line 2: 'p0.png' has no class"),
        (["file,ant,bee,cow", *ONE_HOT, "p0.png,0,1,0"], "line 62: .* both 'ant' and 'bee'"),
    ],
)
def test_a_few_items_with_other_than_one_label_do_not_change_the_metric(saved, rows, words):
    file = saved("\n".join(rows))
    with pytest.raises(UsageError, match=f"{words}.*--metric map"):
        read_labels(file, SIXTY)
    assert read_labels(file, SIXTY, several=True).labels[0] in [("ant", "bee"), ()]


def test_columns_of_0_and_1_are_not_taken_for_the_classes_beside_a_column_of_names(saved):
    rows = "\n".join(f"{row},{n % 2},{n // 30},0" for n, row in enumerate(ROWS))
    with pytest.raises(UsageError, match="are the labels in 'species', or in the columns of 0"):
        read_labels(saved(f"file,species,blurred,night,checked\n{rows}"), SIXTY)
    table = read_labels(saved(f"file,label,blurred,night,checked\n{rows}"), SIXTY)
    assert table.labels == KINDS
    assert table.notes[0].endswith("columns that are not read: 'blurred', 'night', 'checked'")


def test_one_mistyped_tick_does_not_drop_its_class(saved):
    with pytest.raises(UsageError, match="line 2: 'ant' has 'l'"):
        read_labels(saved("\n".join(["file,ant,bee,cow", "p0.png,l,0,0", *ONE_HOT[1:]])), SIXTY)


def test_a_remark_may_run_over_lines(saved):
    table = read_labels(saved('file,notes,label\nx.jpg,"dark,\nand blurred",cat\n'), NAMES)
    assert table.labels == [None, None, "cat"]


def test_a_class_that_the_model_spells_otherwise_is_named():
    with pytest.raises(ClassMismatch, match=r"no class called kow \('cow'\?\)"):
        class_indices(["ant", "bee", "kow"], 3, ("cow", "bee", "ant"), None)
    with pytest.raises(ClassMismatch, match="If 'cow' and 'kow' are one class"):
        class_indices(["ant", "bee", "cow", "kow"], 3, (), None)
    found, _ = class_indices(["hot-dog", "icecream"], 2, ("Ice cream", "hot dog"), None)
    assert found == {"hot-dog": 1, "icecream": 0}


def test_one_mistyped_wordnet_id_does_not_shift_the_others():
    with pytest.raises(ClassMismatch, match=r"no class called x01440764 \('n01440764'"):
        class_indices(["x01440764", *imagenet_ids()[1:]], 1000, (), None)


def test_a_missing_class_is_refused_in_linear_time(saved, monkeypatch):
    names, folds = [f"kind {n}" for n in range(1000)], []
    monkeypatch.setattr(classes, "fold", lambda text: folds.append(text) or fold(text))
    with pytest.raises(UsageError, match=r"lacks the classes kidn 999 \('kind 999'\?\)"):
        class_indices([*names[:-1], "kidn 999"], 1000, (), saved("\n".join(names)))
    assert len(folds) < 10 * len(names)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["car", "person", "bycicle"], ["bicycle", "person", "car"]),
        (["person", "cars", "bicycles"], ["person", "bicycle", "car"]),
        (["person", "bike", "auto"], ["person", "car", "bicycle"]),
        (["reds", "greens"], ["green", "red"]),
    ],
)
def test_another_spelling_does_not_turn_a_match_by_name_into_one_by_position(labels, names):
    with pytest.raises(UsageError, match=f"the model has no class called .*{labels[-1]}"):
        match_classes(labels, range(len(labels)), names, listed=False)


def test_another_word_in_a_list_of_the_same_order_is_matched_and_noted():
    match = match_classes(["cat", "sofa", "tv"], [0, 1], ["cat", "couch", "tv"], listed=False)
    assert match.numbering == [0, 1, 2] and "'sofa' is 'couch'" in match.notes[0]


@pytest.mark.parametrize(
    ("labels", "values", "names", "wanted"),
    [
        (["sky", "road", "car"], [0, 1, 2], ["car", "sky", "road"], [1, 2, 0]),
        (["red", "green"], [0, 1], ["background", "green", "red"], [0, 2, 1]),
        (["red", "green"], [0, 1, 2], ["green", "red", "rest"], [2, 1, 0]),
        (["red", "green"], [1, 2], ["green", "red"], [-1, 1, 0]),
    ],
)
def test_the_values_of_masks_are_matched_by_name(labels, values, names, wanted):
    assert match_mask_values(labels, values, names, listed=False).numbering == wanted


@pytest.mark.parametrize("row", ["-,-,-,-", "gone.png,0,1,0"])
def test_the_row_under_the_headings_does_not_name_the_classes(saved, row):
    table = read_labels(
        saved("\n".join(["file,ant,bee,cow", row, *ONE_HOT, "sum,20,20,20"])), SIXTY
    )
    assert table.labels == KINDS and "name no file in the data" in table.notes[0]
