"""The stateless recurrent operation: <trainer/rnn.h> through ctypes."""

from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint64, c_void_p

from ._library import Context, Sized, checked, function


class Options(Sized):
    _fields_ = [
        ("cell", c_char_p),
        *((name, c_int32) for name in ("input", "hidden", "layers", "bidirectional", "projection")),
        *((name, c_int32) for name in ("no_bias", "recompute")),
        *((name, c_char_p) for name in ("data_type", "weight_type")),
    ]


class Pass(Sized):
    _fields_ = [
        *((name, c_int32) for name in ("steps", "batch", "for_backward")),
        ("dropout", c_float),
        ("seed", c_uint64),
        ("device_seed", c_void_p),
        ("weights", POINTER(c_void_p)),
        *((name, c_void_p) for name in ("x", "lengths", "resets", "h_0", "c_0", "y", "h_n", "c_n", "stream")),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("reserve", c_void_p),
        ("reserve_bytes", c_size_t),
    ]


class Gradients(Sized):
    _fields_ = [
        *((name, c_void_p) for name in ("y", "h_n", "c_n", "x", "h_0", "c_0")),
        ("weights", POINTER(c_void_p)),
    ]


_create = checked("trainer_rnn_create", c_void_p, POINTER(Options), POINTER(c_void_p))
_engine = function("trainer_rnn_engine", c_char_p, c_void_p)
_precision = function("trainer_rnn_precision", c_char_p, c_void_p)
_sizes = checked("trainer_rnn_sizes", c_void_p, POINTER(Pass), POINTER(Gradients), *[POINTER(c_size_t)] * 2)
_forward = checked("trainer_rnn_forward", c_void_p, POINTER(Pass))
_backward = checked("trainer_rnn_backward", c_void_p, POINTER(Pass), POINTER(Gradients))


class Rnn:
    """A trainer_rnn that any thread may use. Like its context, it is never destroyed."""

    def __init__(self, context: Context, options: Options) -> None:
        self._lock = context.lock
        self._handle = c_void_p()
        with self._lock:
            _create(context.handle, options, self._handle)
        self.engine: str = _engine(self._handle).decode()
        self.precision: str = _precision(self._handle).decode()

    def sizes(self, call: Pass, gradients: Gradients | None = None) -> tuple[int, int]:
        """The bytes of the workspace and of the reserve."""
        workspace, reserve = c_size_t(), c_size_t()
        with self._lock:
            _sizes(self._handle, call, gradients, workspace, reserve)
        return workspace.value, reserve.value

    def forward(self, call: Pass) -> None:
        with self._lock:
            _forward(self._handle, call)

    def backward(self, call: Pass, gradients: Gradients) -> None:
        with self._lock:
            _backward(self._handle, call, gradients)
