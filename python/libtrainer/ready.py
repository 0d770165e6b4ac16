"""Models that the trainer program has saved, with their vocabularies and scalers. They need only NumPy."""

import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Context, InvalidArgument, Sized, checked, function


class _Sample(Sized):
    _fields_ = [
        ("steps", c_int64),
        ("values", c_void_p),
        ("times", c_void_p),
        ("words", POINTER(c_char_p)),
        ("text", c_char_p),
    ]


class _Prediction(Sized):
    _fields_ = [
        ("rows", c_int64),
        ("columns", c_int64),
        ("values", POINTER(c_double)),
        ("labels", POINTER(c_char_p)),
    ]


_load = checked("trainer_ready_model_load", c_void_p, c_char_p, POINTER(c_void_p))
_destroy = function("trainer_ready_model_destroy", None, c_void_p)
_task = function("trainer_ready_model_task", c_char_p, c_void_p)
_input = function("trainer_ready_model_input", c_char_p, c_void_p, c_int32)
_category = function("trainer_ready_model_category", c_char_p, c_void_p, c_int32, c_int32)
_output = function("trainer_ready_model_output", c_char_p, c_void_p, c_int32)
_predict = checked("trainer_ready_model_predict", c_void_p, POINTER(_Sample), POINTER(_Prediction))


def _names(name: Callable[..., bytes | None], *arguments: Any) -> list[str]:
    """The library ends each list with a null."""
    names: list[str] = []
    while (found := name(*arguments, len(names))) is not None:
        names.append(found.decode())
    return names


def _encoded(text: str) -> bytes:
    if "\0" in text:
        raise InvalidArgument("a word or text can't hold the character NUL")
    return text.encode()


class Prediction(NamedTuple):
    """A row for each word, step or step ahead, or one row for the whole."""

    values: NDArray[np.float64]
    """[rows, outputs]: targets in their own units, each class's probability, or a text's loss."""
    labels: list[str]
    """Each row's tag, class, transcript or likeliest next character. Empty where the answer is numbers."""


class ReadyModel:
    """A model from a run folder or a model file. Any thread may use it.

    `inputs` and `outputs` name the columns of the values that it takes and gives. `categories` lists the
    values of each input that is not a number.
    """

    def __init__(self, path: str | os.PathLike[str], device: str = "cpu", threads: int = 1) -> None:
        """`device` is "cpu", "cuda", "cuda:N" or "auto". With 0 threads, the CPU uses every core."""
        context = Context(device, "auto", threads)
        self._lock, self._handle = context.lock, c_void_p()
        try:
            _load(context.handle, os.fsencode(path), self._handle)
        finally:
            context.close()
        # Not at exit, when another thread may still be predicting.
        weakref.finalize(self, _destroy, self._handle).atexit = False
        self.task: str = _task(self._handle).decode()
        self.inputs = _names(_input, self._handle)
        self.outputs = _names(_output, self._handle)
        listed = {name: _names(_category, self._handle, column) for column, name in enumerate(self.inputs)}
        self.categories = {name: values for name, values in listed.items() if values}

    def predict(
        self,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        words: Sequence[str] | None = None,
        text: str | None = None,
    ) -> Prediction:
        """Predicts for one sequence, sentence or text; give what the model's task takes.

        `values` is [steps, inputs] in the units of the training file, with NaN for a missing value, and for a
        category its index. `times` has each step's local time as datetime64, or as ISO text, for a forecast
        that was trained with dates.
        """
        sample = _Sample(text=None if text is None else _encoded(text))
        if words is not None:
            if isinstance(words, str) or values is not None:
                raise InvalidArgument("words must be a list of strings, and come without values")
            sample.steps, sample.words = len(words), (c_char_p * len(words))(*map(_encoded, words))
        if values is not None:
            rows = np.ascontiguousarray(values, np.float64)
            if rows.shape[1:] != (len(self.inputs),) and not (rows.ndim == 1 and len(self.inputs) == 1):
                raise InvalidArgument(
                    f"values must have a column for each of {self.inputs}, not {rows.shape}"
                )
            sample.steps, sample.values = len(rows), rows.ctypes.data
        if times is not None:
            seconds = (np.asarray(times, "datetime64") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            if seconds.shape != (sample.steps,):
                raise InvalidArgument(f"times must have one entry for each of {sample.steps} rows of values")
            sample.times = seconds.ctypes.data

        answer = _Prediction()
        with self._lock:  # the answer's arrays last until the next prediction
            _predict(self._handle, sample, answer)
            numbers = np.array(
                answer.values[: answer.rows * answer.columns] if answer.values else [], np.float64
            )
            labels = [label.decode() for label in answer.labels[: answer.rows]] if answer.labels else []
        return Prediction(numbers.reshape(answer.rows, answer.columns), labels)
