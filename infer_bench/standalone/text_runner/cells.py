"""The meanings of a table's cells and headings."""

import re
import unicodedata
from collections.abc import Sequence

_LABEL_HEADING = r"(true|ground truth|gt)?[ _-]?(label|class|category|target|y)(e?s)?[ _-]?(id|index|idx|name)?s?"  # noqa: E501
_INDEX_HEADING = r"|unnamed: \d+|index|level 0|x|\.\.\.1"  # as pandas and R write it
_ID_HEADING = r"(\w+ )?(id|idx|uuid|guid)"
_NO_VALUE = r"nan|#n/a|#[a-z/0]+[!?]"  # as pandas and spreadsheets write it
# Under these, a word or two is a text too.
_TEXT_WORD = (
    r"text|sentence|review|content|comment|tweet|message|body|document|doc|question|query|queries"
    r"|input|utterance|title|headline|description|abstract|passage|prompt|premise|hypothesis"
    r"|context|answer|response|reply|search|keyword|term|phrase|subject|summary|aspect|claim"
    r"|evidence|instruction|caption"
)
_ABOUT_AN_ITEM = r"author|user(name)?|name|by|city|country|place|location|file(name)?|path"
_MOST_WORDS_OF_A_NAME = 3


def fold(text: str) -> str:
    """A key that is equal for names that differ only in letter case, spacing or Unicode form."""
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


def is_key_heading(cell: str) -> bool:
    return is_index_heading(cell) or bool(re.fullmatch(_ID_HEADING, fold(cell)))


def has_value(cell: str) -> bool:
    return bool(cell) and not re.fullmatch(_NO_VALUE, cell, re.IGNORECASE)


def is_text_column(heading: str, cells: Sequence[str]) -> bool:
    """Whether it holds texts, and not ids, numbers, dates or short categories."""
    values = [cell for cell in cells if has_value(cell)]
    if not values or (heading and is_key_heading(heading)):
        return False
    if re.fullmatch(rf"(.* )?({_TEXT_WORD})s?( ?\d| [ab])?", fold(heading)):
        return any(word.isalpha() for value in values for word in _words(value))
    counts = [_word_count(value) for value in values]
    if sum(count > _MOST_WORDS_OF_A_NAME for count in counts) >= len(values) / 4:
        return True
    varied = len(set(values)) > max(len(values) / 2, 3)
    is_a_name = re.fullmatch(rf"(.* )?({_ABOUT_AN_ITEM})", fold(heading))
    return varied and not is_a_name and sum(count > 1 for count in counts) >= len(values) / 4


def _words(value: str) -> list[str]:
    return [word for part in value.split() if (word := re.sub(r"[\W_]", "", part))]


def _word_count(value: str) -> int:
    """A date or a code counts as 0. Chinese, Japanese and Thai have no spaces between words."""
    unspaced = len(re.findall(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]", value))
    words = _words(value)
    plain = sum(word.isalpha() for word in words)
    return max(unspaced // 2, plain if plain > len(words) / 2 else 0)
