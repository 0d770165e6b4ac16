#!/usr/bin/env python3
"""Writes the cases in tests/files/pytorch that tests/nn/pytorch_test.cpp holds the layers and losses against.

PyTorch runs each sequence alone and without padding. A field's lengths are NAME_lengths.
"""

from collections.abc import Callable, Sequence

import torch
from make_pytorch_cases import Arrays, draw, draw_parameters, gradients, write
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

LENGTHS = [4, 7, 0, 1]
Pointwise = Callable[[Tensor, Tensor], Tensor]


def named(prefix: str, module: nn.Module) -> Arrays:
    return {prefix + name: value for name, value in draw_parameters(module).items()}


def each(values: Tensor, lengths: Sequence[int]) -> list[Tensor]:
    return [values[:length, b] for b, length in enumerate(lengths)]


def layer(
    case: str,
    parameters: Arrays,
    function: Callable[[Tensor], Tensor],
    width: int = 3,
    lengths: Sequence[int] = LENGTHS,
) -> None:
    x = draw(max(lengths), len(lengths), width)
    outputs = [function(sequence) for sequence in each(x, lengths)]
    y = pad_sequence(outputs)
    dy = draw(*y.shape)
    given = {"input": x, "input_lengths": torch.tensor(lengths), "d_output": dy}
    given["d_output_lengths"] = torch.tensor([len(output) for output in outputs])
    write(case, given | parameters, {"output": y} | gradients((y * dy).sum(), parameters | {"input": x}))


def convolution(case: str, module: nn.Conv1d, before: int = 0) -> None:
    def run(x: Tensor) -> Tensor:
        zeros = before + 2 * int(module.padding[0])
        if len(x) == 0 or len(x) + zeros <= (module.kernel_size[0] - 1) * module.dilation[0]:
            return x.new_zeros(0, module.out_channels)
        result: Tensor = module(functional.pad(x.T, (before, 0))).T
        return result

    layer(case, named("0.", module), run, module.in_channels)


def attention(case: str, width: int, lengths: Sequence[int]) -> None:
    query = draw(width)
    layer(case, {"0.query": query}, lambda x: ((x @ query).softmax(0) @ x)[None], width, lengths)


def layers() -> None:
    for name in ("relu", "tanh", "sigmoid", "gelu"):
        layer(name, {}, getattr(functional, name))
    norm = nn.LayerNorm(37)
    layer("layer_norm", named("0.", norm), norm, 37, [2, 0, 3])
    convolution("conv_strided", nn.Conv1d(3, 2, 3, stride=2, padding=1))
    convolution("conv_dilated", nn.Conv1d(34, 2, 2, dilation=3))
    convolution("conv_causal", nn.Conv1d(3, 4, 3, dilation=2), before=4)
    layer("slice", {}, lambda x: x[:, 1:3], 4)
    layer("reverse", {}, lambda x: x.flip(0))
    layer("repeat", {}, lambda x: x[-1:].expand(len(x), -1))
    attention("attention_wide", 35, [2, 0, 3])
    attention("attention_long", 2, [37, 5])
    left, right = nn.Linear(3, 3), nn.Linear(3, 3)
    layer("sum", named("0.0.0.", left) | named("0.2.0.", right), lambda x: left(x) + x + right(x).tanh())
    layer("residual", named("0.0.", left), lambda x: x + left(x).tanh())

    # An encoder's last state, through a Linear, starts a decoder.
    encoder, bridge, decoder = nn.LSTM(3, 2, 2), nn.Linear(8, 12), nn.LSTM(3, 3, bidirectional=True)

    def translate(x: Tensor) -> Tensor:
        first = bridge(torch.cat(encoder(x)[1]).flatten()).reshape(2, 2, 3)
        result: Tensor = decoder(x, (first[0], first[1]))[0]
        return result

    parameters = named("1.", encoder) | named("3.", bridge) | named("6.", decoder)
    layer("states", parameters, translate, lengths=[4, 7, 1])


def pointwise(case: str, function: Pointwise, outputs: int = 35, targets: int = 35) -> None:
    """The target's lengths differ from the output's, and one value is missing."""
    lengths, target_lengths = torch.tensor([2, 3, 1]), torch.tensor([3, 1, 0])
    x, target = draw(3, 3, outputs), draw(3, 3, targets).detach().abs()
    scores = 4 * x
    target[0, 0, 1] = torch.nan
    counts = (torch.arange(3)[:, None] < lengths.minimum(target_lengths))[..., None] & ~target.isnan()
    mean = function(scores.reshape(3, 3, targets, -1)[counts].squeeze(1), target[counts])
    given = {"input": scores, "input_lengths": lengths, "target": target, "target_lengths": target_lengths}
    write(case, given, {"mean": mean[None]} | gradients(mean, {"input": scores}))


def pinball(outputs: Tensor, targets: Tensor) -> Tensor:
    quantiles, errors = torch.tensor([0.125, 0.5, 0.75]), targets[:, None] - outputs
    return torch.maximum(quantiles * errors, (quantiles - 1) * errors).mean()


def heads() -> None:
    """A weighted label for each step, and a number for each sequence."""
    lengths = [4, 7, 2]
    x, values, weights = draw(7, 3, 3), draw(1, 3, 1).detach(), draw(7, 3, 1).detach()
    labels = torch.randint(4, (7, 3))
    tags, value = nn.Linear(3, 4), nn.Linear(3, 1)
    parameters = named("1.", tags) | named("5.", value)
    real = torch.arange(7)[:, None] < torch.tensor(lengths)
    losses = functional.cross_entropy(tags(x)[real], labels[real], reduction="none")
    pooled = torch.stack([sequence.mean(0) for sequence in each(x, lengths)])
    mean = (losses * weights[real][:, 0]).sum() / weights[real].abs().sum()
    mean = mean + 0.25 * functional.mse_loss(value(pooled), values[0])
    given = {"input": x, "labels": labels, "weights": weights, "target": values}
    given |= {f"{name}_lengths": torch.tensor(lengths) for name in ("input", "labels", "weights")}
    write("heads", given | parameters, {"mean": mean[None]} | gradients(mean, parameters | {"input": x}))


def main() -> None:
    torch.manual_seed(2)
    layers()
    pointwise("mse", functional.mse_loss)
    pointwise("mae", functional.l1_loss)
    pointwise("huber", lambda x, target: functional.huber_loss(x, target, delta=1.5))
    pointwise("binary_cross_entropy", functional.binary_cross_entropy_with_logits)
    pointwise("error_to_signal", lambda x, target: (x - target).square().sum() / target.square().sum())
    pointwise("quantile", pinball, 6, 2)
    heads()


if __name__ == "__main__":
    main()
