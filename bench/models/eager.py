"""Times the steps of main.cpp in eager PyTorch on a GPU, at each precision, and prints the fastest.

The batch lies on the GPU already. `padded` runs the LSTMs over the padding too, which is quicker than packing
though a bidirectional layer then gives other results.
"""

import statistics
import time

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

SEQUENCES = 32


def ragged(steps: int, features: int) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([steps - b * steps // (2 * SEQUENCES) for b in range(SEQUENCES)])
    real = (torch.arange(steps)[:, None] < lengths)[..., None]
    return (torch.randn(steps, SEQUENCES, features) * real).cuda(), lengths


class Speech(nn.Module):  # type: ignore[misc]
    def __init__(
        self, packs: bool, steps: int, bands: int, hidden: int, layers: int, classes: int, labels: int
    ):
        super().__init__()
        self.packs = packs
        self.x, lengths = ragged(steps, bands)
        self.lengths, self.counts = (lengths + 1) // 2, torch.full((SEQUENCES,), labels)
        self.target = torch.randint(1, classes, (SEQUENCES, labels)).cuda()
        self.conv, self.norm = nn.Conv1d(bands, hidden, 5, 2, 2), nn.LayerNorm(hidden)
        self.lstm, self.head = (
            nn.LSTM(hidden, hidden, layers, bidirectional=True),
            nn.Linear(2 * hidden, classes),
        )

    def forward(self) -> Tensor:
        x = self.norm(functional.gelu(self.conv(self.x.permute(1, 2, 0))).permute(2, 0, 1))
        y = self.lstm(rnn.pack_padded_sequence(x, self.lengths) if self.packs else x)[0]
        scores = self.head(rnn.pad_packed_sequence(y)[0] if self.packs else y).float().log_softmax(2)
        return functional.ctc_loss(scores, self.target, self.lengths, self.counts)


class Autoencoder(nn.Module):  # type: ignore[misc]
    """Its layers are one-way, so it is exact without packing."""

    def __init__(self) -> None:
        super().__init__()
        self.x, lengths = ragged(32, 1)
        steps = torch.arange(32)[:, None]
        self.real, self.count = (steps < lengths)[..., None].cuda(), int(lengths.sum())
        self.mirror = (lengths - 1 - steps).clamp(min=0)[..., None].cuda()
        self.encoder, self.code = nn.LSTM(1, 32), nn.Linear(32, 4)
        self.decoder, self.head = nn.LSTM(4, 32), nn.Linear(32, 1)

    def forward(self) -> Tensor:
        last = self.encoder(self.x.gather(0, self.mirror))[0].gather(0, self.mirror[:1].expand(1, -1, 32))
        y: Tensor = self.head(self.decoder(self.code(last).expand(32, -1, -1))[0])
        return ((y - self.x) * self.real).square().sum() / self.count


def milliseconds(model: nn.Module, precision: str) -> float:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast("cuda", half, enabled=half is not None):
                loss = model()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000 / 4)
    return statistics.median(times[1:])  # the first round warms up


def main() -> None:
    print(f"# PyTorch {torch.__version__}, {torch.cuda.get_device_name()}\nmodel,precision,ms_per_step")
    models: dict[str, nn.Module] = {"autoencoder": Autoencoder()}
    for suffix, packs in (" padded", False), ("", True):
        models["speech" + suffix] = Speech(packs, 96, 20, 64, 1, 9, 8)
        models["speech-large" + suffix] = Speech(packs, 800, 80, 320, 3, 32, 60)
    for name, model in models.items():
        best, precision = min((milliseconds(model.cuda(), p), p) for p in ("fp32", "tf32", "bf16", "fp16"))
        print(f"{name},{precision},{best:.3f}", flush=True)


if __name__ == "__main__":
    main()
