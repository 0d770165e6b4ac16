"""What the tests of the Python package share. A class for the GPU repeats one for the CPU."""

import os
import unittest

import torch

torch.set_num_threads(min(2, torch.get_num_threads()))

needs_gpu = unittest.skipUnless(
    torch.cuda.is_available() or os.environ.get("TRAINER_REQUIRE_GPU") == "1", "there is no GPU"
)

# By relative norm, as in tests/contract.
TOLERANCES = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 2e-2}
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def leaves(result):
    """The tensors of a module's result: the output, then the final states."""
    output, last = result
    return [
        output.data if isinstance(output, tuple) else output,
        *(last if isinstance(last, tuple) else [last]),
    ]


class Case(unittest.TestCase):
    device = "cpu"

    def setUp(self):
        torch.manual_seed(0)
        self.allow_tf32(False)
        self.addCleanup(self.allow_tf32, True)

    def allow_tf32(self, allowed):
        torch.backends.cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"

    def randn(self, *shape, **options):
        return torch.randn(*shape, device=self.device, **options)

    def assert_close(self, found, expected, tolerance=TOLERANCES["fp32"], names=None):
        """Of two lists of tensors."""
        self.assertEqual(len(found), len(expected))
        for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            name = names[index] if names else f"tensor {index}"
            self.assertEqual(ours.shape, theirs.shape, name)
            ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
            self.assertLessEqual((ours - theirs).norm().item(), tolerance * theirs.norm().item(), name)
