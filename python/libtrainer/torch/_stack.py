"""A stack of layers on one device, and its forward and backward passes over PyTorch's tensors.

A small pass waits for this code, which runs with cold caches. So it makes few calls, of few kinds.
"""

import functools
import itertools
import json
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._library import Unavailable, shared_context, version
from .._rnn import Options, Rnn

TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_CPU = torch.device("cpu")


class Layers(NamedTuple):
    """What a module's constructor settles."""

    cell: str
    input: int
    hidden: int
    projection: int
    layers: int
    bidirectional: bool
    bias: bool
    recompute: bool
    graphs: bool


class Inputs(NamedTuple):
    """The arguments of forward that backward needs too. Their shapes are in <trainer/rnn.h>."""

    x: Tensor
    weights: Sequence[Tensor]
    h_0: Tensor | None
    c_0: Tensor | None
    lengths: Tensor | None
    resets: Tensor | None
    dropout: float


@torch.compiler.assume_constant_result
def describe(
    device: torch.device, dtype: torch.dtype, weight_dtype: torch.dtype, precision: str, *layers: Any
) -> str:
    """All that decides a stack's kernels, as text, which an operator can take. Empty if none can run it.

    PyTorch's settings are read here and not in the passes, so that backward has those of its forward.
    """
    if device == _CPU:
        return _describe(device, dtype, weight_dtype, "auto", torch.get_num_threads(), layers)
    if precision == "auto" and dtype == torch.float32:
        allowed = torch.backends.cudnn.rnn if torch.backends.cudnn.enabled else torch.backends.cuda.matmul
        if allowed.fp32_precision == "tf32" and _has_tf32(device):
            precision = "tf32"
    return _describe(device, dtype, weight_dtype, precision, 0, layers)


