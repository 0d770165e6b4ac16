"""The custom operators, and torch.compile."""

import torch
import torch._inductor.config
from libtrainer.torch import GRU, LSTM
from support import Case, leaves, needs_gpu
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class Calls(TorchDispatchMode):
    """Notes the arguments of the library's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "libtrainer":
            self.seen.append((operator, torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, args)))
        return operator(*args, **(kwargs or {}))


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = LSTM(4, 8, 2, dropout=0.5, batch_first=True, bidirectional=True)
        self.gru = GRU(16, 5, batch_first=True)

    def forward(self, x, lengths, resets):
        y, (h, _) = self.lstm(x, lengths=lengths)
        return leaves(self.gru(y, h[:1, :, :5], resets=resets))


class Compiler(Case):
    # Inductor on the CPU spends its time in the C++ compiler, on code that isn't ours.
    backend = "aot_eager"

    def setUp(self):
        super().setUp()
        torch.compiler.reset()

    def arguments(self, batch, steps):
        lengths = torch.randint(1, steps + 1, (batch,), device=self.device)
        return self.randn(batch, steps, 4), lengths, self.randn(batch, steps) > 1

    def test_opcheck(self):
        # A reserve has gaps that nothing writes. In this mode, PyTorch fills new memory.
        torch.use_deterministic_algorithms(True, warn_only=True)
        self.addCleanup(torch.use_deterministic_algorithms, False)
        model = Stacked().to(self.device)
        with Calls() as calls:
            model(*self.arguments(3, 5))[0].sum().backward()
        self.assertEqual(len(calls.seen), 4)
        for operator, arguments in calls.seen:
            learns = operator == torch.ops.libtrainer.rnn.default
            for tensor in torch.utils._pytree.tree_leaves(arguments):
                if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                    tensor.detach_().requires_grad_(learns)
            with self.subTest(operator):
                torch.library.opcheck(operator, arguments)

    def test_one_graph_serves_changing_shapes(self):
        model = Stacked().to(self.device)
        compiled = torch.compile(model, fullgraph=True, backend=self.backend)

        def results(run, arguments):
            torch.manual_seed(1)
            outputs = run(*arguments)
            loss = sum(output.square().sum() for output in outputs)
            return [*outputs, *torch.autograd.grad(loss, list(model.parameters()))]

        with torch._inductor.config.patch(fallback_random=True):  # or it draws other seeds
            for index, shape in enumerate([(3, 5), (2, 7), (6, 4), (7, 9)]):
                arguments = self.arguments(*shape)
                with torch.compiler.set_stance("fail_on_recompile" if index >= 2 else "default"):
                    self.assert_close(results(compiled, arguments), results(model, arguments))
        model.eval()
        with torch.no_grad():
            self.assert_close(compiled(*arguments), model(*arguments))

    def test_autocast_reaches_compiled_code(self):
        module, x = LSTM(4, 72, device=self.device), self.randn(5, 2, 4)
        results = []
        for run in (torch.compile(module, fullgraph=True, backend=self.backend), module):
            with torch.autocast(self.device, torch.bfloat16):
                y = run(x)[0]
            self.assertEqual(y.dtype, torch.bfloat16)
            results.append([y, *torch.autograd.grad(y, list(module.parameters()), torch.ones_like(y))])
        self.assert_close(*results, 0)


@needs_gpu
class CompilerOnGpu(Compiler):
    device = "cuda"
    backend = "inductor"
