"""The modules. They bring each of torch.nn's forms of input to one: time-major and padded."""

from __future__ import annotations  # or a local function would evaluate its own in each call

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar, overload

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from . import _operator, _stepwise
from ._stack import TYPES, Inputs, describe

_PRECISIONS = ("auto", "fp32", "tf32", "bf16", "fp16")
_Lengths: TypeAlias = Tensor | Sequence[int] | None
_Results: TypeAlias = tuple[Tensor, list[Tensor]]  # the output, and the final states
_Module = TypeVar("_Module", bound=nn.Module)


def _checked_precision(precision: str) -> str:
    if precision not in _PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}; use one of {', '.join(_PRECISIONS)}")
    return precision


def _checked_lengths(given: Tensor | Sequence[int], x: Tensor) -> Tensor:
    steps, batch = x.shape[:2]
    lengths = given if isinstance(given, Tensor) else torch.tensor(given, device="cpu")
    if (
        lengths.is_floating_point()
        or lengths.dtype == torch.bool
        or lengths.numel() != batch
        or lengths.dim() > 1
    ):
        raise ValueError(f"lengths must be {batch} integers, not {lengths.dtype} {list(lengths.shape)}")
    # To look at those on a GPU would be to wait for it, so the kernels clamp them.
    if lengths.is_cpu and not torch.compiler.is_compiling():
        for length in lengths.reshape(batch).tolist():
            if not 0 <= length <= steps:
                raise ValueError(f"lengths must be from 0 to the input's {steps} steps, not {length}")
    return lengths.reshape(batch).to(torch.int32).to(x.device, non_blocking=not x.is_cpu)


