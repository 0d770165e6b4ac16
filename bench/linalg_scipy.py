"""Times SciPy on the work of `trainer bench linalg --device cpu`: linalg_scipy.py [N [float32|float64]]."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from scipy import linalg  # type: ignore[import-untyped]


def median_ms(work: Callable[[], object]) -> float:
    """The median over about a second of calls, after one to warm up."""
    work()
    times: list[float] = []
    while sum(times) < 1000:
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
    dtype = np.dtype(sys.argv[2] if len(sys.argv) > 2 else "float32")
    random = np.random.default_rng(0)
    a = np.asfortranarray(random.uniform(-1, 1, (n, n)).astype(dtype))
    b = random.uniform(-1, 1, (n, 1)).astype(dtype)
    definite = a.copy(order="F")
    np.fill_diagonal(definite, n + 1)
    cases: dict[str, Callable[[], object]] = {
        "cholesky": lambda: linalg.cholesky(definite, lower=True),
        "cholesky_solve": lambda: linalg.cho_solve((definite, True), b),
        "lu_solve": lambda: linalg.lu_solve(linalg.lu_factor(a), b),
        "qr": lambda: linalg.qr(a, mode="economic"),
        "least_squares": lambda: linalg.lstsq(a, b),
        "symmetric_eigen": lambda: linalg.eigh(a, driver="evd"),
        "svd": lambda: linalg.svd(a, full_matrices=False),
    }
    for name, work in cases.items():
        print(f"{name:16} {dtype} n {n}: {median_ms(work):9.1f} ms", flush=True)


if __name__ == "__main__":
    main()
