"""What a table's cells and headings mean. `--deploy` copies this file, so it stands alone."""

import re
import unicodedata

_LABEL_HEADING = r"(true|ground truth|gt)?[ _-]?(label|class|category|target|y)(e?s)?[ _-]?(id|index|idx|name)?s?"  # noqa: E501
_INDEX_HEADING = r"|unnamed: \d+|index|level 0|x|\.\.\.1"  # as pandas and R write it
_NO_VALUE = r"nan|#n/a|#[a-z/0]+[!?]"  # as pandas and spreadsheets write it


def fold(text: str) -> str:
    """Equal for names that differ in letter case, spacing or Unicode form only."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
    # The class 3 may be saved as 3.0, 3,00 or 3.0e+00, and its folder may be called 03.
    if re.fullmatch(r"\d(\.\d*)?e[+-]\d\d", folded):
        folded = f"{float(folded):.15g}"
    whole = re.fullmatch(r"\+?0*(\d+)(\.0+|,0{1,2})?", folded)
    return whole[1] if whole else folded


def is_label_heading(cell: str) -> bool:
    return bool(re.fullmatch(_LABEL_HEADING, fold(cell)))


def is_index_heading(cell: str) -> bool:
    return bool(re.fullmatch(_INDEX_HEADING, fold(cell)))


def has_value(cell: str) -> bool:
    return bool(cell) and not re.fullmatch(_NO_VALUE, cell, re.IGNORECASE)