class _Recurrent(nn.RNNBase):
    """RNNBase gives the parameters, their names and their first values.

    nn.LSTM and nn.GRU are not base classes, since torch.compile refuses whatever derives from them.
    """

    _original: ClassVar[type[nn.RNNBase]]
    precision = "auto"
    recompute = False
    graphs = True

    def flatten_parameters(self) -> None:
        """Only cuDNN, which gets float64, wants its weights in one buffer."""
        if any(weight is not None and weight.dtype == torch.float64 for weight in self._flat_weights):
            super().flatten_parameters()

    def extra_repr(self) -> str:
        precision = f", precision={self.precision}" if self.precision != "auto" else ""
        return (
            super().extra_repr()
            + precision
            + (", recompute=True" if self.recompute else "")
            + ("" if self.graphs else ", graphs=False")
        )

    def _forward(
        self, input: Tensor | PackedSequence, hx: Any, lengths: _Lengths, resets: Tensor | None
    ) -> Any:
        x = input.data if isinstance(input, PackedSequence) else input
        # getattr is slow, and needed only where a parametrization or pruning has replaced a parameter.
        own = self._parameters
        weights = [own[name] if name in own else getattr(self, name) for name in self._flat_weights_names]
        description, dtype = self._choose(x, weights[0].dtype)
        if not description and lengths is None and resets is None:
            return self._original.forward(self, input, hx)

        is_lstm = self.mode == "LSTM"
        if is_lstm and hx is not None and len(hx) != 2:
            raise RuntimeError(f"LSTM: expected hx to be the pair (h_0, c_0), got {len(hx)} items")
        first = (
            []
            if hx is None
            else [state if state.dtype == dtype else state.to(dtype) for state in (hx if is_lstm else [hx])]
        )
        dropout = float(self.dropout) if self.training and self.num_layers > 1 else 0.0

        def run(x: Tensor, first: list[Tensor], lengths: Tensor | None, resets: Tensor | None) -> _Results:
            h_0, c_0 = (*first, None, None)[:2]
            if x.dtype != dtype or not x.is_contiguous():
                x = x.to(dtype, memory_format=torch.contiguous_format).contiguous()
            inputs = Inputs(x, weights, h_0, c_0, lengths, resets, dropout)
            y, h_n, c_n = _operator.run(description, inputs) if description else _stepwise.run(self, inputs)
            return y, [h_n, c_n] if is_lstm else [h_n]

        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("a PackedSequence has its own lengths; leave `lengths` out")
            output, last = self._run_packed(run, input, first, resets)
        else:
            output, last = self._run_padded(run, input, first, lengths, resets)
        return output, tuple(last) if is_lstm else last[0]

    def _choose(self, x: Tensor, weight_dtype: torch.dtype) -> tuple[str, torch.dtype]:
        """The description of the library's stack, or "" to use PyTorch's kernels; and the results' type."""
        dtype, device = x.dtype, x.device
        if not (x.is_cpu or x.is_cuda) or dtype not in TYPES or weight_dtype not in TYPES or x.numel() == 0:
            return "", dtype
        # torch.func and the TorchScript tracer, which ONNX export may use, know only PyTorch's own operators.
        if torch._C._are_functorch_transforms_active() or torch.jit.is_tracing():
            return "", dtype
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        elif dtype != weight_dtype:
            raise ValueError(f"the input is {dtype} and the weights are {weight_dtype}; convert one of them")
        sizes = (self.input_size, self.hidden_size, self.proj_size, self.num_layers)
        flags = (bool(self.bidirectional), bool(self.bias), bool(self.recompute), bool(self.graphs))
        return describe(device, dtype, weight_dtype, self.precision, self.mode.lower(), *sizes, *flags), dtype

    def _time_major(self, resets: Tensor, steps: int, batch: int, device: torch.device) -> Tensor:
        shape = (batch, steps) if self.batch_first else (steps, batch)
        if resets.shape != shape:
            raise ValueError(f"resets must have the shape {list(shape)}, not {list(resets.shape)}")
        flags = (resets.T if self.batch_first else resets) != 0
        return flags.to(device, torch.int32, memory_format=torch.contiguous_format)

    def _run_padded(
        self, run: Any, x: Tensor, first: list[Tensor], lengths: _Lengths, resets: Tensor | None
    ) -> _Results:
        rank = x.dim()
        if rank not in (2, 3):
            raise ValueError(f"{self.mode}: Expected input to be 2D or 3D, got {rank}D instead")
        for state in first:
            if state.dim() != rank:
                raise RuntimeError(f"{self.mode}: for {rank}-D input, the first state must be {rank}-D too")
        batched = rank == 3
        if not batched:
            x, first = x.unsqueeze(1), [state.unsqueeze(1) for state in first]
            resets = None if resets is None else resets.unsqueeze(0 if self.batch_first else -1)
        elif self.batch_first:
            x = x.transpose(0, 1)
        y, last = run(
            x,
            first,
            None if lengths is None else _checked_lengths(lengths, x),
            None if resets is None else self._time_major(resets, x.shape[0], x.shape[1], x.device),
        )
        if not batched:
            return y.squeeze(1), [state.squeeze(1) for state in last]
        return y.transpose(0, 1) if self.batch_first else y, last

    def _run_packed(
        self, run: Any, packed: PackedSequence, first: list[Tensor], resets: Tensor | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        """The sequences run in their sorted order."""
        data, batch_sizes, order, inverse_order = packed
        if data.dim() != 2:
            raise RuntimeError(f"{self.mode}: a PackedSequence's data must be 2-D, not {data.dim()}-D")
        steps, batch = len(batch_sizes), int(batch_sizes[0])
        if any(state.dim() != 3 or state.shape[1] != batch for state in first):
            raise RuntimeError(f"{self.mode}: expected a first state that is 3-D and has {batch} sequences")
        if resets is not None:
            resets = self._time_major(resets, steps, batch, data.device)
        if order is not None:
            first = [state.index_select(1, order) for state in first]
            resets = None if resets is None else resets.index_select(1, order)

        real = torch.arange(batch, device="cpu") < batch_sizes[:, None]
        rows = real.flatten().nonzero().squeeze(1).to(data.device, non_blocking=True)
        lengths = real.sum(0, dtype=torch.int32).to(data.device, non_blocking=True)
        x = data.new_zeros((steps * batch, data.shape[1])).index_copy_(0, rows, data)
        y, last = run(x.view(steps, batch, -1), first, lengths, resets)
        if inverse_order is not None:
            last = [state.index_select(1, inverse_order) for state in last]
        return PackedSequence(y.flatten(0, 1).index_select(0, rows), batch_sizes, order, inverse_order), last


class LSTM(_Recurrent):
    """torch.nn.LSTM, with the same arguments, attributes, parameters and results.

    `precision` is that of a GPU's arithmetic: "fp32", "tf32", "bf16" or "fp16". With "auto", it is at
    least as exact as the tensors' type, autocast and PyTorch's TF32 setting ask for.

    `recompute` keeps far less for backward, which then runs forward again in chunks.

    `graphs` lets the library replay a pass that repeats as a CUDA graph. Turn it off if other threads call
    torch.cuda.synchronize(), which fails while a graph is being captured.
    """

    _original = nn.LSTM
    # nn.LSTM.forward calls these.
    check_forward_args = nn.LSTM.check_forward_args
    get_expected_cell_size = nn.LSTM.get_expected_cell_size
    permute_hidden = nn.LSTM.permute_hidden

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        precision: str = "auto",
        recompute: bool = False,
        graphs: bool = True,
    ) -> None:
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype)
        super().__init__("LSTM", input_size, hidden_size, *options)
        self.precision, self.recompute, self.graphs = _checked_precision(precision), recompute, graphs

    @overload
    def forward(
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        *,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]: ...

    @overload
    def forward(  # type: ignore[overload-cannot-match]  # without PyTorch installed, both inputs are Any
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None, *, resets: Tensor | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]: ...

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None) -> Any:
        """As nn.LSTM's, and:

        `lengths` has one length for each sequence of a padded input. The padding is never read, gives
        zeros, and leaves the final states alone.

        `resets` has the input's shape without the features. Where it is not 0, a new sequence starts from
        a state of zeros.
        """
        return self._forward(input, hx, lengths, resets)


