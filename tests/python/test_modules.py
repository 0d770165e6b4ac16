"""The modules as torch.nn's stand-ins, and under PyTorch's ways to train."""

import copy
import io
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import torch
from libtrainer.torch import GRU, LSTM, convert
from support import TOLERANCES, Case, leaves, needs_gpu
from torch import nn
from torch.utils.checkpoint import checkpoint

import libtrainer

PAIRS = [(LSTM, nn.LSTM), (GRU, nn.GRU)]


def gradients(module, x, run=None):
    """The output, and the gradients of the input and the weights."""
    module.zero_grad()
    x = x.detach().requires_grad_()
    y = (run or module)(x)[0]
    y.square().sum().backward()
    return [y, x.grad, *(weight.grad for weight in module.parameters())]


class Interface(Case):
    def test_attributes_and_first_weights_are_pytorchs(self):
        for ours, theirs in PAIRS:
            made = []
            for kind in (ours, theirs):
                torch.manual_seed(3)
                made.append(kind(4, 6, 2, False, True, 0.25, True, *([3] if ours is LSTM else [])))
            self.assertNotIsInstance(made[0], theirs)
            self.assertEqual(repr(made[0]), repr(made[1]))
            self.assertEqual(
                [name for name in dir(made[1]) if name[0] != "_" and not hasattr(made[0], name)], []
            )
            self.assertEqual(list(made[0].state_dict()), list(made[1].state_dict()))
            self.assert_close(list(made[0].parameters()), list(made[1].parameters()), 0)

    def test_a_state_dict_goes_both_ways(self):
        x = self.randn(5, 2, 4)
        for kinds in [*PAIRS, *(pair[::-1] for pair in PAIRS)]:
            source, target = (kind(4, 6, 2, bidirectional=True) for kind in kinds)
            target.load_state_dict(source.state_dict())
            self.assert_close(leaves(target(x)), leaves(source(x)))

    def test_convert_keeps_parameters_hooks_and_subclasses(self):
        class Own(nn.LSTM):
            pass

        shared = nn.GRU(4, 6).eval()
        normed = nn.utils.parametrizations.weight_norm(nn.LSTM(4, 6), "weight_hh_l0")
        model = nn.ModuleList([nn.Sequential(nn.LSTM(4, 6)), shared, shared, normed, Own(4, 6)])
        calls, parameters, x = [], list(model.parameters()), self.randn(5, 2, 4)
        shared.register_forward_hook(lambda *_: calls.append(1))
        expected = gradients(normed, x)

        self.assertIs(convert(model), model)
        self.assertEqual([type(model[0][0]), type(model[1]), type(model[4])], [LSTM, GRU, Own])
        self.assertEqual(list(map(id, model.parameters())), list(map(id, parameters)))
        self.assertFalse(model[2].training)
        model[2](x)
        self.assertEqual(calls, [1])
        self.assertIsInstance(normed, LSTM)
        self.assert_close(gradients(normed, x), expected)

    def test_copies_are_independent(self):
        module, x = LSTM(4, 6, precision="bf16"), self.randn(5, 2, 4)
        expected = leaves(module(x))
        saved = io.BytesIO()
        torch.save(module, saved)
        saved.seek(0)
        copies = [
            copy.deepcopy(module),
            pickle.loads(pickle.dumps(module)),
            torch.load(saved, weights_only=False),
        ]
        nn.init.zeros_(module.weight_ih_l0)
        for other in copies:
            self.assertEqual((type(other), other.precision), (LSTM, "bf16"))
            self.assert_close(leaves(other(x)), expected, 0)

    def test_16_bit_results_are_rounded_as_pytorch_rounds(self):
        for dtype in (torch.float16, torch.bfloat16):
            module = GRU(4, 64).to(dtype)
            x = self.randn(20, 16, 4).to(dtype)
            # The gradient of x spans the subnormal numbers and overflows.
            scales = 2.0 ** torch.linspace(-28, 15, 16)[:, None]
            dy = (self.randn(20, 16, 64).clamp(-1.9, 1.9) * scales).to(dtype)
            results = []
            for kind in (dtype, torch.float32):
                given = x.to(kind).requires_grad_()
                y = copy.deepcopy(module).to(kind)(given)[0]
                results.append([t.to(dtype) for t in (y, *torch.autograd.grad(y, given, dy.to(kind)))])
            torch.testing.assert_close(*results, rtol=0, atol=0)

            every_number = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(1, -1, 64)
            passed = module(torch.zeros(1, 1024, 4, dtype=dtype), every_number, lengths=[0] * 1024)[1]
            torch.testing.assert_close(passed, every_number, rtol=0, atol=0, equal_nan=True)

    def test_what_the_library_cannot_run_goes_to_pytorch(self):
        self.assertEqual(LSTM(4, 6, device="meta")(torch.empty(5, 2, 4, device="meta"))[0].shape, (5, 2, 6))
        module, x = GRU(4, 6), self.randn(5, 2, 4)
        self.assertEqual(module(x[:, :0])[0].shape, (5, 0, 6))
        expected = gradients(module, x)
        self.assert_close([torch.func.grad(lambda x: module(x)[0].square().sum())(x)], expected[1:2])

    def test_wrong_arguments_get_clear_errors(self):
        module, x, h = LSTM(4, 6), self.randn(5, 2, 4), self.randn(1, 2, 6)
        packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3])
        for error, message, call in [
            (RuntimeError, "4 features", lambda: module(x[..., :3])),
            (ValueError, "2D or 3D", lambda: module(x[None])),
            (ValueError, "convert one of them", lambda: module(x.half())),
            (RuntimeError, "the pair", lambda: module(x, h)),
            (RuntimeError, r"first c to be torch.float32 \[1, 2, 6\]", lambda: module(x, (h, h[:, :1]))),
            (RuntimeError, "3-D too", lambda: module(x, (h[0], h[0]))),
            (ValueError, "5 steps, not 6", lambda: module(x, lengths=[5, 6])),
            (ValueError, "2 integers", lambda: module(x, lengths=[5])),
            (ValueError, "2 integers", lambda: module(x, lengths=[5.0, 2.5])),
            (ValueError, "its own lengths", lambda: module(packed, lengths=[5, 3])),
            (ValueError, r"shape \[5, 2\]", lambda: module(x, resets=torch.zeros(2, 5))),
            (ValueError, "unknown precision", lambda: convert(module, precision="fp8")),
            (libtrainer.InvalidArgument, "layers must be from 1 to 256", lambda: GRU(4, 1, 257)(x)),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
        module.weight_hh_l0 = nn.Parameter(torch.zeros(24, 5))
        with self.assertRaisesRegex(RuntimeError, r"a weight to be torch.float32 \[24, 6\]"):
            module(x)


class Training(Case):
    def setUp(self):
        super().setUp()
        self.module = LSTM(4, 16, 2, dropout=0.5, bidirectional=True, device=self.device)
        self.x = self.randn(6, 3, 4)

    def seeded(self, run=None, seed=1):
        torch.manual_seed(seed)
        return gradients(self.module, self.x, run)

    def test_dropout_follows_the_seed_and_spares_the_last_layer(self):
        first = self.seeded()
        self.assertTrue((first[0] != 0).all())
        self.assertFalse(torch.equal(self.module(self.x)[0], first[0]))
        self.assertFalse(torch.equal(self.seeded(seed=2)[0], first[0]))
        self.assert_close(self.seeded(), first, 0)
        with torch.no_grad():
            torch.manual_seed(1)
            self.assert_close([self.module(self.x)[0]], first[:1])

        original = nn.LSTM(4, 16, 2, dropout=1, bidirectional=True).double()
        original.load_state_dict(self.module.state_dict())
        self.module.dropout = 1
        for training in (False, True):
            expected = gradients(original.train(training), self.x.cpu().double())
            self.assert_close(gradients(self.module.train(training), self.x), expected)

    def test_dropout_has_pytorchs_rate_scale_and_gradient(self):
        # The top layer gives tanh of its input, so its output shows the mask.
        module = GRU(4, 32, 2, dropout=0.25, device=self.device)
        with torch.no_grad():
            for weight in module.all_weights[1]:
                weight.zero_()
            module.bias_ih_l1[32:64] = -100
            module.weight_ih_l1[64:] = torch.eye(32)
        bottom = nn.GRU(4, 32).double()
        bottom.load_state_dict(module.state_dict(), strict=False)
        x = self.randn(20, 16, 4)
        found = gradients(module, x)
        kept = found[0].abs().cpu() > 1e-12
        self.assertAlmostEqual(kept.double().mean().item(), 0.75, delta=0.02)
        expected = gradients(bottom, x.cpu().double(), lambda x: [(bottom(x)[0] * kept / 0.75).tanh()])
        self.assert_close(found[: len(expected)], expected)

    def test_checkpointing_and_offloading_change_nothing(self):
        expected = self.seeded()
        for reentrant in (False, True):
            found = self.seeded(
                lambda x, r=reentrant: checkpoint(lambda x: self.module(x)[:1], x, use_reentrant=r)
            )
            self.assert_close(found, expected)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: t.to("cpu", copy=True), lambda t: t.to(self.device)
        ):
            self.assert_close(self.seeded(), expected, 0)

    def test_recomputation_keeps_less_for_the_same_gradients(self):
        self.x = self.randn(300, 8, 4)
        results, kept = [], []

        def note(tensor):
            kept[-1] += tensor.nbytes
            return tensor

        for self.module.recompute in (False, True):
            kept.append(0)
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                results.append(self.seeded())
        self.assert_close(*results)
        self.assertLess(kept[1], kept[0] / 2)

    def test_a_retained_graph_runs_again(self):
        loss = self.module(self.x)[0].square().sum()
        first = torch.autograd.grad(loss, list(self.module.parameters()), retain_graph=True)
        self.assert_close(torch.autograd.grad(loss, list(self.module.parameters())), first, 0)

    def test_state_carries_gradients_from_call_to_call(self):
        module = LSTM(4, 16, 2, device=self.device)

        def in_steps(x):
            state, outputs = None, []
            for row in x.split(2):
                y, state = module(row, state)
                outputs.append(y)
            return [torch.cat(outputs)]

        self.assert_close(gradients(module, self.x, in_steps), gradients(module, self.x))

    def test_a_second_derivative_is_refused(self):
        x = self.x.requires_grad_()
        (dx,) = torch.autograd.grad(self.module(x)[0].sum(), x, create_graph=True)
        with self.assertRaisesRegex(NotImplementedError, "no second derivative"):
            (dx.square().sum() + x.sum()).backward()

    def test_threads_share_a_module(self):
        self.module.eval()

        def work(x):
            return torch.autograd.grad(self.module(x)[0].square().sum(), self.module.weight_ih_l0)[0]

        inputs = [self.randn(steps, 3, 4) for steps in range(20, 36)]
        with ThreadPoolExecutor(4) as pool:
            self.assert_close(list(pool.map(work, inputs)), list(map(work, inputs)), 0)

    def test_a_gradient_scaler_skips_overflows_and_learns(self):
        module = GRU(4, 72, device=self.device)
        optimizer = torch.optim.Adam(module.parameters(), 0.02)
        scaler = torch.amp.GradScaler(self.device, init_scale=2.0**28)
        losses = []
        for _ in range(120):
            optimizer.zero_grad()
            with torch.autocast(self.device, torch.float16):
                loss = (module(self.x)[0].float() - self.x[..., :1].tanh()).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        self.assertEqual(losses[1], losses[0])
        self.assertLess(losses[-1], losses[0] / 10)

    def test_distributed_data_parallel_gets_every_gradient(self):
        expected = self.seeded()
        with tempfile.TemporaryDirectory() as folder:
            torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=0, world_size=1)
            try:
                parallel = nn.parallel.DistributedDataParallel(self.module, gradient_as_bucket_view=True)
                for _ in range(3):  # a missing gradient is noticed in the next step
                    self.assert_close(self.seeded(parallel), expected, 0)
            finally:
                torch.distributed.destroy_process_group()


