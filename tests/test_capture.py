"""A training step on a GPU can be recorded once and replayed. Most of this needs no GPU."""

import copy

import pytest
import torch
import torch.distributed as dist
from conftest import NAMES, TINY_RIQ, needs_cuda, small
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.nn import kge

from pyg_kge import CapturedStep, evaluate, fit, nn
from pyg_kge.kernels import collectives, fusion, graphs
from pyg_kge.nn.adapters import as_trainable
from pyg_kge.training.distributed import World

EXTENDED_RIQ = {"loop_bias": True, "shortcut": True, "normalize": True, "hop_sizes": [20, 30, 40]}
EXTENDED_RIQ["hop_bias"] = True
MODELS = {
    **{name: (name, {}) for name in NAMES if name not in ("paths", "pathnet")},
    **{f"cope-{variant}": ("cope", {"variant": variant}) for variant in "ACM"},
    "cope-extended": (
        "cope",
        {"gates": True, "loop_bias": True, "learn_curvature": True, "dropout": 0.1},
    ),
    "riq-kgc-extended": ("riq-kgc", EXTENDED_RIQ),
    "riq-kgc-alone": ("riq-kgc", {"ablation": "w/o-allN"}),
    "pyg-complex": ("pyg-complex", {}),
}
OBJECTIVES = {
    "all": nn.Objective(label_smoothing=0.1, regularization=0.1),
    "sampled": nn.Objective(negatives=16, target_frequency=torch.ones(254, device="meta")),
    "bce": nn.Objective("bce", negatives=12),
}