class GRU(_Recurrent):
    """torch.nn.GRU, with the same additions as libtrainer.torch.LSTM."""

    _original = nn.GRU

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        precision: str = "auto",
        recompute: bool = False,
        graphs: bool = True,
    ) -> None:
        options = (num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype)
        super().__init__("GRU", input_size, hidden_size, *options)
        self.precision, self.recompute, self.graphs = _checked_precision(precision), recompute, graphs

    @overload
    def forward(
        self,
        input: Tensor,
        hx: Tensor | None = None,
        *,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def forward(  # type: ignore[overload-cannot-match]
        self, input: PackedSequence, hx: Tensor | None = None, *, resets: Tensor | None = None
    ) -> tuple[PackedSequence, Tensor]: ...

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None) -> Any:
        """As nn.GRU's, with the `lengths` and `resets` of libtrainer.torch.LSTM."""
        return self._forward(input, hx, lengths, resets)


def convert(
    model: _Module, *, precision: str = "auto", recompute: bool = False, graphs: bool = True
) -> _Module:
    """Turns every nn.LSTM and nn.GRU of the model, or the model itself, into libtrainer's. Returns the model.

    Each module stays the same object and only changes its class, so its parameters, its hooks and an existing
    optimizer stay valid. A subclass is left alone, since it may have a forward of its own.
    """
    _checked_precision(precision)
    for module in model.modules():
        ours = {nn.LSTM: LSTM, nn.GRU: GRU}.get(parametrize.type_before_parametrizations(module))
        if ours is None:
            continue
        if parametrize.is_parametrized(
            module
        ):  # its class was made for it, and holds the weights' properties
            module.__class__ = type(type(module).__name__, (ours,), dict(vars(type(module))))
        else:
            module.__class__ = ours
        module.precision, module.recompute, module.graphs = precision, recompute, graphs
    return model