@needs_gpu
class TrainingOnGpu(Training):
    device = "cuda"

    def test_a_converted_module_runs_on_cudnns_flat_weights(self):
        original, x = nn.GRU(5, 71, 2, bidirectional=True, device="cuda"), self.randn(6, 3, 5)
        expected = [tensor.clone() for tensor in gradients(original, x)]
        self.assert_close(gradients(convert(original, precision="bf16"), x), expected, TOLERANCES["bf16"])

    def test_a_graph_reads_new_data_lengths_and_seeds(self):
        # The fused engine in fp32 and in 16 bits, and cuDNN.
        for options in [
            {"hidden_size": 16},
            {"hidden_size": 128, "precision": "bf16"},
            {"hidden_size": 16, "proj_size": 8},
        ]:
            with self.subTest(options):
                module = LSTM(4, num_layers=2, dropout=0.5, bidirectional=True, device="cuda", **options)
                x, lengths = self.x.clone(), torch.tensor([6, 2, 4], device="cuda")

                def step(module=module, x=x, lengths=lengths):
                    return [t.detach() for t in gradients(module, x, lambda x: module(x, lengths=lengths))]

                step()
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    captured = step()
                for seed in (1, 2):
                    x.normal_()
                    lengths.copy_(lengths.roll(1))
                    torch.manual_seed(seed)
                    graph.replay()
                    torch.manual_seed(seed)
                    self.assert_close(captured, step(), 0)

    def test_replayed_passes_train_as_direct_ones_do(self):
        def train(graphs, options):
            torch.manual_seed(2)
            module = LSTM(
                8, num_layers=2, dropout=0.5, bidirectional=True, device="cuda", graphs=graphs, **options
            )
            optimizer = torch.optim.SGD(module.parameters(), 0.01)
            for step in range(24):
                if step % 8 == 0:  # the same addresses come back, in other allocations
                    torch.cuda.empty_cache()
                x = self.randn(6 + step % 2, 64, 8).to(module.weight_ih_l0)
                lengths = torch.randint(7, (64,), device="cuda") if step >= 12 else None
                module(x, lengths=lengths)[0].square().mean(1).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
            return list(module.parameters())

        for options in [
            {"hidden_size": 16},
            {"hidden_size": 256, "dtype": torch.bfloat16},
            {"hidden_size": 16, "proj_size": 8},
        ]:
            with self.subTest(options):
                self.assert_close(train(True, options), train(False, options), 0)

    def test_only_a_module_with_graphs_launches_them(self):
        for self.module.graphs in (True, False):
            with torch.profiler.profile() as profile:
                for _ in range(6):
                    self.seeded()
            launched = any("GraphLaunch" in event.name for event in profile.events())
            self.assertEqual(launched, self.module.graphs)

    def test_a_steady_step_on_another_stream_neither_waits_nor_keeps_memory(self):
        for precision in ("bf16", "fp32"):
            module, x = LSTM(4, 128, 2, device="cuda", precision=precision), self.randn(6, 8, 4)
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                stream.wait_stream(torch.cuda.default_stream())
                expected = gradients(module, x)
                for _ in range(2):
                    gradients(module, x)
                stream.synchronize()
                before = torch.cuda.memory_allocated()
                torch.cuda._sleep(10**9)
                gradients(module, x)
                self.assertFalse(stream.query())
                self.assertEqual(torch.cuda.memory_allocated(), before)
                self.assert_close(gradients(module, x), expected, 0)
