"""The passes as the operators torch.ops.libtrainer.rnn and rnn_backward, with their derivative.

Operators are what the compiler and PyTorch's other tracers can see. Eager code skips them, since the
dispatcher takes as long as a small layer does.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._stack import Inputs, Stack, stack_of


def _stack(description: str, inputs: Inputs) -> Stack:
    return stack_of(description, inputs.x.device, inputs.x.dtype, inputs.weights[0].dtype)


def _or_empty(tensor: Tensor | None, like: Tensor) -> Tensor:
    """An operator can't return None."""
    return like.new_empty(0) if tensor is None else tensor


@torch.library.custom_op("libtrainer::rnn", mutates_args=(), device_types=("cpu", "cuda"))
def _rnn(
    x: Tensor,
    weights: Sequence[Tensor],
    h_0: Tensor | None,
    c_0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    dropout: float,
    seed: Tensor | None,
    for_backward: bool,
    description: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    inputs = Inputs(x, weights, h_0, c_0, lengths, resets, dropout)
    y, h_n, c_n, reserve = _stack(description, inputs).forward(inputs, seed, for_backward)
    return y, h_n, _or_empty(c_n, x), reserve


@_rnn.register_fake
def _rnn_shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    *given, _seed, for_backward, description = arguments
    inputs = Inputs(*given)
    stack, x = _stack(description, inputs), inputs.x
    if not for_backward:
        reserve_bytes = 0
    elif all(isinstance(extent, int) for extent in x.shape[:2]):
        reserve_bytes = stack.reserve_bytes(inputs)
    else:  # only an engine's plan knows it, and there is no formula
        reserve_bytes = torch.library.get_ctx().new_dynamic_size()
    y, h_n, c_n = stack.new_results(x)
    return y, h_n, _or_empty(c_n, x), x.new_empty(reserve_bytes, dtype=torch.uint8)


@torch.library.custom_op("libtrainer::rnn_backward", mutates_args=(), device_types=("cpu", "cuda"))
def _rnn_backward(
    x: Tensor,
    weights: Sequence[Tensor],
    h_0: Tensor | None,
    c_0: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    dropout: float,
    y: Tensor,
    reserve: Tensor,
    dy: Tensor | None,
    dh_n: Tensor | None,
    dc_n: Tensor | None,
    wanted: Sequence[bool],
    description: str,
) -> list[Tensor]:
    inputs = Inputs(x, weights, h_0, c_0, lengths, resets, dropout)
    stack = _stack(description, inputs)
    stack.check_backward(inputs, y, reserve, (dy, dh_n, dc_n))
    gradients = stack.backward(inputs, y, reserve, (dy, dh_n, dc_n), wanted)
    return [_or_empty(gradient, x) for gradient in gradients]


@_rnn_backward.register_fake
def _rnn_backward_shapes(*arguments: Any) -> list[Tensor]:
    x, weights, h_0, c_0, *_, wanted, _description = arguments
    flat = weights[0].new_empty(sum(weight.numel() for weight in weights))
    return [
        like.new_empty(like.shape) if like is not None and is_wanted else x.new_empty(0)
        for like, is_wanted in zip((x, h_0, c_0, flat), wanted, strict=True)
    ]


def _refuse_second_derivative(ctx: Any, *gradients: Any) -> None:
    raise NotImplementedError(
        "libtrainer's LSTM and GRU have no second derivative; "
        "use torch.nn's, under torch.backends.cudnn.flags(enabled=False)"
    )


_rnn_backward.register_autograd(_refuse_second_derivative)


def _save(ctx: Any, stack: Stack, inputs: Inputs, y: Tensor, reserve: Tensor) -> None:
    x, weights, h_0, c_0, lengths, resets, ctx.dropout = inputs
    ctx.stack = stack
    ctx.save_for_backward(y, reserve, x, h_0, c_0, lengths, resets, *weights)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, given: Sequence[Tensor | None], needed: Sequence[bool]) -> list[Tensor | None]:
    """Through the operator: the gradients of x, h_0, c_0 and each weight, where `needed`."""
    y, reserve, x, h_0, c_0, lengths, resets, *weights = ctx.saved_tensors
    stack: Stack = ctx.stack
    inputs = Inputs(x, weights, h_0, c_0, lengths, resets, ctx.dropout)
    given = (given[0], given[1], given[2] if stack.has_c else None)
    wanted = [*needed[:3], any(needed[3:])]
    *gradients, flat = _rnn_backward(*inputs, y, reserve, *given, wanted, stack.description)
    if wanted[3]:
        parts = flat.split_with_sizes([math.prod(shape) for shape in stack.weight_shapes])
        gradients += map(Tensor.view, parts, stack.weight_shapes)
    return [gradients[index] if is_needed else None for index, is_needed in enumerate(needed)]


def _save_for_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    saved = Inputs(*inputs[:7])
    _save(ctx, _stack(inputs[-1], saved), saved, output[0], output[3])


def _differentiate_operator(ctx: Any, *given: Tensor | None) -> tuple[Any, ...]:
    of_x, of_weights, of_h_0, of_c_0, *others = ctx.needs_input_grad
    dx, dh_0, dc_0, *dweights = _differentiate(ctx, given, [of_x, of_h_0, of_c_0, *of_weights])
    return dx, dweights, dh_0, dc_0, *[None] * len(others)


_rnn.register_autograd(_differentiate_operator, setup_context=_save_for_operator)


class _Rnn(torch.autograd.Function):
    """The eager way. Autograd sees only tensors that are arguments by themselves, so those come again."""

    @staticmethod
    def forward(ctx: Any, arguments: tuple[Any, ...], *_tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        stack, inputs, seed, for_backward = arguments
        y, h_n, c_n, reserve = stack.forward(inputs, seed, for_backward)
        if for_backward:
            _save(ctx, stack, inputs, y, reserve)
        return y, h_n, c_n

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():  # the operator leaves a node behind that refuses a second derivative
            return None, *_differentiate(ctx, given, needed)
        y, reserve, x, h_0, c_0, lengths, resets, *weights = ctx.saved_tensors
        inputs = Inputs(x, weights, h_0, c_0, lengths, resets, ctx.dropout)
        stack: Stack = ctx.stack
        dx, dh_0, dc_0, flat = stack.backward(inputs, y, reserve, given, (*needed[:3], any(needed[3:])))
        return None, dx, dh_0, dc_0, *([None] * len(weights) if flat is None else stack.split(flat))


# Function.apply wraps this in Python for torch.func, whose calls never come here.
_apply = super(torch.autograd.Function, _Rnn).apply


def run(description: str, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """Gives y, h_n and c_n. The last means nothing for a GRU."""
    x, weights, h_0, c_0, _, _, dropout = inputs
    for_backward = torch.is_grad_enabled() and (
        weights[0].requires_grad or any(t is not None and t.requires_grad for t in (x, h_0, c_0, *weights))
    )
    # Drawn on the device, the seed follows torch.manual_seed, checkpointing and the replays of a graph.
    seed = torch.randint(2**62, (1,), device=x.device) if dropout > 0 else None
    if torch.compiler.is_compiling() or type(x) is not Tensor or torch._C._len_torch_dispatch_stack() > 0:
        return _rnn(*inputs, seed, for_backward, description)[:3]
    stack = stack_of(description, x.device, x.dtype, weights[0].dtype)
    return _apply((stack, inputs, seed, for_backward), x, h_0, c_0, *weights)
