#!/usr/bin/env python3
"""Times PyTorch's CTC loss and its gradient on the problems of `trainer bench ctc`."""

import statistics
import time

import torch
from torch.nn import functional

STEPS, BATCH, CLASSES = 400, 32, 29
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def median_ms(count: int, through_cudnn: bool) -> float:
    scores = torch.randn(STEPS, BATCH, CLASSES, device=DEVICE, requires_grad=True)
    # PyTorch hands flat int32 labels on the host to cuDNN where it can, and others to its own kernels.
    labels = torch.randint(1, CLASSES, (BATCH * count,))
    labels = labels.int() if through_cudnn else labels.to(DEVICE)
    lengths, counts = (torch.full((BATCH,), size, dtype=torch.int32) for size in (STEPS, count))
    times = []
    for _ in range(43):
        start = time.perf_counter()
        loss = functional.ctc_loss(scores.log_softmax(2), labels, lengths, counts, reduction="sum")
        torch.autograd.grad(loss, scores)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def main() -> None:
    print(f"PyTorch {torch.__version__} on {DEVICE}")
    for count in (20, 100, 300):
        with_cudnn = f", {median_ms(count, True):.3f} ms with labels for cuDNN" if DEVICE == "cuda" else ""
        print(f"{count} labels: {median_ms(count, False):.3f} ms{with_cudnn}")


if __name__ == "__main__":
    main()
