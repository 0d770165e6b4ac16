"""Times ONNX Runtime on the work of bench-streaming: one 32-unit LSTM with carried state, on one thread.

Each call includes Python's cost of making it, which the row with the most steps per call amortises.
"""

import statistics
import time

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

HIDDEN = 32
SAMPLES = 4096


def lstm_model(streams: int, steps: int) -> bytes:
    random = np.random.default_rng(0)
    bound = HIDDEN**-0.5
    shapes = {"W": (1, 4 * HIDDEN, 1), "R": (1, 4 * HIDDEN, HIDDEN), "B": (1, 8 * HIDDEN)}
    state = (1, streams, HIDDEN)
    inputs = {"x": (steps, streams, 1), "h": state, "c": state}
    outputs = {"y": (steps, *state), "h_n": state, "c_n": state}
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["x", *shapes, "", "h", "c"], list(outputs), hidden_size=HIDDEN)],
        "lstm",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()],
        [
            numpy_helper.from_array(random.uniform(-bound, bound, shape).astype(np.float32), name)
            for name, shape in shapes.items()
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def median_ns_per_sample(streams: int, steps: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(lstm_model(streams, steps), options, ["CPUExecutionProvider"])
    blocks = list(np.sin(0.05 * np.arange(SAMPLES)).astype(np.float32).reshape(-1, steps, streams, 1))
    h = c = np.zeros((1, streams, HIDDEN), np.float32)
    times = []
    for _ in range(21):
        start = time.perf_counter_ns()
        for block in blocks:
            _, h, c = runtime.run(["y", "h_n", "c_n"], {"x": block, "h": h, "c": c})
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / SAMPLES


if __name__ == "__main__":
    print(f"# ONNX Runtime {onnxruntime.__version__}\nstreams,steps_per_call,ns_per_sample")
    for case in (1, 1), (1, 64), (1, SAMPLES), (16, 1):
        print(*case, round(median_ns_per_sample(*case)), sep=",")