class Tape(TorchDispatchMode):
    """Records each operator with its very tensors, and can run them again as a CUDA graph would."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def shapes(self):
        return tree_map_only(torch.Tensor, lambda tensor: (tensor.shape, tensor.dtype), self.calls)

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, recorded in self.calls:
            result = operator(*args, **kwargs)
            if not operator.is_view:
                for old, new in zip(tree_leaves(recorded), tree_leaves(result)):
                    if isinstance(old, torch.Tensor):
                        old.copy_(new)


def build(case, graph):
    from pyg_kge.recipes.registry import recipe_for

    name, arguments = MODELS[case]
    sizes = {key: value for key, value in small(name).items() if key != "lr"}
    return as_trainable(recipe_for(name).build(graph, sizes | arguments))


def batch_of(graph, start, device, size=32):
    return [index[start : start + size].to(device) for index in graph.triples("train")]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("case", MODELS)
def test_a_step_reads_nothing_back_and_has_fixed_shapes(case, objective, example):
    """A ``meta`` tensor has no values, so any read, or any shape that needs one, would raise."""
    model = build(case, example).to("meta")
    model.objective = OBJECTIVES[objective]
    assert model.can_be_captured()
    tapes = []
    for start in (0, 500):
        batch = batch_of(example, start, "meta")
        model.zero_grad()
        with Tape() as tape:
            model.loss(*batch).backward()
        tapes.append(tape)
    assert tapes[0].shapes() == tapes[1].shapes()
    tensors = [leaf for leaf in tree_leaves(tapes[0].calls) if isinstance(leaf, torch.Tensor)]
    # A copy from the host cannot be recorded. A number is passed by value.
    assert all(tensor.is_meta or not tensor.dim() for tensor in tensors)
    assert all(parameter.grad is not None for parameter in model.parameters())
    products = [call for call in tapes[0].calls if call[0] is torch.ops.aten.mm.default]
    in_float64 = [call[3].shape for call in products if call[3].dtype == torch.float64]
    assert not in_float64 or case == "cope-C"  # Which projects its few close pairs again.


@pytest.fixture
def recordings(as_accelerator, monkeypatch):
    """Makes a CPU record and replay its steps. Lists the tapes, each with its number of replays."""
    as_accelerator()
    made = []

    def record(work, device):
        with torch.random.fork_rng(devices=[]), Tape() as tape:
            work()
        made.append(0)

        def replay():
            made[-1] += 1
            tape.replay()

        return replay

    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graphs, "can_record", lambda device: True)
    return made


def eager_run(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "can_record", lambda device: False)
        return fit(*arguments, **options)


@pytest.mark.parametrize("case", MODELS)
def test_a_replayed_run_equals_an_eager_one(case, recordings, example, tmp_path, monkeypatch):
    name, arguments = MODELS[case]
    settings = (
        {"epochs": 2, "batch_size": 256, "clip": 0.5, "test": False} | small(name) | arguments
    )
    if name == "riq-kgc":
        settings |= {"fine_tune_epochs": 1, "source_noise": [0.3, 0.1, 0.1], "recovery_weight": 0.5}
    eager = eager_run(monkeypatch, name, example, **settings)
    fit(name, example, out=tmp_path, minutes=1e-9, **settings)
    replayed = fit(out=tmp_path, resume=True, test=False)
    # Four full batches an epoch. Pausing and each fine-tuning stage begin a new recording.
    assert recordings == [1, 7] + ([4, 4] if name == "riq-kgc" else [])
    assert_close(replayed.model.state_dict(), eager.model.state_dict())
    assert [line["loss"] for line in replayed.history] == pytest.approx(
        [line["loss"] for line in eager.history]
    )


def test_other_models_run_eagerly(recordings, example):
    class Mine(nn.CoPE):
        pass

    class Theirs(kge.DistMult):
        pass

    models = [Mine(254, 10, 8), Theirs(254, 10, 8), nn.CoPE(254, 10, 8, sparse=True)]
    for model in [*models, nn.Paths.from_graph(example)]:
        assert fit(model, example, epochs=1, test=False).metrics["status"] == "finished"
    assert not recordings


def test_the_helper_records_again_when_it_must(recordings, example):
    model = nn.ComplEx(254, 10, 8)
    step, twin = CapturedStep(model), copy.deepcopy(model)

    def check(start, size):
        batch = batch_of(example, start, "cpu", size)
        twin.zero_grad()
        (wanted := twin.loss(*batch)).backward()
        assert_close(step(*batch), wanted.detach())
        assert_close(model.node_emb.weight.grad, twin.node_emb.weight.grad)

    for start, size in ((0, 8), (50, 32), (90, 32), (200, 5), (300, 32)):
        check(start, size)
    model.objective = twin.objective = nn.Objective(regularization=1.0)
    check(400, 32)
    assert recordings == [1, 3, 1]


def test_attention_avoids_cudnn_and_leaves_the_setting_alone(as_accelerator, example, monkeypatch):
    as_accelerator()
    attend, allowed = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    fit("riq-kgc", example, epochs=1, **small("riq-kgc"))
    assert allowed and not any(allowed) and torch.backends.cuda.cudnn_sdp_enabled()


def test_the_compiled_functions_are_each_one_graph(as_accelerator, example, monkeypatch):
    from pyg_kge.kernels.cross_entropy import _fused
    from pyg_kge.nn.transformer import _fused_after_attention

    as_accelerator()
    model = nn.RiQKGC.from_graph(example, hidden_channels=16, **TINY_RIQ)

    def loss():
        torch.manual_seed(0)
        return model.loss(*batch_of(example, 0, "cpu"))

    wanted = loss()
    monkeypatch.setattr(fusion, "COMPILED_TYPES", ("cpu",))
    for fused in (_fused, _fused_after_attention):
        compiled = torch.compile(fused.function, dynamic=True, fullgraph=True, backend="eager")
        monkeypatch.setattr(fused, "compiled", compiled)
        monkeypatch.setattr(fused, "min_size", 0)
    assert_close(loss(), wanted)
    assert not _fused.failed and not _fused_after_attention.failed


def test_an_nccl_only_group_is_sent_nothing_from_the_cpu(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda", 1)
    for config, from_cpu in (("cuda:nccl", "cuda"), ("cpu:gloo,cuda:nccl", "cpu")):
        monkeypatch.setattr(dist, "get_backend_config", lambda config=config: config)
        assert collectives.message_device(cpu).type == from_cpu
        assert collectives.message_device(gpu) == gpu


@needs_cuda
@pytest.mark.parametrize("case", MODELS)
def test_cuda_replay_equals_eager_training_across_a_resume(case, example, tmp_path, monkeypatch):
    name, arguments = MODELS[case]
    settings = {"epochs": 3, "device": "cuda", "precision": "float32"} | small(name) | arguments
    if name == "riq-kgc":
        settings |= {"fine_tune_epochs": 1, "source_noise": [0.3, 0.1, 0.1], "recovery_weight": 0.5}
    eager = eager_run(monkeypatch, name, example, **settings)
    record, recorded = graphs.record, []
    monkeypatch.setattr(graphs, "record", lambda *given: recorded.append(1) or record(*given))
    straight = fit(name, example, **settings)
    fit(name, example, out=tmp_path, minutes=1e-9, **settings)
    resumed = fit(out=tmp_path, resume=True, device="cuda")
    assert len(recorded) >= 3
    for run in (straight, resumed):  # CUDA's sums vary in their last bits, and Adam enlarges that.
        wanted = [line["loss"] for line in eager.history]
        assert [line["loss"] for line in run.history] == pytest.approx(wanted, rel=5e-3)
        assert run.metrics["test"]["mrr"] == pytest.approx(eager.metrics["test"]["mrr"], abs=0.02)


@needs_cuda
@pytest.mark.parametrize("case", MODELS)
def test_a_cuda_step_never_waits_for_the_device(case, example):
    model, batch = build(case, example).cuda(), batch_of(example, 0, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        (loss := model.loss(*batch)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_cuda
def test_cuda_with_nccl_alone(example, tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        model = nn.CoPE(254, 10, 8).cuda()
        assert evaluate(model, example, distributed=True).mrr == evaluate(model, example).mrr
        world = World(0, 2)  # Makes it send its messages, though it is alone.
        assert world.any(True)
        world.check_same(model)
    finally:
        dist.destroy_process_group()
