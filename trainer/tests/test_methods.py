"""Quantisation-aware training, EAFT, LISA and RMSprop."""

import functools
import importlib.util
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file

import tiny
from harness import ROOT, missing
from tutti_trainer.kernels import qat
from tutti_trainer.spec.errors import InputError

AXOLOTL = ROOT / ".cache" / "axolotl"
ROWS = tiny.pairs(8)
PLAIN = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "lr_scheduler_type": "constant"}
INT4 = {"weight_dtype": "int4", "activation_dtype": "int8", "group_size": 16}
NVFP4 = {"weight_dtype": "nvfp4", "activation_dtype": "nvfp4"}
LISA = {"lisa_n_layers": 1, "lisa_step_interval": 2}
EAFT = {"use_eaft": True, "eaft_k": 5, "eaft_alpha": 2}


def cross_entropy(logits, targets):
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def by_transformers(shop, folder, model, loss=cross_entropy, optimizer=torch.optim.SGD, rate=0.1, steps=1):
    """Each step's loss and the last weights, where a step has all rows."""
    _, examples, data = shop.examples(folder, ROWS)
    updater, losses = optimizer(model.parameters(), lr=rate), []
    for _ in range(steps):
        total = 0
        for example in examples:
            ids, trained = torch.tensor(example.ids).long(), example.trained[1:]
            total += loss(model(ids[None]).logits[0, :-1][trained], ids[1:][trained]).sum() / data.trained_tokens
        total.backward()
        updater.step()
        updater.zero_grad()
        losses.append(total.item())
    return losses, model.state_dict()


def assert_same(run, losses, weights, atol=1e-5):
    assert run.losses == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(run.weights, {name: weights[name] for name in run.weights}, atol=atol, rtol=1e-4)


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(
    ("keys", "weights", "inputs"),
    [
        (INT4, functools.partial(qat.int4, group=16), qat.int8),
        (NVFP4, qat.nvfp4, functools.partial(qat.nvfp4, per_token=True)),
        ({"weight_dtype": "mxfp4"}, qat.mxfp4, qat.mxfp4),
    ],
    ids=["int4", "nvfp4", "mxfp4"],
)
def test_a_step_of_qat_is_that_of_rounded_layers(shop, llama, keys, weights, inputs):
    model = loaded(llama)
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = lambda x, m=layer: torch.nn.functional.linear(inputs(x), weights(m.weight), m.bias)
    run = shop.train(llama, ROWS, qat=keys, max_steps=1, **PLAIN)
    assert_same(run, *by_transformers(shop, llama, model), atol=1e-4)
    with pytest.raises(AssertionError):
        assert_same(run, *by_transformers(shop, llama, loaded(llama)), atol=1e-4)


def test_rounding_begins_after_its_step_but_held_out_rows_always_meet_it(shop, llama):
    keys = {**PLAIN, "max_steps": 3, "eval_steps": 1, "tutti": {"holdout": 2}}
    late = shop.train(llama, ROWS, qat={**INT4, "fake_quant_after_n_steps": 2}, **keys)
    plain = shop.train(llama, ROWS, **keys)
    assert late.losses[:2] == plain.losses[:2]
    assert late.losses[2] != plain.losses[2]
    assert late.series("eval_loss")[0] != plain.series("eval_loss")[0]


def test_what_cannot_be_honoured_for_a_model_is_refused(shop, llama, models):
    for model, keys, message in [
        (llama, {"qat": {**INT4, "group_size": 7}}, "no whole groups of 7"),
        (models("mixtral"), {"qat": INT4}, "does not round experts"),
        (llama, {**EAFT, "attn_implementation": "eager"}, "needs tutti's own head"),
        (llama, {**LISA, "lisa_n_layers": 99}, "has only"),
    ]:
        with pytest.raises(InputError, match=message):
            shop.train(model, ROWS, **keys)


def weighed(logits, targets):
    entropy = torch.distributions.Categorical(logits=logits.detach().topk(5).values).entropy()
    return cross_entropy(logits, targets) * entropy**2


def test_eaft_weighs_tokens_by_entropy(shop, llama):
    run = shop.train(llama, ROWS, max_steps=2, **EAFT, **PLAIN)
    assert_same(run, *by_transformers(shop, llama, loaded(llama), weighed, steps=2))


def test_rmsprop_is_pytorchs(shop, llama):
    run = shop.train(llama, ROWS, **{**PLAIN, "optim": "rmsprop", "learning_rate": 1e-4, "max_steps": 3})
    want = by_transformers(shop, llama, loaded(llama), optimizer=torch.optim.RMSprop, rate=1e-4, steps=3)
    assert_same(run, *want, atol=1e-4)


