"""Lengths and resets in PyTorch's own operations, a step at a time, for what the library can't run."""

import torch
from torch import Tensor
from torch.nn import functional

from ._stack import Inputs


def _step(module: torch.nn.RNNBase, weights: list[Tensor], x: Tensor, state: list[Tensor]) -> list[Tensor]:
    of_input = functional.linear(x, weights[0], weights[2] if module.bias else None)
    of_state = functional.linear(state[0], weights[1], weights[3] if module.bias else None)
    if module.mode == "GRU":
        r, z, _ = (of_input + of_state).sigmoid().chunk(3, 1)
        n = (of_input.chunk(3, 1)[2] + r * of_state.chunk(3, 1)[2]).tanh()
        return [n + z * (state[0] - n)]
    i, f, g, o = (of_input + of_state).chunk(4, 1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    h = o.sigmoid() * c.tanh()
    return [functional.linear(h, weights[-1]) if module.proj_size else h, c]


def run(module: torch.nn.RNNBase, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """Gives y, h_n and c_n. The last means nothing for a GRU."""
    x = inputs.x
    steps, batch = x.shape[:2]
    directions = 2 if module.bidirectional else 1
    cells = module.num_layers * directions
    per_cell = len(inputs.weights) // cells
    widths = [
        module.proj_size or module.hidden_size,
        *([module.hidden_size] if module.mode == "LSTM" else []),
    ]
    first = []
    for given, width in zip((inputs.h_0, inputs.c_0), widths, strict=False):
        if given is not None and given.shape != (cells, batch, width):
            raise RuntimeError(
                f"expected a first state of shape {[cells, batch, width]}, got {list(given.shape)}"
            )
        first.append(x.new_zeros((cells, batch, width)) if given is None else given)

    # Both reach one step past the end, since the reverse direction meets a reset on its way out of that step.
    times = torch.arange(steps + 1, device=x.device)[:, None, None]
    real = (times < steps) & (times < (steps if inputs.lengths is None else inputs.lengths[:, None]))
    resets = torch.zeros_like(real)
    if inputs.resets is not None:
        resets = real & (functional.pad(inputs.resets, (0, 0, 0, 1))[..., None] != 0)

    last = []
    for layer in range(module.num_layers):
        x = functional.dropout(x, inputs.dropout, training=layer > 0).where(real[:steps], 0)
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            weights = list(inputs.weights[cell * per_cell : (cell + 1) * per_cell])
            state, rows = [part[cell] for part in first], []
            for time in reversed(range(steps)) if direction else range(steps):
                state = [part.masked_fill(resets[time + direction], 0) for part in state]
                after = _step(module, weights, x[time], state)
                state = [new.where(real[time], old) for new, old in zip(after, state, strict=True)]
                rows.append(after[0].where(real[time], 0))
            outputs.append(torch.stack(rows[::-1] if direction else rows))
            last.append(state)
        x = torch.cat(outputs, 2)
    return x, torch.stack([state[0] for state in last]), torch.stack([state[-1] for state in last])
