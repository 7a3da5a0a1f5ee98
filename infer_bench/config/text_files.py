"""Text files that users write."""

from pathlib import Path

from infer_bench.core.errors import UsageError


def read_user_text(file: Path, limit_bytes: int) -> str:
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
