"""`fp8: true` learns what bf16 learns. Without a GPU, PyTorch's scaled product runs on the CPU."""

import statistics
from pathlib import Path

import pytest
import torch

import tiny
from harness import DEVICE, LORA
from tutti_trainer.kernels import fp8, simulation
from tutti_trainer.kernels.checks import Checks, MismatchError
from tutti_trainer.spec.errors import InputError

pytestmark = pytest.mark.skipif(bool(fp8.obstacle(DEVICE)), reason="the card has no FP8")
ROWS = tiny.pairs(16, most=6)
PLAIN = {"fused_kernels": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.model(tmp_path_factory.mktemp("fp8"), "qwen2", hidden_size=64, head_dim=16, intermediate_size=128)


@pytest.fixture(autouse=True)
def as_strict_as_cuda(monkeypatch):
    """A CPU takes any shape and layout."""
    product = torch._scaled_mm

    def strict(left, right, *scales, **options):
        assert left.is_contiguous()
        assert right.T.is_contiguous()
        assert [side % 16 for side in right.shape] == [0, 0]
        assert right.dtype == fp8.VALUES
        assert all((scale.dtype, scale.numel()) == (torch.float32, 1) for scale in scales)
        return product(left, right, *scales, **options)

    monkeypatch.setattr(torch, "_scaled_mm", strict)


@pytest.mark.parametrize("keys", [LORA, LORA | {"load_in_4bit": True}, {}], ids=["lora", "qlora", "full"])
def test_the_loss_curve_follows_bf16s(gpu, model, monkeypatch, keys):
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: True)
    keys = {"max_steps": 12, "learning_rate": 5e-3, "bf16": True, "tutti": PLAIN, **keys}
    wide, narrow = gpu.train(model, ROWS, **keys), gpu.train(model, ROWS, **keys, fp8=True)
    fall = wide.losses[0] - wide.losses[-1]
    assert fall > 0.2 * wide.losses[0]
    assert narrow.losses == pytest.approx(wide.losses, abs=0.15 * fall)
    assert statistics.mean(narrow.losses) == pytest.approx(statistics.mean(wide.losses), rel=0.02)
    assert narrow.losses[0] != wide.losses[0]
    assert narrow.weights.keys() == wide.weights.keys()
    assert {weight.dtype for weight in narrow.weights.values()} == {weight.dtype for weight in wide.weights.values()}


@pytest.mark.parametrize(("objective", "keys"), [("dpo", LORA), ("orpo", {}), ("kto", LORA), ("grpo", LORA)])
def test_other_objectives_keep_their_log_probabilities_and_follow_the_curve(gpu, model, objective, keys):
    """Only their backward pass is rounded, so the first loss is the same, and the first gradient only nearly."""
    rows = {
        "kto": [row | {"label": number % 2 == 0} for number, row in enumerate(ROWS[:8])],
        "grpo": [{"prompt": row["prompt"]} for row in ROWS[:8]],
    }.get(objective, [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " sea"} for row in ROWS[:8]])
    keys = keys | {"max_steps": 6, "learning_rate": 1e-3, "tutti": PLAIN | {"objective": objective}}
    if objective == "grpo":
        keys |= {"max_steps": 1, "reward_funcs": [f"{Path(__file__).with_name('reward_functions.py')}:low_tokens"]}
        keys |= {"max_completion_length": 6, "num_generations": 4, "per_device_train_batch_size": 8, "beta": 0.1}
    wide, narrow = gpu.train(model, rows, **keys), gpu.train(model, rows, **keys, fp8=True)
    assert narrow.losses[0] == pytest.approx(wide.losses[0], abs=1e-5 if DEVICE.type == "cpu" else 2e-2)
    assert narrow.series("grad_norm")[0] == pytest.approx(wide.series("grad_norm")[0], rel=0.05)
    assert narrow.series("grad_norm")[0] != wide.series("grad_norm")[0]
    if objective != "grpo":
        assert narrow.losses == pytest.approx(wide.losses, abs=0.1 * (max(wide.losses) - min(wide.losses)))


