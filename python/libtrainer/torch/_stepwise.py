"""Lengths and resets with PyTorch's own kernels, a step at a time, for what the library can't run."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._stack import Inputs


def run(module: torch.nn.RNNBase, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """Gives y, h_n and c_n. The last means nothing for a GRU."""
    x, is_lstm = inputs.x, module.mode == "LSTM"
    steps, batch = x.shape[:2]
    directions = 2 if module.bidirectional else 1
    cells = module.num_layers * directions
    per_cell = len(inputs.weights) // cells
    first = [
        x.new_zeros((cells, batch, module.proj_size or module.hidden_size))
        if inputs.h_0 is None
        else inputs.h_0,
        x.new_zeros((cells, batch, module.hidden_size)) if inputs.c_0 is None else inputs.c_0,
    ][: 2 if is_lstm else 1]

    # Both are [steps + 1, batch, 1]. The reverse direction meets a reset on its way out of that step.
    times = torch.arange(steps + 1, device=x.device)[:, None, None]
    real = (times < steps) & (times < (steps if inputs.lengths is None else inputs.lengths[:, None]))
    resets = torch.zeros_like(real)
    if inputs.resets is not None:
        resets = real & (torch.nn.functional.pad(inputs.resets, (0, 0, 0, 1))[..., None] != 0)

    def step(cell: int, row: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        weights = inputs.weights[cell * per_cell : (cell + 1) * per_cell]
        options = (module.bias, 1, 0.0, torch.is_grad_enabled(), False, False)
        return (
            torch.lstm(row, state, weights, *options)
            if is_lstm
            else torch.gru(row, state[0], weights, *options)
        )[1:]

    last = []
    for layer in range(module.num_layers):
        x = torch.nn.functional.dropout(x, inputs.dropout, training=layer > 0).where(real[:steps], 0)
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            state, rows = [part[cell : cell + 1] for part in first], []
            for time in reversed(range(steps)) if direction else range(steps):
                state = [part.masked_fill(resets[time + direction], 0) for part in state]
                after = step(cell, x[time : time + 1], state)
                state = [new.where(real[time], old) for new, old in zip(after, state, strict=True)]
                rows.append(after[0].where(real[time], 0))
            outputs.append(torch.cat(rows[::-1] if direction else rows))
            last.append(state)
        x = torch.cat(outputs, 2)
    return x, torch.cat([state[0] for state in last]), torch.cat([state[-1] for state in last])
