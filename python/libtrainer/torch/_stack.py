"""A stack of layers on one device, and its forward and backward passes over PyTorch's tensors."""

import functools
import itertools
import json
import math
import warnings
from collections.abc import Sequence
from ctypes import Array, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._library import Unavailable, shared_context, version
from .._rnn import Gradients, Options, Pass, Rnn

TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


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
    if device.type == "cpu":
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


def _dense(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or (tensor.is_contiguous() and tensor.data_ptr() % 16 == 0):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _table(addresses: Sequence[int]) -> "Array[c_void_p]":
    return (c_void_p * len(addresses))(*addresses)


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
        self.rnn = Rnn(shared_context(str(device), settings["precision"], settings["threads"]), options)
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
        self.weight_sizes = [math.prod(shape) for shape in self.weight_shapes]
        self.weight_offsets = [0, *itertools.accumulate(self.weight_sizes)]

    def new_results(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Room for y, h_n and c_n."""
        steps, batch = x.shape[:2]
        return (
            x.new_empty((steps, batch, self.output)),
            x.new_empty((self.cells, batch, self.state)),
            x.new_empty((self.cells, batch, self.hidden)) if self.has_c else None,
        )

    def reserve_bytes(self, inputs: Inputs) -> int:
        """For tensors that have no memory yet."""
        return self.rnn.sizes(self._outline(inputs, for_backward=True))[1]

    def forward(
        self, inputs: Inputs, seed: Tensor | None, for_backward: bool
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """Gives y, h_n, c_n and the reserve."""
        self._check_inputs(inputs)
        self._check("the seed", seed, (1,), torch.int64)
        call, _held = self._pass(inputs, for_backward)
        y, h_n, c_n = self.new_results(inputs.x)
        call.y, call.h_n, call.c_n, call.device_seed = map(_address, (y, h_n, c_n, seed))
        workspace, reserve = map(self._new_bytes, self.rnn.sizes(call))
        call.workspace, call.workspace_bytes = workspace.data_ptr(), workspace.numel()
        call.reserve, call.reserve_bytes = reserve.data_ptr(), reserve.numel()
        self.rnn.forward(call)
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
    ) -> list[Tensor | None]:
        """From the gradients of y, h_n and c_n to those of x, h_0, c_0 and all the weights end to end."""
        call, _held = self._pass(inputs, for_backward=True)
        # The library uses the reserve up, which nobody can see unless autograd keeps the graph. This is also
        # true outside a backward pass.
        if torch._C._autograd._get_current_graph_task_keep_graph() or not reserve.is_contiguous():
            reserve = reserve.clone(memory_format=torch.contiguous_format)

        y, given = _dense(y), [_dense(gradient) for gradient in given]
        results = [
            tensor.new_empty(tensor.shape) if tensor is not None and is_wanted else None
            for tensor, is_wanted in zip((inputs.x, inputs.h_0, inputs.c_0), wanted, strict=False)
        ]
        of = Gradients()
        of.y, of.h_n, of.c_n = map(_address, given)
        of.x, of.h_0, of.c_0 = map(_address, results)
        flat = None
        if wanted[3]:
            flat = torch.zeros(self.weight_offsets[-1], dtype=self.weight_dtype, device=self.device)
            first, width = flat.data_ptr(), flat.element_size()
            of.weights = _table([first + width * offset for offset in self.weight_offsets[:-1]])
        workspace = self._new_bytes(self.rnn.sizes(call, of)[0])
        call.y = y.data_ptr()
        call.workspace, call.workspace_bytes = workspace.data_ptr(), workspace.numel()
        call.reserve, call.reserve_bytes = reserve.data_ptr(), reserve.numel()
        self.rnn.backward(call, of)
        return [*results, flat]

    def _outline(self, inputs: Inputs, for_backward: bool) -> Pass:
        """A pass with a made-up address for each optional array that it has, which is all that sizes need."""
        some = 256
        return Pass(
            steps=inputs.x.shape[0],
            batch=inputs.x.shape[1],
            for_backward=for_backward,
            dropout=inputs.dropout,
            lengths=None if inputs.lengths is None else some,
            resets=None if inputs.resets is None else some,
            h_0=None if inputs.h_0 is None else some,
            c_0=None if inputs.c_0 is None else some,
            h_n=some,
            c_n=some if self.has_c else None,
        )

    def _pass(self, inputs: Inputs, for_backward: bool) -> tuple[Pass, object]:
        """A pass with its inputs, and the tensors to hold on to while it is in use."""
        x = inputs.x
        call = self._outline(inputs, for_backward)
        arrays = [_dense(tensor) for tensor in (x, inputs.h_0, inputs.c_0, inputs.lengths, inputs.resets)]
        call.x, call.h_0, call.c_0, call.lengths, call.resets = map(_address, arrays)
        weights = [weight.contiguous() for weight in inputs.weights]
        call.weights = _table([weight.data_ptr() for weight in weights])
        if x.is_cuda:  # as compiled code asks for it; torch.cuda.current_stream takes far longer
            call.stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        return call, (arrays, weights)

    def _check_inputs(self, inputs: Inputs) -> None:
        x = inputs.x
        if x.dim() != 3 or x.shape[2] != self.input:
            raise RuntimeError(f"expected an input with {self.input} features, got shape {list(x.shape)}")
        steps, batch = x.shape[:2]
        self._check_states("the first", inputs.h_0, inputs.c_0, batch)
        self._check("lengths", inputs.lengths, (batch,), torch.int32)
        self._check("resets", inputs.resets, (steps, batch), torch.int32)
        for weight, shape in zip(inputs.weights, self.weight_shapes, strict=True):
            self._check("a weight", weight, shape, self.weight_dtype)

    def _check(self, name: str, tensor: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        if tensor is not None and (
            tensor.shape != shape or tensor.dtype != dtype or tensor.device != self.device
        ):
            raise RuntimeError(
                f"expected {name} to be {dtype} {list(shape)} on {self.device}, "
                f"got {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            )

    def _check_states(self, which: str, h: Tensor | None, c: Tensor | None, batch: int) -> None:
        self._check(f"{which} h", h, (self.cells, batch, self.state), self.dtype)
        self._check(f"{which} c", c, (self.cells, batch, self.hidden), self.dtype)

    def _new_bytes(self, count: int) -> Tensor:
        return torch.empty(count, dtype=torch.uint8, device=self.device)


stack_of = functools.cache(Stack)
