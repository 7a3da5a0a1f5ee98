"""The package needs nothing else of infer-bench, under whatever name it is imported."""

import ast
import subprocess
import sys
from pathlib import Path

from infer_bench import standalone

PACKAGE = Path(standalone.__file__).parent


def imports():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, 0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield file, node.level, node.module


def test_it_imports_only_what_requirements_txt_may_list():
    outside = {module.partition(".")[0] for _, level, module in imports() if not level}
    assert outside - sys.stdlib_module_names == {"numpy", "cv2", "PIL", "pillow_heif", "tokenizers"}


def test_no_relative_import_leaves_it():
    leaving = [file for file, level, _ in imports() if level > len(file.relative_to(PACKAGE).parts)]
    assert leaving == []


def test_a_model_of_arrays_needs_only_numpy():
    code = (
        "import sys; sys.modules.update(PIL=None, cv2=None, tokenizers=None, infer_bench=None);"
        f"sys.path.append({str(PACKAGE.parent)!r}); import standalone.run_command"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_files_that_python_3_6_passes_on_its_way_to_a_runner_suit_it():
    tree = ast.parse((PACKAGE / "__init__.py").read_bytes(), feature_version=(3, 6))
    imported = [node.module for node in tree.body if isinstance(node, ast.ImportFrom)]
    assert imported == ["typing"]
