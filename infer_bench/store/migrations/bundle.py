"""A bundle's index in any earlier format, brought to the current one."""

from typing import Any

FORMAT = 2
# The first bundles had no graph of OpenVINO's own, and gave it ONNX Runtime's.
_SUBSTITUTES = {"int8-fused-u8s8": "int8-u8s8", "int8-fused-u8s7": "int8-u8s7"}


def migrated(index: dict[str, Any]) -> dict[str, Any]:
    if index["format"] >= FORMAT:
        return index
    return {"format": FORMAT, "models": [_from_format_1(entry) for entry in index["models"]]}


def _from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    lacking = {new: old for new, old in _SUBSTITUTES.items() if new not in entry["folders"]}
    return entry | {"substitutes": lacking}
