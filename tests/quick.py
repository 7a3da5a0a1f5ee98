"""The pytest plug-in behind `scripts/test quick`.

Most of the suite's time goes to starting Python. So a test is left out as soon as it, or a fixture
of its, starts one, unless it is marked `quick`. A test that is slow by itself is marked `slow`.
A file that imports PyTorch at its top is not even collected, unless it has a test marked `quick`.

The run fails if a package or a command's folder is left with no test that passed.
"""

import ast
import re
import subprocess
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parent.parent / "infer_bench"
STARTS_PYTHON = "it starts another Python"
SLOW_IMPORTS = {"timm", "torch", "torchvision", "transformers"}


def pytest_ignore_collect(collection_path):
    if not collection_path.match("test_*.py"):
        return None
    text, imported = collection_path.read_text(encoding="utf-8"), []
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            imported.append(statement.module or "")
    is_slow = any(name.partition(".")[0] in SLOW_IMPORTS for name in imported)
    return True if is_slow and "mark.quick" not in text else None  # None leaves it to pytest


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[each for each in items if each.get_closest_marker("slow")])
    items[:] = [each for each in items if not each.get_closest_marker("slow")]
    # A fixture that was once skipped stays so, and the marked tests must therefore reach it first.
    items.sort(key=lambda each: (each.path, not each.get_closest_marker("quick")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    start = subprocess.Popen.__init__

    def start_unless_python(process, args, *rest, **options):
        words = args if isinstance(args, list | tuple) else [args]
        if any(re.fullmatch(r"python[\d.]*(\.exe)?", Path(str(word)).name) for word in words):
            pytest.skip(STARTS_PYTHON)
        start(process, args, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("quick"):
            patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    if report.skipped and STARTS_PYTHON in str(report.longrepr):
        return "left out", "-", "LEFT OUT"
    return None


def untested(passed):
    """The test folders that should hold one of the tests with these ids, and do not."""
    packages = [*PACKAGE.glob("*/__init__.py"), *PACKAGE.glob("commands/*/__init__.py")]
    folders = (f"tests/{file.parent.relative_to(PACKAGE).as_posix()}/" for file in packages)
    return sorted(each for each in folders if not any(test.startswith(each) for test in passed))


def pytest_sessionfinish(session):
    config = session.config
    options = ("file_or_dir", "keyword", "markexpr", "lf", "collectonly")
    is_partial = hasattr(config, "workerinput") or any(map(config.getoption, options))
    if is_partial or session.exitstatus != pytest.ExitCode.OK:
        return
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if missing := untested([report.nodeid for report in terminal.stats.get("passed", [])]):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
        advice = "Add one, or mark one with @pytest.mark.quick"
        terminal.write_line(f"\nno quick test in {', '.join(missing)}. {advice}", red=True)
