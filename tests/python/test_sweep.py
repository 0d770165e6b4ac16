"""Seeded draws of every option, against torch.nn in float64: outputs, states and every gradient."""

import contextlib
import copy
import os
import random
import warnings

import libtrainer.torch
import torch
from support import DTYPES, TOLERANCES, Case, leaves, needs_gpu
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

DRAWS = int(os.environ.get("TRAINER_DRAWS", "60"))


def in_pieces(module, x, first, lengths, resets):
    """What lengths and resets mean: torch.nn on each piece of each sequence alone. x is time-major."""
    is_reverse = (torch.arange(len(first[0])) % 2 == 1)[:, None] & module.bidirectional
    outputs, lasts = [], []
    for sequence, length in enumerate(lengths):
        given = [state[:, sequence] for state in first]
        flagged = [time for time in range(length) if resets[time, sequence]]
        starts = sorted({0, *flagged}) if length else []
        rows, last = [], given
        for start, end in zip(starts, [*starts[1:], length], strict=False):
            takes_given = torch.where(is_reverse, end == length, start not in flagged)
            state = [part * takes_given for part in given]
            y, *after = leaves(module(x[start:end, sequence], tuple(state) if len(state) == 2 else state[0]))
            rows.append(y)
            last = [old.where(is_reverse & (start > 0), new) for old, new in zip(last, after, strict=True)]
        width = (module.proj_size or module.hidden_size) * (1 + module.bidirectional)
        outputs.append(torch.cat([*rows, x.new_zeros(len(x) - length, width)]))
        lasts.append(last)
    return [torch.stack(outputs, 1), *(torch.stack(parts, 1) for parts in zip(*lasts, strict=True))]


class Draw:
    """One case. Its numbers are exact in the type under test, and time-major."""

    def __init__(self, seed, dtype, hidden_sizes):
        self.random = choices = random.Random(seed)
        torch.manual_seed(seed)

        def flip(chance=0.5):
            return choices.random() < chance

        self.kind = choices.choice([nn.LSTM, nn.GRU])
        hidden = choices.choice(hidden_sizes)
        self.options = dict(
            input_size=choices.choice([1, 5, 16, 100]),
            hidden_size=hidden,
            num_layers=choices.randint(1, 3),
            bias=flip(0.7),
            batch_first=flip(),
            bidirectional=flip(),
        )
        if self.kind is nn.LSTM and flip(0.25):
            self.options["proj_size"] = choices.randrange(4, hidden)
        self.form = choices.choice(["padded", "strided", "unbatched", "lengths", "sorted", "unsorted"])
        self.has_first, self.has_resets, self.recompute = flip(), flip(0.35), flip(0.25)
        self.steps, self.batch = (
            choices.randint(2, 9),
            1 if self.form == "unbatched" else choices.randint(1, 9),
        )
        self.lengths = [self.steps] * self.batch
        if self.form in ("lengths", "sorted", "unsorted"):
            shortest = 0 if self.form == "lengths" else 1
            self.lengths[1:] = [choices.randint(shortest, self.steps) for _ in range(self.batch - 1)]
            choices.shuffle(self.lengths)
        if self.form == "sorted":
            self.lengths.sort(reverse=True)
        self.resets = torch.rand(self.steps, self.batch) < (0.3 if self.has_resets else 0)

        self.module = self.kind(**self.options).to(dtype).double()
        cells = self.module.num_layers * (1 + self.module.bidirectional)
        widths = [self.module.proj_size or hidden, hidden][: 2 if self.kind is nn.LSTM else 1]
        self.x = torch.randn(self.steps, self.batch, self.module.input_size).to(dtype).double()
        self.first = [torch.randn(cells, self.batch, w).to(dtype).double() * self.has_first for w in widths]
        # The loss takes the output, a final state, or all. Tensors are frozen at random.
        self.used = choices.choice([[0], [1], [len(widths)], *[list(range(1 + len(widths)))] * 3])
        self.learns_x, self.learns_first = flip(0.8), self.has_first and flip(0.8)
        for weight in list(self.module.parameters())[1:]:
            weight.requires_grad_(flip(0.9))
        if self.learns_x and flip(0.1):
            self.module.requires_grad_(False)

    def __str__(self):
        hidden = ("random", "module", "x", "first", "resets")
        return str({name: value for name, value in vars(self).items() if name not in hidden})

    def inputs(self, device, dtype):
        x = self.x.to(device, dtype, copy=True).requires_grad_(self.learns_x)
        return x, [s.to(device, dtype, copy=True).requires_grad_(self.learns_first) for s in self.first]

    def call(self, module, x, first):
        """Gives the input in this case's form, and brings the results back to time-major."""
        extra = {"resets": self.resets.to(x.device)} if self.has_resets else {}
        batch_first = module.batch_first and self.form != "unbatched"
        if self.form == "lengths":
            padding = torch.arange(self.steps)[:, None, None] >= torch.tensor(self.lengths)[:, None]
            x = x.masked_fill(padding.to(x.device), torch.nan)
            extra["lengths"] = self.random.choice([self.lengths, torch.tensor(self.lengths, device=x.device)])
        if batch_first:
            x = x.transpose(0, 1).contiguous()
            extra.update({"resets": extra["resets"].T} if self.has_resets else {})
        if self.form == "strided":
            x, *first = (torch.stack([t, t], -1)[..., 1] for t in (x, *first))
        elif self.form == "unbatched":
            x, *first = (t[:, 0] for t in (x, *first))
            extra.update({"resets": extra["resets"][:, 0]} if self.has_resets else {})
        elif self.form in ("sorted", "unsorted"):
            x = pack_padded_sequence(x, self.lengths, batch_first, enforce_sorted=self.form == "sorted")

        hx = (tuple(first) if len(first) == 2 else first[0]) if self.has_first else None
        result = module(x, hx, **extra)
        y, *last = leaves(result)
        if isinstance(x, PackedSequence):
            y = pad_packed_sequence(result[0], batch_first)[0]
        if self.form == "unbatched":
            return [t[:, None] for t in (y, *last)]
        return [y.transpose(0, 1) if batch_first else y, *last]

    def with_gradients(self, module, x, first, results, dtype):
        """The results and all gradients, by name."""
        named = {"x": x, **dict(zip(["h_0", "c_0"], first, strict=False)), **dict(module.named_parameters())}
        named = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        generator = torch.Generator().manual_seed(1)
        used = [results[index] for index in self.used]
        given = [torch.randn(t.shape, generator=generator).to(dtype).to(t) for t in used]
        gradients = torch.autograd.grad(used, list(named.values()), given, materialize_grads=True)
        names = ["y", "h_n", "c_n"][: len(results)] + [f"gradient of {name}" for name in named]
        return dict(zip(names, [*results, *gradients], strict=True))

    def expected(self, dtype):
        x, first = self.inputs("cpu", torch.float64)
        if self.has_resets or self.form == "lengths":
            results = in_pieces(self.module, x, first, self.lengths, self.resets)
        else:
            results = self.call(self.module, x, first)
        return self.with_gradients(self.module, x, first, results, dtype)


