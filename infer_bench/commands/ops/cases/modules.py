"""A case as a PyTorch module."""

import warnings
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from infer_bench.commands.ops.cases.case import BACKWARD_DATA, BACKWARD_WEIGHTS, TRAINING, Case
from infer_bench.commands.ops.cases.expected import INT8_STEPS, gamma, held_bound, operands
from infer_bench.commands.ops.cases.shapes import Conv, Count, Gemm, Rnn, Svm


def one_operator(case: Case) -> Any:
    shape, held = case.shape, torch.from_numpy(operands(case)[1])
    if isinstance(shape, Gemm):
        return Product(shape, case.variant, held)
    if isinstance(shape, Rnn):
        return Recurrent(shape, case.variant == TRAINING, held)
    if isinstance(shape, Svm):
        return KernelRows(shape, case.variant == "sparse", held)
    if isinstance(shape, Count):
        return Copy(shape, case.variant)
    if case.variant in (BACKWARD_DATA, BACKWARD_WEIGHTS):
        return ConvolutionBackward(shape, case.variant == BACKWARD_DATA, held)
    return {"im2col": Im2col, "fft": Fourier}.get(case.variant, Convolution)(shape, held)


def in_float64(case: Case, given: np.ndarray) -> np.ndarray:
    return one_operator(case).double()(torch.from_numpy(given).double()).numpy()


def _constant(tensor: Any) -> Any:
    return torch.nn.Parameter(tensor, requires_grad=False)


class Product(torch.nn.Module):
    def __init__(self, shape: Gemm, variant: str, held: Any) -> None:
        super().__init__()
        self.flip_w, self.flip_x = (letter == "T" for letter in shape.transposes)
        self.variant, self.held = variant, _constant(held)

    def forward(self, given: Any) -> Any:
        held = self.held
        if self.variant == BACKWARD_DATA:
            left, right, flipped = given, held if self.flip_w else held.T, self.flip_x
        elif self.variant == BACKWARD_WEIGHTS:
            left, right, flipped = held if self.flip_x else held.T, given, self.flip_w
        else:
            return torch.mm(given.T if self.flip_x else given, held.T if self.flip_w else held)
        return torch.mm(right.T, left.T) if flipped else torch.mm(left, right)


class Linear(torch.nn.Module):
    """A product in the form that PyTorch's quantiser knows, which then packs the weights."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        assert isinstance(case.shape, Gemm)
        flip_w, self.flip_x = (letter == "T" for letter in case.shape.transposes)
        held = torch.from_numpy(operands(case)[1])
        self.weight = _constant(held if flip_w else held.T.contiguous())

    def forward(self, given: Any) -> Any:
        return functional.linear(given.t() if self.flip_x else given, self.weight)


class IntegerProduct(Linear):
    """A product from INT8 to INT32, with the weights in the one layout that is fast in cuBLAS."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        steps = self.weight * (INT8_STEPS / held_bound(case))
        self.weight = _constant(steps.round().to(torch.int8))

    def forward(self, given: Any) -> Any:
        return torch._int_mm(given.T.contiguous() if self.flip_x else given, self.weight.T)


