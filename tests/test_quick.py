"""`scripts/test quick` notices a package that it does not cover."""

from tests import quick
from tests.conftest import ROOT

FILES = [file.relative_to(ROOT).as_posix() for file in ROOT.glob("tests/**/test_*.py")]


def test_every_package_and_command_has_a_folder_of_tests():
    assert quick.untested(FILES) == []


def test_a_package_or_command_with_no_test_that_passed_is_named():
    lost = ("tests/commands/tune/", "tests/store/")
    assert quick.untested([file for file in FILES if not file.startswith(lost)]) == [*lost]
