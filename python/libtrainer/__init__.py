"""libtrainer for Python: ready models for NumPy, and in `libtrainer.torch` the layers for PyTorch."""

from ._library import DataError, Error, InvalidArgument, Unavailable, version
from .ready import Prediction, ReadyModel

__all__ = ["DataError", "Error", "InvalidArgument", "Prediction", "ReadyModel", "Unavailable"]
__version__ = version
