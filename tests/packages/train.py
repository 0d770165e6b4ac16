"""An installed package teaches a converted LSTM to repeat its input one step late."""

import sys

import libtrainer.torch
import torch

assert libtrainer.__file__.startswith(sys.prefix), libtrainer.__file__
torch.manual_seed(0)
model = libtrainer.torch.convert(torch.nn.LSTM(1, 32, proj_size=1))
assert type(model) is libtrainer.torch.LSTM
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(200):
    x = torch.randn(12, 32, 1)
    loss = (model(x)[0][1:] - x[:-1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
assert loss < 0.05, loss
