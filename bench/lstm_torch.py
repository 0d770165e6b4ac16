#!/usr/bin/env python3
"""Times libtrainer.torch.LSTM against torch.nn.LSTM: forward and backward from Python, in milliseconds."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import libtrainer.torch
import torch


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


def make_pass(shape: Shape, device: str, dtype: torch.dtype, precision: str | None) -> Callable[[], None]:
    """Without a precision, the module stays PyTorch's."""
    options = {"device": device, "dtype": dtype}
    lstm = torch.nn.LSTM(
        shape.input, shape.hidden, shape.layers, bidirectional=shape.directions == 2, **options
    )
    if precision is not None:
        libtrainer.torch.convert(lstm, precision=precision)
    x = torch.randn(shape.steps, shape.batch, shape.input, requires_grad=True, **options)
    dy = torch.randn(shape.steps, shape.batch, shape.directions * shape.hidden, **options)

    def run() -> None:
        lstm.zero_grad()
        x.grad = None
        lstm(x)[0].backward(dy)

    return run


def median_ms(run: Callable[[], None], device: str) -> float:
    """After one run to warm up, of as many as fill a tenth of a second. Each is awaited."""
    times: list[float] = []
    while sum(times[1:]) < 0.1:
        start = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def eager(shape: Shape, dtype: torch.dtype, precision: str | None) -> tuple[float, float]:
    """The time, and the peak of memory in MiB."""
    run = make_pass(shape, "cuda", dtype, precision)
    torch.cuda.reset_peak_memory_stats()
    return median_ms(run, "cuda"), torch.cuda.max_memory_allocated() / 2**20


def graphed(shape: Shape, precision: str | None) -> float:
    run = make_pass(shape, "cuda", torch.float16, precision)
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return median_ms(graph.replay, "cuda")


def gpu_row(shape: Shape) -> dict[str, str]:
    theirs = {name: eager(shape, dtype, None) for name, dtype in GPU_TYPES.items()}
    ours = {name: eager(shape, dtype, "auto") for name, dtype in GPU_TYPES.items()}
    ours["fp32 as bf16"] = eager(shape, torch.float32, "bf16")
    fastest = min(theirs, key=lambda name: theirs[name][0])
    return {
        "PyTorch": f"{theirs[fastest][0]:.3g} ({fastest})",
        **{name: f"{ms:.3g}" for name, (ms, _) in ours.items()},
        "Speed-up": f"{theirs[fastest][0] / min(ours.values())[0]:.1f}",
        "Graphs in fp16: PyTorch": f"{graphed(shape, None):.3g}",
        "Graphs: ours": f"{graphed(shape, 'auto'):.3g}",
        "MiB in fp16: PyTorch": f"{theirs['fp16'][1]:.0f}",
        "MiB: ours": f"{ours['fp16'][1]:.0f}",
    }


def cpu_row(shape: Shape) -> dict[str, str]:
    theirs, ours = (median_ms(make_pass(shape, "cpu", torch.float32, p), "cpu") for p in (None, "auto"))
    return {"PyTorch": f"{theirs:.4g}", "Ours": f"{ours:.4g}", "Speed-up": f"{theirs / ours:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"of {', '.join(SHAPES)}; all by default")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"unknown shapes: {', '.join(sorted(unknown))}")
    on_gpu = arguments.device == "cuda"
    machine = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    print(f"PyTorch {torch.__version__}, libtrainer {libtrainer.__version__}, {machine}")
    for index, name in enumerate(arguments.shapes or SHAPES):
        row = {"Shape": f"`{name}`", **(gpu_row if on_gpu else cpu_row)(SHAPES[name])}
        if index == 0:
            print("|", " | ".join(row), "|\n|" + " --- |" * len(row))
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