def test_fused_kernels_give_what_plain_ones_do_and_evaluation_is_not_rounded(gpu, model):
    keys = {**LORA, "lora_target_modules": ["q_proj", "v_proj", "down_proj"], "max_steps": 1}
    keys |= {"eval_strategy": "steps", "learning_rate": 1e-12}
    held_out = {"eval_data": gpu.rows(ROWS[:2])}
    fused = gpu.train(model, ROWS[:2], **keys, fp8=True, tutti=held_out)
    assert fused.of("start")[0]["setup"]["kernels"].items() >= {("fp8", "triton"), ("lora", "joint")}
    plain, wide = (gpu.train(model, ROWS[:2], **keys, fp8=asked, tutti=held_out | PLAIN) for asked in (True, False))
    assert fused.losses == pytest.approx(plain.losses, rel=5e-3)
    assert fused.series("grad_norm") == pytest.approx(plain.series("grad_norm"), rel=3e-2)
    assert plain.series("eval_loss") == pytest.approx(wide.series("eval_loss"), rel=1e-6)
    assert plain.losses != pytest.approx(wide.losses, rel=1e-5)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [fp8.VALUES, fp8.GRADIENTS], ids=str)
def test_casts_agree_keep_zeros_and_pass_a_nan_on(dtype, transposed):
    from tutti_trainer.kernels import fp8_triton

    if DEVICE.type == "cpu":
        simulation.mend_interpreter()
    matrix = torch.randn(131, 144, generator=torch.Generator().manual_seed(0)).to(DEVICE)

    def restored(cast, matrix):
        codes, scale = cast(matrix, matrix.abs().max(), dtype, transposed)
        assert codes.shape == ((144, 144) if transposed else (131, 144))
        return codes.float() * scale

    fused, plain = (restored(cast, matrix) for cast in (fp8_triton.cast, fp8.plain_cast))
    assert (fused - plain).norm() < 0.01 * plain.norm()
    for cast in (fp8_triton.cast, fp8.plain_cast):
        assert not restored(cast, 0 * matrix).any()
        assert restored(cast, matrix.index_fill(0, torch.tensor(3, device=DEVICE), torch.nan)).isnan().all()


def test_the_check_finds_a_lost_scale():
    def unscaled(*args):
        scaled = fp8.plain_cast(*args)
        return scaled._replace(scale=torch.ones_like(scaled.scale)) if args[2] == fp8.GRADIENTS else scaled

    with pytest.raises(MismatchError, match="a gradient"):
        Checks(DEVICE, torch.bfloat16).fp8(fp8.Products(unscaled), (32, 48))


@pytest.mark.cpu
def test_it_is_refused_without_a_gpu(shop, model):
    with pytest.raises(InputError, match="fp8: needs a GPU"):
        shop.train(model, ROWS, fp8=True)


def test_it_is_refused_where_it_cannot_work(gpu, model, monkeypatch, tmp_path):
    odd = tiny.model(tmp_path / "odd", hidden_size=40)
    with pytest.raises(InputError, match="multiples of 16"):
        gpu.train(odd, ROWS, fp8=True)
    monkeypatch.setattr(torch, "_scaled_mm", lambda a, b, *_, out_dtype: torch.zeros(len(a), b.shape[1]).to(a.device))
    with pytest.raises(InputError, match="its products fail their check: an output differs"):
        gpu.train(model, ROWS, fp8=True)


@pytest.mark.parametrize(("capability", "refused"), [((8, 0), True), ((8, 6), True), ((8, 9), False), ((10, 0), False)])
def test_cards_before_ada_have_none(monkeypatch, capability, refused):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "This card")
    assert ("This card has no FP8" in fp8.obstacle(torch.device("cuda"))) == refused
