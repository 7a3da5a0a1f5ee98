"""A bundle's index and an artifact's manifest, as earlier releases wrote them."""

from typing import Any

BUNDLE_FORMAT = 2
# The first bundles had no graph of OpenVINO's own, and gave it ONNX Runtime's.
_SUBSTITUTES = {"int8-fused-u8s8": "int8-u8s8", "int8-fused-u8s7": "int8-u8s7"}


def has_own_hash(manifest: dict[str, Any]) -> bool:
    """The first manifests had exactly these keys. Of those, only the details' type is checked."""
    return set(manifest) != {"format", "infer_bench", "made_from", "build_s", "files", "details"}


def with_substitutes(entry: dict[str, Any], bundle_format: int) -> dict[str, Any]:
    """The substitutes are never the bundle's own, or it could name any installed step."""
    lacking = {new: old for new, old in _SUBSTITUTES.items() if new not in entry["folders"]}
    return entry | {"substitutes": lacking if bundle_format < 2 else {}}