@functools.cache
def _has_tf32(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (8, 0)


@functools.cache
def _describe(
    device: torch.device,
    dtype: torch.dtype,
    weight_dtype: torch.dtype,
    precision: str,
    threads: int,
    layers: tuple[Any, ...],
) -> str:
    # Compiled code holds the size of the reserve and is cached on disk, so the version is part of its key.
    description = json.dumps(
        {**Layers(*layers)._asdict(), "precision": precision, "threads": threads, "version": version}
    )
    try:
        stack_of(description, device, dtype, weight_dtype)
    except Unavailable as reason:
        warnings.warn(f"libtrainer leaves this layer on {device} to PyTorch: {reason}", stacklevel=2)
        return ""
    return description


def _address(tensor: Tensor, copies: list[Tensor]) -> int:
    """A tensor that is not dense and aligned gets a copy, which the caller holds on to."""
    address = tensor.data_ptr()
    if address % 16 == 0 and tensor.is_contiguous():
        return address
    copies.append(tensor.clone(memory_format=torch.contiguous_format))
    return copies[-1].data_ptr()


def _weight_addresses(weights: Sequence[Tensor], copies: list[Tensor]) -> list[int]:
    """Likewise for weights, which need no alignment."""
    if not all(map(Tensor.is_contiguous, weights)):
        weights = [weight.contiguous() for weight in weights]
        copies += weights
    return list(map(Tensor.data_ptr, weights))


_form_of = operator.attrgetter("shape", "dtype", "device")


class Stack:
    """The library reads and writes by address, so every tensor's shape, type and device is checked here."""

    def __init__(
        self, description: str, device: torch.device, dtype: torch.dtype, weight_dtype: torch.dtype
    ) -> None:
        if dtype not in TYPES or weight_dtype not in TYPES:
            raise TypeError(
                f"libtrainer takes float32, bfloat16 and float16, not {dtype} with {weight_dtype}"
            )
        settings = json.loads(description)
        layers = Layers(*(settings[field] for field in Layers._fields))
        options = Options(
            cell=layers.cell.encode(),
            data_type=TYPES[dtype].encode(),
            weight_type=TYPES[weight_dtype].encode(),
            input=layers.input,
            hidden=layers.hidden,
            layers=layers.layers,
            bidirectional=layers.bidirectional,
            projection=layers.projection,
            no_bias=not layers.bias,
            recompute=layers.recompute,
        )
        self.description = description
        self.device, self.dtype, self.weight_dtype = device, dtype, weight_dtype
        self.input, self.hidden, self.has_c = layers.input, layers.hidden, layers.cell == "lstm"
        directions = 2 if layers.bidirectional else 1
        self.cells = layers.layers * directions
        self.state = layers.projection or layers.hidden
        self.output = directions * self.state

        rows = (4 if self.has_c else 3) * layers.hidden
        self.weight_shapes: list[tuple[int, ...]] = []
        for cell in range(self.cells):
            self.weight_shapes += [
                (rows, self.input if cell < directions else self.output),
                (rows, self.state),
            ]
            self.weight_shapes += [(rows,), (rows,)] if layers.bias else []
            self.weight_shapes += [(self.state, self.hidden)] if layers.projection else []
        self._weight_forms = [(shape, weight_dtype, device) for shape in self.weight_shapes]
        # Their gradients lie end to end.
        self._weight_strides = [(*shape[1:], 1) for shape in self.weight_shapes]
        *self._weight_starts, self._weight_count = itertools.accumulate(
            map(math.prod, self.weight_shapes), initial=0
        )
        self._weight_offsets = [start * weight_dtype.itemsize for start in self._weight_starts]
        # As compiled code asks for it; torch.cuda.current_stream takes far longer.
        self._stream: Callable[[], int] = (
            (lambda: 0)
            if device == _CPU
            else functools.partial(torch._C._cuda_getCurrentRawStream, device.index)
        )
        context = shared_context(str(device), settings["precision"], settings["threads"], layers.graphs)
        self.rnn = Rnn(context, options, len(self.weight_shapes))

    def new_results(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Room for y, h_n and c_n."""
        steps, batch, _ = x.shape
        return (
            x.new_empty((steps, batch, self.output)),
            x.new_empty((self.cells, batch, self.state)),
            x.new_empty((self.cells, batch, self.hidden)) if self.has_c else None,
        )

    def reserve_bytes(self, inputs: Inputs) -> int:
        """For tensors that have no memory yet."""
        x, _, h_0, c_0, lengths, resets, dropout = inputs
        arrays = [tensor is not None for tensor in (x, lengths, resets, h_0, c_0)]
        return self.rnn.sizes((x.shape[0], x.shape[1], True, dropout), [*arrays, 1, 1, self.has_c])[1]

    def forward(
        self, inputs: Inputs, seed: Tensor | None, for_backward: bool
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """Gives y, h_n, c_n and the reserve."""
        self._check_inputs(inputs)
        x, weights, h_0, c_0, lengths, resets, dropout = inputs
        y, h_n, c_n = self.new_results(x)
        copies: list[Tensor] = []
        arrays = [0 if t is None else _address(t, copies) for t in (x, lengths, resets, h_0, c_0)]
        arrays += y.data_ptr(), h_n.data_ptr(), 0 if c_n is None else c_n.data_ptr()
        settings = (x.shape[0], x.shape[1], for_backward, dropout)
        workspace_bytes, reserve_bytes = self.rnn.sizes(settings, arrays)
        reserve = x.new_empty(reserve_bytes, dtype=torch.uint8)
        workspace = x.new_empty(workspace_bytes, dtype=torch.uint8)
        memory = (self._stream(), workspace.data_ptr(), workspace_bytes, reserve.data_ptr(), reserve_bytes)
        self._check("the seed", seed, (1,), torch.int64)
        device_seed = 0 if seed is None else seed.data_ptr()
        self.rnn.forward(settings, device_seed, _weight_addresses(weights, copies), arrays, memory)
        return y, h_n, c_n, reserve

    def check_backward(
        self, inputs: Inputs, y: Tensor, reserve: Tensor, given: Sequence[Tensor | None]
    ) -> None:
        """For arguments of backward that autograd hasn't brought from forward."""
        self._check_inputs(inputs)
        steps, batch, _ = inputs.x.shape
        self._check("y", y, (steps, batch, self.output), self.dtype)
        self._check("the reserve", reserve, (reserve.numel(),), torch.uint8)
        self._check("the gradient of y", given[0], (steps, batch, self.output), self.dtype)
        self._check_states("the gradient of the final", given[1], given[2], batch)

    def backward(
        self,
        inputs: Inputs,
        y: Tensor,
        reserve: Tensor,
        given: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
        """From the gradients of y, h_n and c_n to those of x, h_0, c_0 and all the weights end to end."""
        x, weights, h_0, c_0, lengths, resets, dropout = inputs
        # The library uses the reserve up, which nobody can see unless autograd keeps the graph. This is also
        # true outside a backward pass.
        if torch._C._autograd._get_current_graph_task_keep_graph() or not reserve.is_contiguous():
            reserve = reserve.clone(memory_format=torch.contiguous_format)
        shape = x.shape
        dx = x.new_empty(shape) if wanted[0] else None
        dh_0 = x.new_empty(h_0.shape) if wanted[1] and h_0 is not None else None
        dc_0 = x.new_empty(c_0.shape) if wanted[2] and c_0 is not None else None
        flat = weights[0].new_empty(self._weight_count) if wanted[3] else None
        of_weights = [] if flat is None else list(map(flat.data_ptr().__add__, self._weight_offsets))

        copies: list[Tensor] = []
        tensors = (x, lengths, resets, h_0, c_0, y, *given, dx, dh_0, dc_0)
        addresses = [0 if tensor is None else _address(tensor, copies) for tensor in tensors]
        arrays, gradients = addresses[:6], addresses[6:]
        arrays += arrays[5], arrays[5] if self.has_c else 0  # the final states aren't read, so y stands in
        settings = (shape[0], shape[1], True, dropout)
        workspace_bytes, _ = self.rnn.sizes(settings, arrays, gradients, wanted[3])
        workspace = x.new_empty(workspace_bytes, dtype=torch.uint8)
        memory = (self._stream(), workspace.data_ptr(), workspace_bytes, reserve.data_ptr(), reserve.numel())
        self.rnn.backward(settings, _weight_addresses(weights, copies), arrays, memory, gradients, of_weights)
        return dx, dh_0, dc_0, flat

    def split(self, flat: Tensor) -> Iterator[Tensor]:
        """Each weight's part of the gradients that backward gave."""
        return map(flat.as_strided, self.weight_shapes, self._weight_strides, self._weight_starts)

    def _check_inputs(self, inputs: Inputs) -> None:
        x, weights, h_0, c_0, lengths, resets, _ = inputs
        shape = x.shape
        if len(shape) != 3 or shape[2] != self.input:
            raise RuntimeError(f"expected an input with {self.input} features, got shape {list(shape)}")
        if h_0 is not None or c_0 is not None:
            self._check_states("the first", h_0, c_0, shape[1])
        if lengths is not None or resets is not None:
            self._check("lengths", lengths, (shape[1],), torch.int32)
            self._check("resets", resets, (shape[0], shape[1]), torch.int32)
        if list(map(_form_of, weights)) != self._weight_forms:
            for weight, expected in zip(weights, self.weight_shapes, strict=True):
                self._check("a weight", weight, expected, self.weight_dtype)

    def _check(self, name: str, tensor: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        if tensor is not None and _form_of(tensor) != (shape, dtype, self.device):
            raise RuntimeError(
                f"expected {name} to be {dtype} {list(shape)} on {self.device}, "
                f"got {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            )

    def _check_states(self, which: str, h: Tensor | None, c: Tensor | None, batch: int) -> None:
        self._check(f"{which} h", h, (self.cells, batch, self.state), self.dtype)
        self._check(f"{which} c", c, (self.cells, batch, self.hidden), self.dtype)


stack_of = functools.cache(Stack)
