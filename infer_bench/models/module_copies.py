"""Copies of a user's module that PyTorch's exporter and quantiser can take.

`copy.deepcopy` refuses many modules, and its copy of a parametrised layer shares the class that
holds the parametrisation. These copies have their own layers, and share tensors' memory.
"""

import contextlib
import copy
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from infer_bench.core.drift import snr_db
from infer_bench.models import torch_file

_WEIGHT_HOOKS = (WeightNorm, SpectralNorm, prune.BasePruningMethod)
_SAME_DB = 60


def copy_of(module: Any) -> Any:
    copies: dict[int, Any] = {}

    def copied(part: Any) -> Any:
        if id(part) in copies:
            return copies[id(part)]
        if type(part) is torch.nn.Parameter:
            copies[id(part)] = torch.nn.Parameter(part.data, part.requires_grad)
        elif isinstance(part, torch.jit.ScriptModule):
            copies[id(part)] = copy.deepcopy(part)
        elif isinstance(part, torch.nn.Module):
            copies[id(part)] = twin = object.__new__(type(part))
            for name, value in vars(part).items():
                vars(twin)[name] = value.copy() if isinstance(value, dict | list | set) else value
            for members in (twin._modules, twin._parameters):
                members.update({name: copied(member) for name, member in members.items()})
        return copies.get(id(part), part)

    return copied(module)


def same_outputs(original: Any, other: Any, examples: Sequence[Any]) -> bool:
    """Whether both give the same on random inputs like `examples`. Either may raise anything."""
    draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    probes = [draw(each.shape) if each.is_floating_point() else each for each in examples]

    def outputs(module: Any) -> list[Any]:
        with torch.random.fork_rng(devices=[]):  # so both draw the same noise
            return [each.numpy() for each in torch_file.run(module, map(torch.clone, probes))]

    wanted, got = outputs(original), outputs(other)
    return [each.shape for each in wanted] == [each.shape for each in got] and all(
        snr_db(*pair) > _SAME_DB for pair in zip(wanted, got, strict=True)
    )


def with_fixed_weights(module: Any, examples: Sequence[Any]) -> Any:
    """A copy whose layers hold the weights that they would compute on each call, or `module`.

    Only such weights are constants of the export, which a quantiser can round.
    """
    if any(_weight_hooks(each) or parametrize.is_parametrized(each) for each in module.modules()):
        with contextlib.suppress(Exception), torch.no_grad():  # it still runs as it is
            fixed = copy_of(module)
            for layer in reversed([*fixed.modules()]):
                _fix_weights(layer)
            if same_outputs(module, fixed, examples):
                return fixed
    return module


def _weight_hooks(layer: Any) -> dict[int, Any]:
    hooks = layer._forward_pre_hooks
    return {key: hook for key, hook in hooks.items() if isinstance(hook, _WEIGHT_HOOKS)}


def _fix_weights(layer: Any) -> None:
    for key, hook in reversed(_weight_hooks(layer).items()):
        hook.remove(layer)
        del layer._forward_pre_hooks[key]
    if parametrize.is_parametrized(layer):
        weights = {name: getattr(layer, name) for name in layer.parametrizations}
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
        layer._load_state_dict_pre_hooks.clear()  # weight_norm's would need cloudpickle to load
        for name, weight in weights.items():
            setattr(layer, name, torch.nn.Parameter(weight.contiguous()))


def exportable(module: Any) -> Any:
    """`torch.export` fails on a scripted layer that it can see, but follows a call into one."""
    if not any(isinstance(each, torch.jit.RecursiveScriptModule) for each in module.modules()):
        return module
    module = copy_of(module)
    for parent in [e for e in module.modules() if not isinstance(e, torch.jit.ScriptModule)]:
        for name, layer in parent._modules.items():
            if isinstance(layer, torch.jit.RecursiveScriptModule):
                parent._modules[name] = _HiddenScript(layer)
    return module


class _HiddenScript(torch.nn.Module):
    def __init__(self, script: Any) -> None:
        super().__init__()
        self._find = script.__getattr__
        self.eval()

    def __getattr__(self, name: str) -> Any:
        return self._find(name)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self._find("forward")(*inputs, **named)
