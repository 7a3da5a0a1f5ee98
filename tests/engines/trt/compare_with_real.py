"""Run in a Python that has a real binding: prints how a stand-in differs from it.

Arguments: the real module's name. Standard input: the stand-in's members, as JSON.
Runs on Python 3.6.
"""

import importlib
import json
import re
import sys


def overloads(function, name):
    """Each signature that the docstring gives, as (parameter, is it required) pairs."""
    for text in re.findall(rf"\b{name}\((.*)\)(?: ->.*)?$", function.__doc__ or "", re.MULTILINE):
        if "*args" in text:
            continue
        parts = filter(None, re.sub(r"\[.*?\]+|<.*?>", "", text).split(","))  # `a: int = 0`
        yield [(part.split(":")[0].split()[-1], "=" not in part) for part in parts]


def accepts(real, offered):
    """`offered` has None for a parameter that the stand-in takes only by position."""
    pairs = zip(offered, real)  # noqa: B905
    names_agree = all(mine in (None, theirs) for mine, (theirs, _) in pairs)
    return names_agree and sum(required for _, required in real) <= len(offered) <= len(real)


def difference(module, path, member):
    real = module
    for name in path.split("."):
        if not hasattr(real, name):
            return None if member["kind"] == "absent" else "does not exist"
        real = getattr(real, name)
    if member["kind"] == "absent":
        return "exists"
    if member["kind"] == "constant" and int(real) != member["value"]:
        return f"is {int(real)}, not {member['value']}"
    if member["kind"] == "attribute" and not isinstance(real, property):
        return "is not a property"
    if member["kind"] == "function":
        if hasattr(real, "__code__") and real.__code__.co_filename.endswith(".py"):
            code = real.__code__
            signatures = [[(name, True) for name in code.co_varnames[: code.co_argcount]]]
        else:
            signatures = list(overloads(real, name))
        if not any(accepts(signature, member["parameters"]) for signature in signatures):
            return f"takes {signatures}, not {member['parameters']}"
    return None


if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1])
    members = json.load(sys.stdin)
    found = {path: difference(module, path, member) for path, member in members.items()}
    print(json.dumps({path: text for path, text in found.items() if text}))
