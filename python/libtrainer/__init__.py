"""libtrainer's recurrent layers for Python. `libtrainer.torch` has the modules for PyTorch."""

from ._library import DataError, Error, InvalidArgument, Unavailable, version

__all__ = ["DataError", "Error", "InvalidArgument", "Unavailable"]
__version__ = version
