"""frameworks.py BIN: holds the exports against PyTorch and ONNX Runtime. BIN is the build's bin/.

Needs numpy, torch, safetensors, onnx and onnxruntime. Prints the largest difference of each comparison.
"""

import datetime
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

BIN = Path(sys.argv[1]).resolve()
TORCH_TOLERANCE, ONNX_TOLERANCE = 1e-5, 1e-4
random = np.random.default_rng(1)
verdicts = []


def compare(name, theirs, ours, tolerance):
    """The difference is absolute, or relative where values are above 1. A NaN fails."""
    theirs, ours = np.asarray(theirs, np.float64), np.asarray(ours, np.float64)
    assert theirs.size == ours.size > 0 and np.any(ours), (name, theirs.shape, ours.shape)
    difference = np.max(np.abs(theirs.ravel() - ours.ravel()) / np.maximum(1, np.abs(ours.ravel())))
    verdicts.append(difference <= tolerance)
    print(f"{'ok  ' if verdicts[-1] else 'FAIL'} {difference:.1e}  {name}", flush=True)


class Run:
    """A model that the program has trained for long enough to move its weights."""

    def __init__(self, name, options, data=None):
        self.name, self.folder = name, Path(tempfile.mkdtemp(dir=SCRATCH))
        self.data = ["--data", self.folder / data[0]] if data else []
        if data:
            self.data[1].write_bytes(data[1] if isinstance(data[1], bytes) else data[1].encode())
        self.model = self.folder / "run" / "model.safetensors"
        self.trainer("--epochs", 3, "--lr", 0.02, "--out", self.model.parent, *options.split(), *self.data)
        with safetensors.safe_open(self.model, "np") as file:
            self.state = json.loads(file.metadata()["task.state"])

    def trainer(self, *arguments):
        command = [BIN / "trainer", *map(str, arguments), "--json", "--quiet"]
        device = [] if arguments[0] == "export" else ["--device", "cpu", "--threads", "1"]
        run = subprocess.run(command + device, capture_output=True, text=True, check=False)
        assert run.returncode == 0, (self.name, run.stderr)
        return json.loads(run.stdout)

    def export(self, form):
        self.trainer("export", self.model.parent, "--format", form, "--output", self.folder / form)
        return self.folder / form

    def outputs(self, batch, *weights, model=None):
        """Of our network, for fields as the layers take them."""
        safetensors.numpy.save_file(batch, self.folder / "batch")
        command = [BIN / "predict_tensors", model or self.model, self.folder / "batch", *weights]
        return np.frombuffer(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, np.float32)

    def predictions(self, *columns):
        rows = self.trainer("predict", self.model, *self.data)["predictions"]
        return np.array([[row[column] for column in columns] for row in rows])

    def onnx(self, batch):
        file = self.export("onnx")
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        assert {entry.name for entry in session.get_inputs()} == set(batch), self.name
        assert json.loads(session.get_modelmeta().custom_metadata_map["task.state"]) == self.state
        return session.run(["output"], batch)[0]


def is_real(lengths, steps):
    return np.arange(steps)[:, None] < lengths


def words(symbols, lengths, steps, spelled):
    """Random ids, with padding that is out of range."""
    lengths = np.array(lengths, np.int32)
    real = is_real(lengths, steps)
    batch = {"input": np.where(real, random.integers(symbols, size=real.shape), 10**6), "lengths": lengths}
    if spelled:
        letters = random.integers(256, size=(*real.shape, 6))
        letters[np.arange(6) == random.integers(1, 7, size=(*real.shape, 1))] = -1
        batch["letters"] = np.where(real[..., None], letters, 10**6)
    return {name: values.astype(np.int32) for name, values in batch.items()}


class Tagger(torch.nn.Module):
    """The tag task without spellings, as PyTorch's user would write it."""

    def __init__(self, state, cell, **options):
        super().__init__()
        self.embedding = torch.nn.Embedding(len(state["words"]) + 1, 6)
        self.recurrent = cell(6, 11, **options)
        width = options.get("proj_size", 11) * (2 if options.get("bidirectional") else 1)
        self.head = torch.nn.Linear(width, len(state["tags"]))

    @torch.no_grad()
    def forward(self, batch):
        real = torch.from_numpy(is_real(batch["lengths"], len(batch["input"])))
        vectors = self.embedding(torch.from_numpy(batch["input"]) * real)
        packed = torch.nn.utils.rnn.pack_padded_sequence(vectors, batch["lengths"], enforce_sorted=False)
        output, _ = torch.nn.utils.rnn.pad_packed_sequence(self.recurrent(packed)[0], total_length=len(real))
        return self.head(output) * real[..., None]


