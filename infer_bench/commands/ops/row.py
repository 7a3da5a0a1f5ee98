"""The result row of an `ops` run. docs/ops.md describes the fields."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from infer_bench.commands.ops.cases.suites import MACHINE
from infer_bench.core.row import INTERNAL, Row


@dataclass(kw_only=True)
class OperatorRow(Row):
    skipped: bool = field(default=False, metadata=INTERNAL)
    needs_budget_s: float | None = field(default=None, metadata=INTERNAL)
    suite: str | None = None
    operator: str | None = None
    variant: str | None = None
    layers: str | None = None
    ranks: int | None = None
    flops: int | None = None
    bytes: int | None = None
    intensity: float | None = None
    effective: bool | None = None
    rate_from: str | None = None
    gflops: float | None = None
    gflops_lo: float | None = None
    gflops_hi: float | None = None
    gbps: float | None = None
    gbps_lo: float | None = None
    gbps_hi: float | None = None
    bus_gbps: float | None = None
    msteps: float | None = None
    msteps_lo: float | None = None
    msteps_hi: float | None = None
    peak_gflops: float | None = None
    peak_gbps: float | None = None
    formula_gflops: float | None = None
    peak_share: float | None = None

    @property
    def shown_status(self) -> str:
        return "skipped" if self.skipped else self.status

    @property
    def shows_scaling(self) -> bool:
        return super().shows_scaling and self.suite != MACHINE and not self.ranks

    @property
    def case_flops(self) -> int | None:
        return self.flops

    @property
    def rate_ms(self) -> float | None:
        """The time that its rates are taken from."""
        return self.device_p50_ms or self.p50_ms


def operator_rows(rows: Iterable[Row]) -> list[OperatorRow]:
    return [row for row in rows if isinstance(row, OperatorRow)]
