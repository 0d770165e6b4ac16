"""onnx_layers.py LIBRARY: holds each layer's ONNX form against our results, through the C interface.

Needs numpy, onnx and onnxruntime. Prints the largest difference of each model.
"""

import ctypes as c
import json
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime

TOLERANCE = 1e-4
LENGTHS = np.array([4, 9, 0, 1], np.int32)
library = c.CDLL(sys.argv[1])
library.trainer_last_error.restype = c.c_char_p
random = np.random.default_rng(1)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": [("size", c.c_size_t), *fields.items()]})


POINTER, TEXT, INT = c.c_void_p, c.c_char_p, c.c_int32
Options = struct(device=TEXT)
Sequences = struct(
    values=POINTER,
    lengths=POINTER,
    steps=INT,
    batch=INT,
    features=INT,
    on_device=INT,
    name=TEXT,
    next=POINTER,
)
Output = struct(name=TEXT, values=POINTER, count=c.c_size_t, lengths=POINTER, next=POINTER)
Info = struct(name=TEXT, count=c.c_size_t)


def call(name, *arguments):
    assert getattr(library, f"trainer_{name}")(*arguments) == 0, library.trainer_last_error()


def make_model(layers):
    """With random weights, since some start as zeros or ones."""
    context, model, count = POINTER(), POINTER(), INT()
    call("context_create", c.byref(Options(c.sizeof(Options), b"cpu")), c.byref(context))
    call("model_create", context, c.c_uint64(1), c.byref(model))
    for description in layers:
        call("model_add", model, json.dumps(description).encode())
    call("model_tensor_count", model, c.byref(count))
    for index in range(count.value):
        info = Info(c.sizeof(Info))
        call("model_tensor_info", model, index, c.byref(info))
        values = random.uniform(-1, 1, info.count).astype(np.float32)
        call("model_set_tensor", model, info.name, POINTER(values.ctypes.data), c.c_size_t(info.count))
    return model


def predict(model, fields, name):
    chain = []
    for field, values in reversed(fields.items()):
        lengths = LENGTHS.ctypes.data if len(values) > 1 else None
        following = c.addressof(chain[-1]) if chain else None
        shape = (*values.shape, 0)[:3]
        chain.append(
            Sequences(c.sizeof(Sequences), values.ctypes.data, lengths, *shape, 0, field.encode(), following)
        )
    shape = (INT * 3)()
    call("model_output_shape", model, c.byref(chain[-1]), name.encode(), shape)
    result = np.empty(tuple(shape), np.float32)
    output = Output(c.sizeof(Output), name.encode(), result.ctypes.data, result.size)
    call("model_predict_all", model, c.byref(chain[-1]), c.byref(output))
    return result


def agrees(name, *layers, **widths):
    """`widths` are those of further fields, with a value for each sequence."""
    fields = {"input": random.normal(size=(9, 4, 3)).astype(np.float32)}
    fields["input"][np.arange(9)[:, None] >= LENGTHS] = np.nan
    fields |= {field: random.normal(size=(1, 4, width)).astype(np.float32) for field, width in widths.items()}
    model = make_model(layers)
    with tempfile.TemporaryDirectory() as folder:
        call("model_export", model, b"onnx", f"{folder}/model.onnx".encode())
        onnx.checker.check_model(f"{folder}/model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    assert names[0] == "output", names
    differences = []
    for output, theirs in zip(names, session.run(names, fields | {"lengths": LENGTHS}), strict=True):
        ours = predict(model, fields, output)
        assert theirs.shape == ours.shape and np.any(ours), (name, output, theirs.shape, ours.shape)
        differences.append(np.max(np.abs(theirs - ours) / np.maximum(1, np.abs(ours))))
    passed = np.max(differences) <= TOLERANCE  # a NaN fails
    print(f"{'ok  ' if passed else 'FAIL'} {np.max(differences):.1e}  {name}: {', '.join(names)}", flush=True)
    return passed


def layer(name, *children, **options):
    return {"type": name, **options, **({"children": children} if children else {})}


def conv(**options):
    return layer("conv1d", input=3, output=2, **options)


linear, last = layer("linear", input=3, output=3), layer("final_state")
both_ways = layer("gru", input=3, hidden=3, bidirectional=True)
stack = {"input": 3, "hidden": 4, "layers": 2, "bidirectional": True, "final_state": "last"}
knob = layer("sequential", layer("input", field="knob"), layer("repeat"))
verdicts = [
    *(agrees(kind, layer("activation", kind=kind)) for kind in ("relu", "tanh", "sigmoid", "gelu")),
    agrees("layer_norm", layer("layer_norm", width=3)),
    agrees("strided", conv(kernel=3, stride=2, padding=1), layer("lstm", input=2, hidden=2), last),
    agrees("dilated", conv(kernel=2, dilation=3)),
    agrees("causal", conv(kernel=3, dilation=2, causal=True)),
    agrees("slice", both_ways, layer("activation", kind="tanh"), layer("slice", first=2, count=3), last),
    agrees("reverse", layer("reverse")),
    agrees("repeat", layer("mean_pool"), layer("repeat")),
    agrees("repeat 5 times", last, layer("repeat", steps=5)),
    agrees("knob", layer("concat", linear, knob), knob=2),
    agrees("attention_pool", layer("attention_pool", width=3)),
    agrees("sum", layer("sum", linear, layer("reverse"), linear)),
    agrees("residual", both_ways, layer("residual", layer("layer_norm", width=6)), last),
    agrees(
        "heads",
        layer("output", field="x"),
        linear,
        layer("output", field="y"),
        layer("input", field="x"),
        last,
    ),
    agrees("LSTM states", layer("lstm", initial_state="first", **stack), first=32),
    agrees("GRU states", layer("gru", initial_state="first", **stack), first=16),
    agrees("projected state", layer("lstm", projection=2, **stack)),
    agrees(
        "encoder and decoder",
        layer("lstm", **stack),
        layer("input"),
        layer("lstm", initial_state="last", **stack),
    ),
]
print(f"onnx_layers: {sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
sys.exit(not all(verdicts))
