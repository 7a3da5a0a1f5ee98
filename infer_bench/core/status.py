"""What became of a cell."""

from infer_bench.core.serialization import TextEnum


class Status(TextEnum):
    OK = "ok"
    FALLBACK = "fallback"  # it ran elsewhere, or at another precision, than was asked
    WRONG = "wrong"  # it failed the output check
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    PENDING = "pending"  # the run stopped first

    @property
    def is_correct(self) -> bool:
        """It ran, and its outputs passed the check."""
        return self in (Status.OK, Status.FALLBACK)

    @property
    def is_timed(self) -> bool:
        return self.is_correct or self is Status.WRONG
