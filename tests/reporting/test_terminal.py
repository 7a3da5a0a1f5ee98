"""The one renderer of every command's output."""

import pytest

from infer_bench.reporting import terminal
from infer_bench.reporting.document import Facts, Fit, Line, Section, Table, listing, prose
from infer_bench.reporting.text import counted


def lines_of(*entries, fit=None):
    table = Table([*map(Line, entries)], ["name"], fit=fit)
    return terminal.render([Section("title", [table])]).splitlines()[1:]


def test_words_go_left_and_figures_right():
    found = lines_of({"name": "a", "ms": "1.5"}, {"name": "longer", "ms": "100.5"})
    assert found == ["  name       ms", "  a         1.5", "  longer  100.5"]


def test_an_empty_column_is_left_out():
    assert lines_of({"name": "a", "p99": "", "ms": "1"})[0].split() == ["name", "ms"]


@pytest.mark.parametrize(
    ("name", "kept"),
    [("n" * 10, ["a", "b", "c"]), ("n" * 30, ["a", "c"]), ("n" * 200, ["a", "c"])],
)
def test_spare_columns_give_way_in_order_and_only_for_the_room_wanted(name, kept):
    entries = {"name": name, "a": "1" * 40, "b": "2" * 20, "c": "3" * 20}
    found = lines_of(entries, fit=Fit(spare=("b", "c")))
    assert found[0].split() == ["name", *kept]
    assert max(map(len, found)) <= 100
    assert "".join(found[1:]).count("n") == len(name)


def test_a_section_with_nothing_in_it_is_left_out():
    empty = [listing("Notes", []), Section("", [Table([], ())])]
    assert terminal.render([prose("a"), *empty, prose("b")]) == "a\n\nb"


def test_a_command_stays_on_one_line():
    command = "infer-bench sweep" + " --model x" * 20
    assert terminal.render([Section("", [Facts("", command=command)])]) == f"  {command}"


def test_only_a_count_of_one_is_singular():
    assert [counted(n, "cell") for n in range(3)] == ["0 cells", "1 cell", "2 cells"]
