"""The precisions, with all that is known of each whatever the engine.

An engine's own spelling of a precision is in that engine's folder.
"""

from dataclasses import dataclass

from infer_bench.core.serialization import TextEnum


@dataclass(frozen=True)
class Traits:
    bytes: int  # of one value in memory
    # Floors lie far below what a sound cell gives: they catch faults, and leave trade-offs alone.
    snr_floor_db: int
    match_floor: float  # the share of detections, or of integers, that must match
    # The share of the reference's score on the user's task that a cell must keep. None: a cell at
    # this precision must give the reference's very outputs, whatever they score.
    metric_floor: float | None
    one_layer_db: int  # about the SNR after one sound layer
    aliases: tuple[str, ...] = ()
    # Without one of these flags, x86 or ARM, a CPU's kernels widen the type to FP32.
    cpu_flags: tuple[str, ...] = ()
    cuda_capability: tuple[int, int] = (0, 0)  # the oldest GPU that has it
    marker: str = "circle"  # this and `dash` tell it from the others in a chart
    dash: str = "solid"


class Precision(TextEnum):
    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"

    @property
    def traits(self) -> Traits:
        return _TRAITS[self]

    def is_native(self, cpu_features: tuple[str, ...]) -> bool:
        flags = self.traits.cpu_flags
        return not flags or any(flag in cpu_features for flag in flags)


_AMPERE = (8, 0)
_TRAITS = {
    Precision.FP32: Traits(
        bytes=4,
        snr_floor_db=50,
        match_floor=0.95,
        metric_floor=None,
        one_layer_db=120,
        aliases=("float32",),
    ),
    Precision.TF32: Traits(
        bytes=4,
        snr_floor_db=30,
        match_floor=0.8,
        metric_floor=0.9,
        one_layer_db=60,
        cuda_capability=_AMPERE,
        marker="triangle-down",
        dash="longdash",
    ),
    Precision.FP16: Traits(
        bytes=2,
        snr_floor_db=25,
        match_floor=0.8,
        metric_floor=0.9,
        one_layer_db=60,
        aliases=("float16", "half"),
        # Not avx512_fp16: its sums are FP16 too, so oneDNN converts to FP32 rather than use it.
        cpu_flags=("amx_fp16", "avx10_2", "asimdhp"),
        marker="square",
        dash="dot",
    ),
    Precision.BF16: Traits(
        bytes=2,
        snr_floor_db=15,
        match_floor=0.7,
        metric_floor=0.8,
        one_layer_db=45,
        aliases=("bfloat16",),
        cpu_flags=("avx512_bf16", "amx_bf16", "bf16"),
        cuda_capability=_AMPERE,
        marker="triangle-up",
        dash="dashdot",
    ),
    Precision.INT8: Traits(
        bytes=1,
        snr_floor_db=10,
        match_floor=0.5,
        metric_floor=0.7,
        one_layer_db=35,
        marker="diamond",
        dash="dash",
    ),
}


class Quantizer(TextEnum):
    BUILTIN = "builtin"
    NNCF = "nncf"
    ORT = "ort"
    ORT_DYNAMIC = "ort-dynamic"
    MODELOPT = "modelopt"


# In a chart, these tell a vendor's graph from the built-in one, which has INT8's own.
MARKERS = {Quantizer.NNCF: "star-diamond", Quantizer.ORT: "hexagram", Quantizer.MODELOPT: "bowtie"}
DASHES = {Quantizer.NNCF: "longdashdot", Quantizer.ORT: "2px,6px", Quantizer.MODELOPT: "14px,10px"}
MARKERS[Quantizer.ORT_DYNAMIC], DASHES[Quantizer.ORT_DYNAMIC] = "hourglass", "8px,3px"


@dataclass(frozen=True)
class StoredForm:
    precision: Precision  # whose floors apply: INT8 for all that is quantised
    computes_in: Precision | None = None  # if only its weights are narrow
    compression: str | None = None  # in words, where `precision` alone would mislead
    note: str | None = None

    @classmethod
    def weight_only(cls, bits: int, computes_in: Precision) -> "StoredForm":
        note = (
            f"only its weights are quantised (weight-only, {bits}-bit). Its activations are "
            f"floats, so its cells are those at {computes_in.upper()}"
        )
        return cls(Precision.INT8, computes_in, f"quantised (weight-only, {bits}-bit)", note)

    @classmethod
    def dynamic(cls) -> "StoredForm":
        note = "it is quantised dynamically: the activations' ranges are found anew in each call"
        return cls(Precision.INT8, None, "INT8 (dynamic)", note)

    @classmethod
    def half_weights(cls) -> "StoredForm":
        note = "only its weights are FP16. Its activations are FP32, so its cells are those at FP32"
        return cls(Precision.FP16, Precision.FP32, "compressed to FP16 weights", note)

    @property
    def own_precision(self) -> Precision:
        return self.computes_in or self.precision
