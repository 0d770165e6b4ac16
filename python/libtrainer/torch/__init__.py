"""torch.nn.LSTM and torch.nn.GRU on libtrainer's kernels.

import libtrainer.torch
libtrainer.torch.convert(model)
"""

from .modules import GRU, LSTM, convert

__all__ = ["GRU", "LSTM", "convert"]
