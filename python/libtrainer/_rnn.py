"""The stateless recurrent operation: <trainer/rnn.h> through ctypes.

A small pass is bound by the host, so its structs are filled by one call of `struct` each, and not by field.
"""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
from typing import Any, TypeAlias

from ._library import Context, Sized, checked, function


class Options(Sized):
    _fields_ = [
        ("cell", c_char_p),
        *((name, c_int32) for name in ("input", "hidden", "layers", "bidirectional", "projection")),
        *((name, c_int32) for name in ("no_bias", "recompute")),
        *((name, c_char_p) for name in ("data_type", "weight_type")),
    ]


# The parts of trainer_rnn_pass and trainer_rnn_gradients, in their order. An address of 0 is null.
Settings: TypeAlias = tuple[int, int, bool, float]  # steps, batch, for_backward, dropout
Arrays: TypeAlias = Sequence[int]  # x, lengths, resets, h_0, c_0, y, h_n, c_n
Memory: TypeAlias = tuple[int, int, int, int, int]  # stream, workspace, its bytes, reserve, its bytes
Gradients: TypeAlias = Sequence[int]  # of y, h_n, c_n, x, h_0, c_0

_PASS = struct.Struct(
    "N 3if 8xP P 8P PPNPN"
)  # size, settings, device_seed after a seed of 0, weights, arrays, memory
_GRADIENTS = struct.Struct("N 6P i P")  # size, gradients, overwrite, weights
_MAX_SIZES = 4096

_create = checked("trainer_rnn_create", c_void_p, POINTER(Options), POINTER(c_void_p))
_sizes = checked("trainer_rnn_sizes", c_void_p, c_char_p, c_char_p, POINTER(c_size_t), POINTER(c_size_t))
_forward = checked("trainer_rnn_forward", c_void_p, c_char_p)
_backward = checked("trainer_rnn_backward", c_void_p, c_char_p, c_char_p)
_engine = function("trainer_rnn_engine", c_char_p, c_void_p)
_precision = function("trainer_rnn_precision", c_char_p, c_void_p)


class Rnn:
    """A trainer_rnn that any thread may use. Like its context, it is never destroyed."""

    def __init__(self, context: Context, options: Options, weight_arrays: int) -> None:
        self._lock = context.lock
        self._handle = c_void_p()
        with self._lock:
            _create(context.handle, options, self._handle)
        self.engine: str = _engine(self._handle).decode()
        self.precision: str = _precision(self._handle).decode()
        # The table of the weights, and right after it that of their gradients.
        self._tables = (c_void_p * (2 * weight_arrays))()
        self._weights = ctypes.addressof(self._tables)
        self._of_weights = self._weights + weight_arrays * ctypes.sizeof(c_void_p)
        self._fill_one, self._fill_both = (struct.Struct(f"{n * weight_arrays}P").pack_into for n in (1, 2))
        self._sizes: dict[tuple[Any, ...], tuple[int, int]] = {}

    def sizes(
        self, settings: Settings, arrays: Arrays, gradients: Gradients = (), of_weights: bool = False
    ) -> tuple[int, int]:
        """The bytes of the workspace and of the reserve. Of an address, it only matters whether it is 0."""
        key = (settings, of_weights, *map(bool, arrays), *map(bool, gradients))
        if sizes := self._sizes.get(key):
            return sizes
        call = _PASS.pack(_PASS.size, *settings, 0, 0, *arrays, 0, 0, 0, 0, 0)
        table = self._of_weights if of_weights else 0
        of = _GRADIENTS.pack(_GRADIENTS.size, *gradients, True, table) if gradients else None
        workspace, reserve = c_size_t(), c_size_t()
        with self._lock:
            _sizes(self._handle, call, of, workspace, reserve)
        if len(self._sizes) >= _MAX_SIZES:
            self._sizes.clear()
        sizes = self._sizes[key] = workspace.value, reserve.value
        return sizes

    def forward(
        self, settings: Settings, device_seed: int, weights: Sequence[int], arrays: Arrays, memory: Memory
    ) -> None:
        call = _PASS.pack(_PASS.size, *settings, device_seed, self._weights, *arrays, *memory)
        with self._lock:
            self._fill_one(self._tables, 0, *weights)
            _forward(self._handle, call)

    def backward(
        self,
        settings: Settings,
        weights: Sequence[int],
        arrays: Arrays,
        memory: Memory,
        gradients: Gradients,
        of_weights: Sequence[int],
    ) -> None:
        """Writes the gradients of the weights, unless `of_weights` is empty."""
        call = _PASS.pack(_PASS.size, *settings, 0, self._weights, *arrays, *memory)
        of = _GRADIENTS.pack(_GRADIENTS.size, *gradients, True, self._of_weights if of_weights else 0)
        with self._lock:
            (self._fill_both if of_weights else self._fill_one)(self._tables, 0, *weights, *of_weights)
            _backward(self._handle, call, of)
