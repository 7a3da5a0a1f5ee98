"""The result row of an `ops` run. docs/ops.md describes the fields."""

from dataclasses import dataclass

from infer_bench.core.row import Row


@dataclass(kw_only=True)
class OperatorRow(Row):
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