class Sweep(Case):
    hidden_sizes = (7, 16, 33)

    def sweep(self, first_seed, draws, precision, weight_dtype=None, autocast=False, dtype=None):
        dtype = dtype or DTYPES[precision]
        weight_dtype = weight_dtype or dtype
        for seed in range(first_seed, first_seed + draws):
            draw = Draw(seed, dtype, self.hidden_sizes)
            with self.subTest(seed=seed, case=str(draw)), warnings.catch_warnings():
                warnings.filterwarnings("error", "libtrainer")  # the library must not pass the work on
                module = copy.deepcopy(draw.module).to(self.device, weight_dtype)
                libtrainer.torch.convert(module, recompute=draw.recompute)
                x, first = draw.inputs(self.device, weight_dtype)
                with torch.autocast(self.device, dtype) if autocast else contextlib.nullcontext():
                    results = draw.call(module, x, first)
                    with torch.no_grad():
                        inferred = draw.call(module, x, first)
                self.assertEqual({result.dtype for result in results}, {dtype})
                found, expected = draw.with_gradients(module, x, first, results, dtype), draw.expected(dtype)
                self.assertEqual(list(found), list(expected))
                tolerance = TOLERANCES[precision]
                self.assert_close(list(found.values()), list(expected.values()), tolerance, list(found))
                self.assert_close(inferred, list(expected.values())[: len(results)], tolerance)

    def test_fp32(self):
        self.sweep(0, DRAWS, "fp32")

    def test_bf16(self):
        self.sweep(1000, DRAWS // 4, "bf16")

    def test_fp16(self):
        self.sweep(2000, DRAWS // 4, "fp16")

    def test_autocast_to_bf16(self):
        self.sweep(3000, DRAWS // 4, "bf16", torch.float32, autocast=True)

    def test_autocast_to_fp16(self):
        self.sweep(4000, DRAWS // 4, "fp16", torch.float32, autocast=True)

    def test_float64_goes_to_pytorch(self):
        self.sweep(5000, DRAWS // 3, "fp32", dtype=torch.float64)


@needs_gpu
class SweepOnGpu(Sweep):
    device = "cuda"
    hidden_sizes = (7, 33, 64, 72, 130, 256)

    def test_tf32(self):
        self.allow_tf32(True)
        self.sweep(6000, DRAWS // 4, "tf32")
