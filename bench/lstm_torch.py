#!/usr/bin/env python3
"""Times libtrainer.torch.LSTM against torch.nn.LSTM: forward and backward from Python, in milliseconds."""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import libtrainer.torch
import torch
from torch import Tensor, nn


class Shape(NamedTuple):
    steps: int
    layers: int
    input: int
    hidden: int
    batch: int
    directions: int


SHAPES = {
    "headline": Shape(100, 4, 512, 512, 64, 2),
    "tagger": Shape(40, 2, 128, 256, 32, 2),
    "speech": Shape(400, 3, 80, 320, 32, 2),
    "flood": Shape(365, 1, 128, 512, 512, 1),
    "basins": Shape(365, 1, 31, 128, 256, 1),
    "basecall": Shape(1667, 5, 1024, 1024, 64, 1),
    "separation": Shape(130, 1, 128, 128, 1000, 2),
    "bands": Shape(34, 1, 196, 392, 804, 2),
    "robot": Shape(24, 1, 47, 64, 1024, 1),
    "charlm": Shape(250, 1, 100, 1024, 100, 1),
    "amp": Shape(32768, 3, 1, 18, 16, 1),
    "deepar": Shape(96, 2, 50, 40, 32, 1),
}
GPU_TYPES = {"tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Nothing(torch.autograd.Function):
    """Takes the tensors of a pass and makes room for its results, but computes none."""

    @staticmethod
    def forward(ctx: Any, width: int, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, *weights)
        return x.new_empty((*x.shape[:2], width))

    @staticmethod
    def backward(ctx: Any, _dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.empty_like, ctx.saved_tensors)


class Floor(nn.LSTM):
    """What any LSTM that is called from Python costs, before it does its work."""

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (Nothing.apply(self.hidden_size * (1 + self.bidirectional), x, *self._flat_weights),)


class Pass:
    """A module with its data."""

    def __init__(self, kind: Callable[..., nn.Module], shape: Shape, device: str, dtype: torch.dtype) -> None:
        options: dict[str, Any] = {"device": device, "dtype": dtype}
        two_way = shape.directions == 2
        self.module = kind(shape.input, shape.hidden, shape.layers, bidirectional=two_way, **options)
        self.x = torch.randn(shape.steps, shape.batch, shape.input, requires_grad=True, **options)
        self.dy = torch.randn(shape.steps, shape.batch, shape.directions * shape.hidden, **options)

    def run(self) -> None:
        self.module(self.x)[0].backward(self.dy)

    def median_ms(self, run: Callable[[], None], to_beat: float = math.inf) -> float:
        """Each run is awaited, and the first ones don't count. Slow runs far above `to_beat` end early."""
        warm_up, runs = (2, 7) if self.x.is_cuda else (1, 3)
        times = []
        for _ in range(warm_up + runs):
            self.module.zero_grad()
            start = time.perf_counter()
            run()
            if self.x.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if len(times) > 1 and min(times) > max(0.1, 1.5 * to_beat / 1000):
                return 1000 * min(times)
        return 1000 * statistics.median(times[warm_up:])


def eager(
    kind: Callable[..., nn.Module], shape: Shape, dtype: torch.dtype, to_beat: float = math.inf
) -> tuple[float, float]:
    """The time, and the peak of memory in MiB."""
    work = Pass(kind, shape, "cuda", dtype)
    torch.cuda.reset_peak_memory_stats()
    return work.median_ms(work.run, to_beat), torch.cuda.max_memory_allocated() / 2**20


def eager_row(shape: Shape) -> dict[str, str]:
    theirs: dict[str, tuple[float, float]] = {}
    for name, dtype in GPU_TYPES.items():
        theirs[name] = eager(nn.LSTM, shape, dtype, min((ms for ms, _ in theirs.values()), default=math.inf))
    ours = {name: eager(libtrainer.torch.LSTM, shape, dtype) for name, dtype in GPU_TYPES.items()}
    fastest = min(theirs, key=lambda name: theirs[name][0])
    return {
        "PyTorch": f"{theirs[fastest][0]:.3g} ({fastest})",
        **{name: f"{ms:.3g}" for name, (ms, _) in ours.items()},
        "Speed-up": f"{theirs[fastest][0] / min(ours.values())[0]:.1f}",
        "Floor": f"{eager(Floor, shape, torch.float16)[0]:.2g}",
        "Peak MiB in fp16: PyTorch": f"{theirs['fp16'][1]:.0f}",
        "Ours": f"{ours['fp16'][1]:.0f}",
    }


def graphed(kind: Callable[..., nn.Module], shape: Shape) -> float:
    work = Pass(kind, shape, "cuda", torch.float16)
    work.run()
    work.module.zero_grad()
    work.x.grad = None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work.run()
    return work.median_ms(graph.replay)


def on_cpu(kind: Callable[..., nn.Module], shape: Shape) -> float:
    work = Pass(kind, shape, "cpu", torch.float32)
    return work.median_ms(work.run)


def pair_row(measure: Callable[..., float], shape: Shape) -> dict[str, str]:
    theirs, ours = measure(nn.LSTM, shape), measure(libtrainer.torch.LSTM, shape)
    return {"PyTorch": f"{theirs:.4g}", "Ours": f"{ours:.4g}", "Speed-up": f"{theirs / ours:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"of {', '.join(SHAPES)}; all by default")
    parser.add_argument(
        "--mode",
        choices=["eager", "graphs", "cpu"],
        default="eager" if torch.cuda.is_available() else "cpu",
        help="on the GPU in each type; there in fp16, with each side captured in a CUDA graph; or on the CPU",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"unknown shapes: {', '.join(sorted(unknown))}")
    mode = arguments.mode
    machine = f"{torch.get_num_threads()} threads" if mode == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__}, libtrainer {libtrainer.__version__}, {machine}")
    for index, name in enumerate(arguments.shapes or SHAPES):
        shape = SHAPES[name]
        cells = eager_row(shape) if mode == "eager" else pair_row(on_cpu if mode == "cpu" else graphed, shape)
        row = {"Shape": f"`{name}`", **cells}
        if index == 0:
            print("|", " | ".join(row), "|\n|" + " --- |" * len(row))
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
