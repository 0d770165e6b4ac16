"""The shared library, its failures and its contexts: <trainer/trainer.h> through ctypes."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any, ClassVar


class Error(RuntimeError):
    """A failure that the library reported. The message names the cause and the remedy."""


class InvalidArgument(Error, ValueError):
    """A wrong option, shape or length."""


class DataError(Error):
    """An input file is missing, malformed or corrupt."""


class Unavailable(Error):
    """The device, engine or precision can't be used here."""


_ERRORS = {1: InvalidArgument, 2: DataError, 5: Unavailable}  # by trainer_status

# TRAINER_LIBRARY lets the sources run on a build folder's library.
_carried = Path(__file__).parent / "lib" / "libtrainer.so"
_library = ctypes.CDLL(os.environ.get("TRAINER_LIBRARY") or str(_carried))


def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A function of the library. It releases the interpreter's lock while it runs."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, _library))


_last_error = function("trainer_last_error", c_char_p)
version: str = function("trainer_version", c_char_p)().decode()


def checked(name: str, *arguments: Any) -> Callable[..., None]:
    """A function of the library that returns a status, which becomes an exception."""
    unchecked = function(name, c_int, *arguments)

    def call(*values: Any) -> None:
        if status := unchecked(*values):
            raise _ERRORS.get(status, Error)(_last_error().decode(errors="replace"))

    return call


class Sized(ctypes.Structure):
    """A struct that starts with its own size. Fields that are left out at the end take their defaults."""

    _fields_: ClassVar[list[tuple[str, Any]]] = [("size", c_size_t)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class _ContextOptions(Sized):
    _fields_ = [
        ("device", c_char_p),
        ("engine", c_char_p),
        ("precision", c_char_p),
        ("memory_limit", c_size_t),
        ("threads", c_int32),
        ("use_stream", c_int32),
        *((name, c_void_p) for name in ("stream", "log", "user")),
        ("no_graphs", c_int32),
        ("recompute", c_int32),
    ]


_create_context = checked("trainer_context_create", POINTER(_ContextOptions), POINTER(c_void_p))
_destroy_context = function("trainer_context_destroy", None, c_void_p)


class Context:
    """A trainer_context. It and all that is made from it serve one thread at a time: the lock's holder."""

    def __init__(self, device: str, precision: str, threads: int, graphs: bool = True) -> None:
        self.lock = threading.Lock()
        self.handle = c_void_p()
        options = _ContextOptions(
            device=device.encode(), precision=precision.encode(), threads=threads, no_graphs=not graphs
        )
        _create_context(options, self.handle)

    def close(self) -> None:
        """What was made from the context keeps as much of it as it needs."""
        _destroy_context(self.handle)
        self.handle = c_void_p()


@functools.cache
def shared_context(device: str, precision: str, threads: int, graphs: bool) -> Context:
    """It lasts as long as the process, since a captured graph may outlive every Python object."""
    return Context(device, precision, threads, graphs)