def test_lisa_changes_one_layer_at_a_time_and_resumes_to_the_bit(shop, llama):
    keys = {
        **LISA,
        "max_steps": 12,
        "save_steps": 1,
        "save_strategy": "steps",
        "weight_decay": 0.1,
        "learning_rate": 1e-2,
    }
    run, changed = shop.train(llama, ROWS, **keys), []
    before = load_file(f"{llama}/model.safetensors")
    for step in range(1, 13):
        (file,) = (run.folder / f"checkpoint-{step}").glob("*.safetensors")
        now = {name[8:]: value for name, value in load_file(file).items() if name.startswith("weights/")}
        names = {name for name in now if not torch.equal(now[name], before[name])}
        assert {"model.embed_tokens.weight", "model.norm.weight"} <= names
        (layer,) = {name.split(".")[2] for name in names if ".layers." in name}
        changed.append(layer)
        before = now
    assert changed[::2] == changed[1::2]
    assert len(set(changed)) > 1
    resumed = shop.train(llama, ROWS, resume_from_checkpoint=run.folder / "checkpoint-1", **keys)
    torch.testing.assert_close(resumed.weights, run.weights, rtol=0, atol=0)


@pytest.mark.slow
def test_two_ranks_and_recomputation_learn_what_one_rank_does(shop, llama):
    keys = {**PLAIN, "max_steps": 4, "save_steps": 1, "save_strategy": "steps", "learning_rate": 0.01}
    cases = {"qat": {"qat": {"weight_dtype": "nvfp4"}}, "eaft": EAFT, "lisa": LISA}
    cases["rmsprop"] = {"optim": "rmsprop", "learning_rate": 1e-4}
    layouts = {
        "ddp": {},
        "fsdp": {"fsdp": "full_shard"},
        "both": {"fsdp": "full_shard", "gradient_checkpointing": True},
    }
    recipes = {
        f"{name} {layout}": shop.resolve(llama, ROWS, **keys | own | more, per_device_train_batch_size=4)
        for name, own in cases.items()
        for layout, more in layouts.items()
    }
    runs = shop.train_on_ranks(2, recipes)
    for name, own in cases.items():
        alone = shop.train(llama, ROWS, **keys | own)
        for layout in layouts:
            assert_same(runs[f"{name} {layout}"], alone.losses, alone.weights, atol=1e-4)


@pytest.fixture
def peers(monkeypatch):
    if not (AXOLOTL / "torchao").exists():
        missing("torchao is not installed; run `make axolotl-tools`")
    monkeypatch.syspath_prepend(AXOLOTL)


@pytest.mark.slow
@pytest.mark.usefixtures("peers")
@pytest.mark.parametrize("size", [1e-3, 1, 300])
def test_the_roundings_are_torchaos(size):
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
    from torchao.quantization.qat import fake_quantize_config as configs
    from torchao.quantization.qat.fake_quantizer import FakeQuantizerBase

    values = size * torch.randn(40, 128, generator=torch.Generator().manual_seed(0)) ** 3
    values[0, :32], values[1] = 0, values[1].abs()
    values.requires_grad_()
    integers = [
        (functools.partial(qat.int4, group=32), configs.Int4WeightFakeQuantizeConfig(32, torch.bfloat16)),
        (qat.int8, configs.IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False)),
    ]
    for ours, config in integers:
        results = [rounding(values) for rounding in (ours, FakeQuantizerBase.from_config(config))]
        torch.testing.assert_close(*results, atol=size * 1e-5, rtol=1e-5)
        slopes = [torch.autograd.grad(result, values, values.detach().cos()) for result in results]
        torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)

    def nvfp4(matrix):
        outer = nvfp4_tensor.per_tensor_amax_to_scale(matrix.abs().max())
        return nvfp4_tensor.NVFP4Tensor.to_nvfp4(matrix, per_tensor_scale=outer).dequantize(torch.float32)

    plain, mode = values.detach(), mx_tensor.ScaleCalculationMode.RCEIL
    for ours, theirs in [
        (qat.nvfp4(values), nvfp4(plain)),
        (qat.nvfp4(values, per_token=True), torch.cat([nvfp4(row) for row in plain.split(1)])),
        (qat.mxfp4(values), mx_tensor.MXTensor.to_mx(plain, torch.float4_e2m1fn_x2, 32, mode).dequantize(plain.dtype)),
    ]:
        torch.testing.assert_close(ours, theirs, atol=0, rtol=1e-5)
        assert torch.autograd.grad(ours, values, plain)[0].equal(plain)


@pytest.mark.slow
@pytest.mark.usefixtures("peers")
def test_the_reference_for_eaft_is_axolotls():
    spec = importlib.util.spec_from_file_location("eaft", AXOLOTL / "axolotl/monkeypatch/loss/eaft.py")
    spec.loader.exec_module(theirs := importlib.util.module_from_spec(spec))
    logits, labels = 3 * torch.randn(9, 50, generator=torch.Generator().manual_seed(0)), torch.arange(9)
    want = theirs.eaft_loss(SimpleNamespace(logits=logits), labels, alpha=2, k=5)
    torch.testing.assert_close(weighed(logits[:-1], labels[1:]).mean(), want)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"qat": {"weight_dtype": "nvfp4"}}, EAFT], ids=["qat", "eaft"])
def test_the_kernels_of_a_gpu_keep_the_method(gpu, llama, keys):
    plain = {**PLAIN, "max_steps": 1, "bf16": False}
    fused = gpu.train(llama, ROWS, **keys, **plain)
    unfused = gpu.train(llama, ROWS, **keys, **plain, tutti={"fused_kernels": False})
    assert_same(fused, unfused.losses, unfused.weights, atol=1e-4)
    assert fused.losses != pytest.approx(gpu.train(llama, ROWS, **plain).losses, rel=1e-4)
