"""What the cache holds. Whatever else users keep in models/ or engines/ is never listed."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from infer_bench.store.cache import DRAFT_PREFIX, ENGINES, KEEPSAKES, MANIFEST_FILE, MODELS


@dataclass(frozen=True)
class Item:
    folder: Path
    size_mb: float
    unused_days: float
    leftover: bool  # half made, by a command that was killed


def items(workdir: Path) -> list[Item]:
    folders = [*workdir.glob(f"{MODELS}/*"), *workdir.glob(f"{ENGINES}/*")]
    ours = [folder for folder in folders if _is_ours(folder)]
    ours += workdir.glob(f"{ENGINES}/{KEEPSAKES}/*")
    found = (_item(folder) for folder in sorted(ours) if not folder.is_symlink())
    return [item for item in found if item.size_mb or item.leftover]


def _is_ours(folder: Path) -> bool:
    if not folder.is_dir() or not re.fullmatch(r".+-[0-9a-f]{12}", folder.name):
        return False
    try:
        return "made_from" in json.loads((folder / MANIFEST_FILE).read_bytes())
    except (OSError, ValueError, TypeError):
        return folder.name.startswith(DRAFT_PREFIX)


def _item(folder: Path) -> Item:
    size = sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())
    days = (time.time() - folder.stat().st_mtime) / 86400
    return Item(folder, size / 1e6, max(days, 0), folder.name.startswith(DRAFT_PREFIX))