def check_stack(options, cell, **torch_options):
    run = Run(f"tag {options}", f"{options} --spelling 0 --embedding 6 --hidden 11")
    symbols = len(run.state["words"]) + 1
    batch = words(symbols, [4, 9, 1, 7, 9], 10, spelled=False)

    module = Tagger(run.state, cell, **torch_options)
    module.load_state_dict(safetensors.torch.load_file(run.export("torch")), strict=True)
    compare(f"to PyTorch: {run.name}", module(batch), run.outputs(batch), TORCH_TOLERANCE)

    # New weights, inside a larger model that has tensors of kinds that we don't.
    module = Tagger(run.state, cell, **torch_options)
    whole = torch.nn.ModuleDict({"tagger": module, "norm": torch.nn.BatchNorm1d(3), "other": cell(2, 3)})
    file = run.folder / "state_dict"
    safetensors.torch.save_file(whole.state_dict(), file)
    compare(f"from PyTorch: {run.name}", module(batch), run.outputs(batch, file, "tagger."), TORCH_TOLERANCE)
    tuned = run.folder / "tuned"
    run.trainer("--from", file, "--from-prefix", "tagger.", "--epochs", 1, "--lr", 1e-30, "--out", tuned)
    ours = run.outputs(batch, model=tuned / "model.safetensors")
    compare(f"--from PyTorch: {run.name}", module(batch), ours, TORCH_TOLERANCE)

    batch = words(symbols, [3, 0, 40, 17], 40, spelled=False)
    compare(f"ONNX: {run.name}", run.onnx(batch), run.outputs(batch), ONNX_TOLERANCE)


def check_words():
    run = Run("tag with spellings", "--embedding 6 --spelling 5 --hidden 11")
    for lengths, steps in ([5, 0, 12, 1], 13), ([1], 1):
        batch = words(len(run.state["words"]) + 1, lengths, steps, spelled=True)
        compare(f"ONNX: {run.name}, lengths {lengths}", run.onnx(batch), run.outputs(batch), ONNX_TOLERANCE)

    text = "the quick brown fox jumps over the lazy dog\n" * 200
    run = Run("lm", "--task lm --hidden 12 --layers 2 --batch 4 --window 16", ("text.txt", text))
    batch = words(len(run.state["alphabet"]) + 1, [30, 8], 30, spelled=False)
    compare("ONNX: lm", run.onnx(batch), run.outputs(batch), ONNX_TOLERANCE)

    text = "label,text\n" + "".join(
        f"{'ab'[i % 2]},we say {['yes', 'no'][i % 2]} to w{i}\n" for i in range(60)
    )
    run = Run("classify text", "--task classify --target label --text text --hidden 9", ("texts.csv", text))
    batch = words(len(run.state["words"]) + 1, [6, 0, 2], 7, spelled=False)
    compare("ONNX: classify text", run.onnx(batch), run.outputs(batch), ONNX_TOLERANCE)


class Table:
    """Hourly series with a column far from 0, a tiny one, one of categories, and targets of each kind."""

    def __init__(self, lengths):
        self.lengths = np.array(lengths, np.int32)
        shape = max(lengths), len(lengths)
        hours = np.arange(shape[0])[:, None] + np.zeros(shape)
        self.time = 1_700_000_000 // 3600 * 3600 + 3600 * hours
        numbers = {"far": 1000 + random.normal(size=shape), "tiny": 1e-3 * random.normal(size=shape)}
        numbers["y"] = 50 + 9 * np.sin(hours / 4) + 2 * numbers["far"] - 2000
        numbers["z"] = np.cumsum(random.normal(size=shape), axis=0)
        numbers["total"] = np.tile(numbers["y"][0], (shape[0], 1))
        self.columns = {name: values.astype(np.float32) for name, values in numbers.items()}
        self.columns["colour"] = random.choice(["red", "green", "blue"], size=shape)
        self.columns["word"] = np.tile(random.choice(["ab", "ba", "abc"], size=shape[1]), (shape[0], 1))

    def run(self, name, options):
        lines = ["id,date," + ",".join(self.columns)]
        for b, length in enumerate(self.lengths):
            for t in range(length):
                date = datetime.datetime.fromtimestamp(self.time[t, b], datetime.timezone.utc)  # noqa: UP017
                cells = (str(values[t, b]) for values in self.columns.values())
                lines.append(f"s{b},{date:%Y-%m-%d %H:%M:%S}," + ",".join(cells))
        return Run(name, f"--id id --time date --hidden 10 {options}", ("table.csv", "\n".join(lines)))

    def inputs(self, run):
        """The model's columns in original units, with NaN in the padding."""
        encoder, columns = run.state["input"], []
        for name, categories in zip(encoder["columns"]["names"], encoder["categories"], strict=True):
            values = self.columns[name]
            columns.append(np.vectorize(categories.index)(values) if categories else values)
        values = np.stack(columns, axis=2).astype(np.float32)
        values[~is_real(self.lengths, len(values))] = np.nan
        return {"input": values, "lengths": self.lengths}


