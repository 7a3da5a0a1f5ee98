"""A bundle's index and an artifact's manifest, as earlier releases wrote them."""

from typing import Any

BUNDLE_FORMAT = 2
# The first bundles had no graph of OpenVINO's own, and gave it ONNX Runtime's.
_SUBSTITUTES = {"int8-fused-u8s8": "int8-u8s8", "int8-fused-u8s7": "int8-u8s7"}


def has_own_hash(manifest: dict[str, Any]) -> bool:
    """The first manifests had exactly these keys. Of those, only the details' type is checked."""
    return set(manifest) != {"format", "infer_bench", "made_from", "build_s", "files", "details"}


def bundle_index(index: dict[str, Any]) -> dict[str, Any]:
    if index["format"] >= BUNDLE_FORMAT:
        return index
    return {"format": BUNDLE_FORMAT, "models": [_from_format_1(entry) for entry in index["models"]]}


def _from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    lacking = {new: old for new, old in _SUBSTITUTES.items() if new not in entry["folders"]}
    return entry | {"substitutes": lacking}
