"""Sizes past which input is refused at once, and the reading of a text file within its limit.

Each is set well above what people bring.
"""

from pathlib import Path

from infer_bench.core.errors import UsageError

CELLS = 10_000
BATCH = 65_536
THREADS = 4_096  # and requests at once
RATE = 100_000  # calls a second
SECONDS = 48 * 3600
BATCH_BYTES = 8 * 2**30  # the inputs of one call
ITEMS = 5_000_000  # in one data set
TEXT_FILE_BYTES = 512 * 2**20  # labels and class lists
SWEEP_FILE_BYTES = 2**20


def read_user_text(file: Path, limit_bytes: int = TEXT_FILE_BYTES) -> str:
    try:
        if file.stat().st_size > limit_bytes:
            raise UsageError(f"{file} is over the limit of {limit_bytes >> 20} MB for such a file")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. Check the path") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{file} is not UTF-8 text (byte {error.start}). "
            'Save it as UTF-8; in a spreadsheet, as "CSV UTF-8"'
        ) from error
