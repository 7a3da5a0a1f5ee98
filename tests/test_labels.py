import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench import UsageError
from infer_bench.data.classes import NoFit, class_indices
from infer_bench.data.tables import LabelTable, fold, read_classes, read_labels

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
        ",file,Class,notes\n0,IMG 1.JPG,cat,\n1,café.png,sea lion,blurred\n2,x.jpg,cat,",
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
    with pytest.raises(NoFit, match="--classes"):
        class_indices(["cat", "dog"], 1000, (), None)


def test_a_spreadsheets_numbers_are_class_indices():
    assert {fold(text) for text in ("3", "03", "3.0", "3,00", " 3 ", "3.000000e+00")} == {"3"}
