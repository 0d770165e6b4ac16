#!/usr/bin/env python3
"""Writes the small float64 cases in tests/files/pytorch, against which the reference is checked.

Each line holds one array: given|expected, name, int|real, rank, extents, values.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

Arrays = dict[str, Tensor]
FOLDER = Path(__file__).resolve().parent.parent / "files" / "pytorch"
STEPS, BATCH, FEATURES = 4, 3, 3
LENGTHS = torch.tensor([2, 4, 1])
REAL = torch.arange(STEPS)[:, None] < LENGTHS


def write(case: str, given: Arrays, expected: Arrays) -> None:
    lines = []
    for role, arrays in (("given", given), ("expected", expected)):
        for name, array in arrays.items():
            kind = "real" if array.is_floating_point() else "int"
            values = (f"{value:.12g}" for value in array.flatten().tolist())
            lines.append(" ".join([role, name, kind, str(array.dim()), *map(str, array.shape), *values]))
    (FOLDER / f"{case}.txt").write_text("\n".join(lines) + "\n")


def draw(*shape: int) -> Tensor:
    """Multiples of 1/64, which are short in text and exact in fp32."""
    return (torch.randint(-64, 65, shape).double() / 64).requires_grad_()


def draw_parameters(module: nn.Module) -> Arrays:
    for parameter in module.double().parameters():
        parameter.data = draw(*parameter.shape).data
    return dict(module.named_parameters())


def gradients(objective: Tensor, arrays: Arrays) -> Arrays:
    found = torch.autograd.grad(objective, list(arrays.values()))
    return {f"d_{name}": gradient for name, gradient in zip(arrays, found, strict=True)}


def write_layer(case: str, inputs: Arrays, outputs: Arrays) -> None:
    from_above = {f"d_{name}": draw(*output.shape) for name, output in outputs.items()}
    objective = torch.stack([(output * from_above[f"d_{name}"]).sum() for name, output in outputs.items()])
    real = {name: array for name, array in inputs.items() if array.is_floating_point()}
    write(case, inputs | from_above | {"lengths": LENGTHS}, outputs | gradients(objective.sum(), real))


def recurrent(case: str, layer: nn.LSTM | nn.GRU) -> None:
    cells = layer.num_layers * 2
    inputs = draw_parameters(layer) | {
        "input": draw(STEPS, BATCH, FEATURES),
        "h_0": draw(cells, BATCH, layer.proj_size or layer.hidden_size),
    }
    packed = rnn.pack_padded_sequence(inputs["input"], LENGTHS, enforce_sorted=False)
    outputs: Arrays = {}
    if isinstance(layer, nn.GRU):
        output, outputs["h_n"] = layer(packed, inputs["h_0"])
    else:
        inputs["c_0"] = draw(cells, BATCH, layer.hidden_size)
        output, (outputs["h_n"], outputs["c_n"]) = layer(packed, (inputs["h_0"], inputs["c_0"]))
    write_layer(case, inputs, outputs | {"output": rnn.pad_packed_sequence(output)[0]})


def plain(case: str, layer: nn.Module, x: Tensor) -> None:
    write_layer(case, draw_parameters(layer) | {"input": x}, {"output": layer(x) * REAL[..., None]})


def cross_entropy() -> None:
    scores, weights = draw(STEPS, BATCH, 5), draw(5).detach().abs()
    labels = torch.randint(5, (STEPS, BATCH))
    labels[1, 1] = -1
    counted = labels.where(REAL, -1)
    losses = functional.cross_entropy(
        scores.transpose(1, 2), counted, weights, ignore_index=-1, reduction="none"
    )
    counts = weights[labels] * (counted >= 0)
    terms = torch.stack([losses, counts, counts * (scores.argmax(2) == labels)], 2)
    given = {"input": scores, "lengths": LENGTHS, "target": labels, "class_weights": weights}
    write("cross_entropy", given, {"terms": terms} | gradients(losses.sum(), {"input": scores}))


def ctc() -> None:
    scores = draw(9, 4, 4)
    labels = torch.tensor([[1, 1, 2, 3], [3, 2, 0, 0], [0, 0, 0, 0], [2, 2, 2, 0]])
    lengths, counts = torch.tensor([9, 4, 3, 5]), torch.tensor([4, 2, 0, 3])
    losses = functional.ctc_loss(scores.log_softmax(2), labels, lengths, counts, reduction="none")
    terms = torch.stack([losses, counts.clamp(min=1).double(), torch.zeros_like(losses)], 1)[None]
    given = {"input": scores, "lengths": lengths, "target": labels.T, "target_lengths": counts}
    write("ctc", given, {"terms": terms} | gradients(losses.sum(), {"input": scores}))


def training(case: str, make: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]) -> None:
    """Twenty clipped steps of a linear layer on the mean squared error."""
    layer = nn.Linear(FEATURES, 2)
    first = {name: parameter.detach().clone() for name, parameter in draw_parameters(layer).items()}
    x, target = draw(STEPS, BATCH, FEATURES), draw(STEPS, BATCH, 2)
    optimizer = make(layer.parameters())
    totals = torch.zeros(2, dtype=torch.float64)
    for _ in range(20):
        optimizer.zero_grad()
        errors = functional.mse_loss(layer(x)[REAL], target[REAL], reduction="none")
        torch.autograd.backward(errors.mean())
        nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        optimizer.step()
        totals += torch.tensor([errors.sum().item(), errors.numel()], dtype=torch.float64)
    given = {f"0.{name}": value for name, value in first.items()}
    changes = {f"0.{name}": value - first[name] for name, value in layer.named_parameters()}
    write(case, given | {"input": x, "lengths": LENGTHS, "target": target}, changes | {"totals": totals})


def main() -> None:
    torch.manual_seed(1)
    recurrent("lstm", nn.LSTM(FEATURES, 2, num_layers=2, bidirectional=True))
    recurrent("gru", nn.GRU(FEATURES, 2, num_layers=2, bidirectional=True))
    recurrent("projection", nn.LSTM(FEATURES, 3, num_layers=2, bidirectional=True, proj_size=2))
    plain("linear", nn.Linear(FEATURES, 2), draw(STEPS, BATCH, FEATURES))
    plain("embedding", nn.Embedding(4, 2), torch.randint(4, (STEPS, BATCH)))
    cross_entropy()
    ctc()
    training("sgd", lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.01))
    training("adam", lambda parameters: torch.optim.Adam(parameters, 0.05, weight_decay=0.01))
    training("adamw", lambda parameters: torch.optim.AdamW(parameters, 0.05, (0.8, 0.99), 1e-6, 0.1))


if __name__ == "__main__":
    main()
