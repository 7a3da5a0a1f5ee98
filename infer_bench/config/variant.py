"""What `--variant` names: another file of the model, to be measured as its rival."""

import re
from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.errors import UsageError

ORIGINAL = "original"  # what `compare` calls the model itself
IN_BUNDLE = "bundle"  # in place of a file: the one that --bundle has under that label
# A label goes into paths, pages and commands as it is.
LABEL = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,31}"


@dataclass(frozen=True)
class Variant:
    label: str
    file: Path

    def __str__(self) -> str:
        return f"--variant {self.label}={self.file}"


def split_variants(text: str) -> list[str]:
    """Split only at a comma that follows a suffix, since a file's name may hold commas too."""
    marked = re.sub(rf"(\.[a-z]+|={IN_BUNDLE}),", "\\1\0", text, flags=re.IGNORECASE)
    parts = marked.split("\0")
    return [part.strip() for part in parts if part.strip()]


def parse_variants(texts: list[str]) -> tuple[tuple[Variant, ...], tuple[str, ...]]:
    """The files, and the labels that pick among a bundle's."""
    pairs, seen = [*map(_label_and_file, texts)], set()
    for label, _ in pairs:
        if label.lower() in seen:
            raise UsageError(
                f"--variant: two files are labelled '{label}'. Give each its own label"
            )
        seen.add(label.lower())
    files = tuple(
        Variant(label, Path(name).expanduser()) for label, name in pairs if name != IN_BUNDLE
    )
    return files, tuple(label for label, name in pairs if name == IN_BUNDLE)


def _label_and_file(text: str) -> tuple[str, str]:
    label, equals, name = (part.strip() for part in text.partition("="))
    if not (label and equals and name):
        raise UsageError(f"--variant {text}: give LABEL=FILE, as in --variant pruned=pruned.onnx")
    if not re.fullmatch(LABEL, label):
        raise UsageError(
            f"--variant {text}: a label has up to 32 letters, digits, '_', '-' and '.', "
            "and begins with a letter or a digit"
        )
    if label.lower() == ORIGINAL:
        raise UsageError(f"--variant {text}: '{ORIGINAL}' names --model itself. Give another label")
    return label, name
