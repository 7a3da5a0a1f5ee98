"""Who makes an INT8 graph."""

from infer_bench.core.serialization import TextEnum


class Quantizer(TextEnum):
    BUILTIN = "builtin"
    NNCF = "nncf"
    ORT = "ort"
    MODELOPT = "modelopt"


# In a chart, these tell a vendor's graph from the built-in one, which has INT8's own.
MARKERS = {Quantizer.NNCF: "star-diamond", Quantizer.ORT: "hexagram", Quantizer.MODELOPT: "bowtie"}
DASHES = {Quantizer.NNCF: "longdashdot", Quantizer.ORT: "2px,6px", Quantizer.MODELOPT: "14px,10px"}