def check_tables():
    table = Table(random.integers(6, 20, size=40).tolist())
    features = "--features far,colour,tiny"

    for extra in "--whiten", "--model gru", "--convolutions 1":
        run = table.run(f"classify {extra}", f"--task classify --target word {features} {extra}")
        scores = torch.from_numpy(run.onnx(table.inputs(run))[0])
        ours = run.predictions("label", "probability")
        classes = [run.state["labels"].index(label) for label in ours[:, 0]]
        compare(f"ONNX: {run.name}", scores.softmax(1)[range(len(ours)), classes], ours[:, 1], ONNX_TOLERANCE)

    run = table.run("regress a value a step", f"--task regress --target y,z {features} --model lstm")
    theirs = run.onnx(table.inputs(run))
    theirs = theirs.swapaxes(0, 1)[is_real(table.lengths, len(theirs)).T]
    compare(f"ONNX: {run.name}", theirs, run.predictions("y", "z"), ONNX_TOLERANCE)

    run = table.run("regress a value a sequence", f"--task regress --target total {features}")
    assert not run.state["per_step"]
    compare(f"ONNX: {run.name}", run.onnx(table.inputs(run)), run.predictions("total"), ONNX_TOLERANCE)


def check_ctc():
    features = (20 + 5 * random.normal(size=(30, 15, 3))).astype(np.float32)
    lengths = random.integers(8, 16, size=30).astype(np.int32)
    file = io.BytesIO()
    np.savez(
        file, features=features, lengths=lengths, transcripts=random.choice(["ab", "ba", "abc"], size=30)
    )
    run = Run("ctc", "--task ctc --hidden 10", ("speech.npz", file.getvalue()))
    batch, scaler = (
        {"input": features.swapaxes(0, 1).copy(), "lengths": lengths},
        run.state["input"]["columns"],
    )
    scaled = ((batch["input"] - np.array(scaler["means"])) / scaler["deviations"]).astype(np.float32)
    compare("ONNX: ctc", run.onnx(batch), run.outputs({**batch, "input": scaled}), ONNX_TOLERANCE)


def check_forecasts():
    table = Table([200, 200, 200])
    daily = 100 + 30 * np.sin(table.time * 2 * np.pi / 86400) + table.columns["z"]
    table.columns["daily"] = daily.astype(np.float32)
    window, horizon = 12, 5
    for targets, features, extra in (
        (["y", "z"], "y,z,far,colour", "--model bilstm"),
        (["y"], "y", "--loss mse"),
        (["daily"], "daily,far,tiny,colour", "--future tiny,colour --quantiles 0.1,0.45,0.9"),
    ):
        options = f"--target {','.join(targets)} --features {features} {extra}"
        ahead = horizon if "--future" in extra else 0
        if ahead:
            table.columns[targets[0]][-ahead:] = np.nan
        steps = f"--window {window} --horizon {horizon}"
        run = table.run(f"forecast {options}", f"--task forecast {steps} {options}")
        assert run.state["seasons"] and (run.state["period"] == 24 or not ahead)
        end = len(table.time) - ahead
        first = end - window - (run.state["period"] if run.state["period"] > 1 else 0)
        history = np.stack([table.columns[name] for name in targets], axis=2)
        batch = {"history": history[first:end], "time": table.time[end - window : end]}
        if run.state["input"]["categories"]:
            batch["input"] = table.inputs(run)["input"][first:]
        names = [f"daily_q{level}" for level in (0.1, 0.45, 0.5, 0.9)] if ahead else targets
        compare(f"ONNX: {run.name}", run.onnx(batch).swapaxes(0, 1), run.predictions(*names), ONNX_TOLERANCE)


with tempfile.TemporaryDirectory() as SCRATCH:
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")
    torch.manual_seed(1)
    torch.set_num_threads(1)
    stacked = {"num_layers": 3, "bidirectional": True}
    check_stack("--model lstm --layers 1", torch.nn.LSTM)
    check_stack("--model bilstm --layers 3", torch.nn.LSTM, **stacked)
    check_stack("--model bilstm --layers 3 --projection 4", torch.nn.LSTM, proj_size=4, **stacked)
    check_stack("--model gru --layers 2", torch.nn.GRU, num_layers=2)
    check_stack("--model bigru --layers 3", torch.nn.GRU, **stacked)
    check_words()
    check_tables()
    check_ctc()
    check_forecasts()
print(f"frameworks: {sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
sys.exit(not all(verdicts))
