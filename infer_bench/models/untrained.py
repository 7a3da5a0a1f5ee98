"""Seeded weights that keep activations in range, for a model whose real weights cannot be had."""

from typing import Any

import torch
from torch import nn

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def normalise_activations(model: Any, batch: Any) -> None:
    """Scale each layer to unit variance on `batch`, and take BatchNorm's statistics from it.

    Fresh weights otherwise give logits of 1e12, or the same output for every input.
    """
    model.eval()
    for norm in (layer for layer in model.modules() if isinstance(layer, _NORMS)):
        norm.train()
        norm.momentum = 1.0
        if norm.affine:
            # Libraries start a residual branch at zero, where it would hide any error.
            norm.weight.data.fill_(1.0 if norm.weight.any() else 0.25)
            # With half of the units off, a random network doubles small errors every few layers.
            norm.bias.data.copy_(norm.weight.data)
    layers = [layer for layer in model.modules() if isinstance(layer, (nn.Conv2d, nn.Linear))]
    hooks = [layer.register_forward_hook(_rescale) for layer in layers]
    with torch.no_grad():
        model(batch)
    for hook in hooks:
        hook.remove()
    model.eval()


def _rescale(layer: Any, inputs: Any, output: Any) -> Any:
    spread = output.std().item() or 1.0
    for parameter in layer.parameters(recurse=False):
        parameter.div_(spread)
    return output / spread