class Convolution(torch.nn.Module):
    def __init__(self, shape: Conv, held: Any) -> None:
        super().__init__()
        window = (shape.kernel, shape.stride, shape.pad, shape.dilation)
        self.nhwc = shape.nhwc
        self.conv = torch.nn.Conv2d(shape.channels, shape.filters, *window, shape.groups, False)
        self.conv.weight = _constant(_in_layout(held, shape))

    def forward(self, given: Any) -> Any:
        if self.nhwc:  # views: nothing is copied
            return self.conv(given.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.conv(given)


class ConvolutionBackward(torch.nn.Module):
    def __init__(self, shape: Conv, of_data: bool, held: Any) -> None:
        super().__init__()
        self.shape, self.of_data = shape, of_data
        # Of the operand whose gradient is wanted, only the shape and the layout are read.
        picture = torch.zeros(shape.input) if of_data else held
        self.picture = _constant(picture.permute(0, 3, 1, 2) if shape.nhwc else picture)
        self.weight = _constant(_in_layout(held if of_data else torch.zeros(shape.weights), shape))

    def forward(self, given: Any) -> Any:
        shape = self.shape
        given = given.permute(0, 3, 1, 2) if shape.nhwc else given
        window = (shape.stride, shape.pad, shape.dilation, False, (0, 0), shape.groups)
        wanted = (self.of_data, not self.of_data, False)
        of_data, of_weights, _ = torch.ops.aten.convolution_backward(
            given, self.picture, self.weight, None, *window, wanted
        )
        if not self.of_data:
            return of_weights
        return of_data.permute(0, 2, 3, 1) if shape.nhwc else of_data


class Im2col(torch.nn.Module):
    def __init__(self, shape: Conv, held: Any) -> None:
        super().__init__()
        self.shape, self.weight = shape, _constant(held.flatten(1))

    def forward(self, given: Any) -> Any:
        shape = self.shape
        patches = functional.unfold(given, shape.kernel, shape.dilation, shape.pad, shape.stride)
        return (self.weight @ patches).reshape(shape.output)


class Fourier(torch.nn.Module):
    """The stride must be 1. The filters are transformed beforehand, as others pack theirs."""

    def __init__(self, shape: Conv, held: Any) -> None:
        super().__init__()
        self.shape = shape
        self.sides = (shape.height + 2 * shape.pad[0], shape.width + 2 * shape.pad[1])
        spectra = torch.fft.rfft2(held, self.sides).conj().resolve_conj().permute(2, 3, 1, 0)
        # As pairs of reals, since moving a module to a device casts its complex tensors.
        self.spectra = _constant(torch.view_as_real(spectra.contiguous()))

    def forward(self, given: Any) -> Any:
        (down, across), (height, width) = self.shape.pad, self.shape.positions
        spectra = torch.fft.rfft2(functional.pad(given, (across, across, down, down)))
        mixed = spectra.permute(2, 3, 0, 1).contiguous() @ torch.view_as_complex(self.spectra)
        return torch.fft.irfft2(mixed.permute(2, 3, 0, 1), self.sides)[..., :height, :width]


class Recurrent(torch.nn.Module):
    def __init__(self, shape: Rnn, trains: bool, held: Any) -> None:
        super().__init__()
        kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(shape.cell, torch.nn.RNN)
        settings = {"nonlinearity": shape.cell} if kind is torch.nn.RNN else {}
        self.trains, self.rnn = trains, kind(shape.features, shape.hidden, bias=False, **settings)
        with torch.no_grad():
            self.rnn.weight_ih_l0.copy_(held[:, : shape.features])
            self.rnn.weight_hh_l0.copy_(held[:, shape.features :])

    def forward(self, given: Any) -> Any:
        if not self.trains:
            return self.rnn(given)[0]
        with torch.inference_mode(False), torch.enable_grad():
            given = given.clone().requires_grad_()
            states = self.rnn(given)[0]
            wanted = [given, *self.rnn.parameters()]
            return torch.autograd.grad(states, wanted, states.detach())[0]


class KernelRows(torch.nn.Module):
    def __init__(self, shape: Svm, sparse: bool, held: Any) -> None:
        super().__init__()
        self.gamma = gamma(shape)
        self.register_buffer("norms", held.square().sum(1, keepdim=True))
        if sparse:
            with warnings.catch_warnings():  # PyTorch warns that sparse tensors are in beta
                warnings.simplefilter("ignore")
                rows = held.to_sparse_csr()
            indices = (rows.crow_indices().int(), rows.col_indices().int())
            held = torch.sparse_csr_tensor(
                *indices, rows.values(), held.shape, check_invariants=True
            )
        self.register_buffer("samples", held)

    def forward(self, given: Any) -> Any:
        distances = self.norms + given.square().sum(0) - 2 * torch.mm(self.samples, given)
        return torch.exp(-self.gamma * distances)


class Copy(torch.nn.Module):
    """A copy to, from or within the device that its input is on."""

    def __init__(self, shape: Count, way: str) -> None:
        super().__init__()
        self.shape, self.way = shape, way
        self.ends: list[Any] = []

    def forward(self, given: Any) -> Any:
        (marks,) = self.shape.output
        if not self.ends:
            on_host = (self.way.startswith("to-device"), self.way.startswith("to-host"))
            with torch.inference_mode(False):  # so that they can be written in any mode
                self.ends = [self._buffer(given.device, each) for each in on_host]
            self.ends[0][-marks:] = torch.arange(1, marks + 1)
        source, target = self.ends
        return target.copy_(source)[-marks:]

    def _buffer(self, device: Any, on_host: bool) -> Any:
        pinned = on_host and self.way.endswith("pinned")
        return torch.zeros(self.shape.count, device="cpu" if on_host else device, pin_memory=pinned)


def _in_layout(weight: Any, shape: Conv) -> Any:
    return weight.contiguous(memory_format=torch.channels_last) if shape.nhwc else weight
