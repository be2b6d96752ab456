"""Whole runs on the GPU's path learn what a plain loop learns. Without a GPU, the path is simulated."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import reference
import tiny
from harness import DEVICE, LORA
from recorder import Recorder
from tutti_trainer.kernels import flash, graphs, simulation
from tutti_trainer.runtime.coordination import store
from tutti_trainer.spec.errors import ExplainedError
from tutti_trainer.training import memory

# The interpreter takes milliseconds for each token. The last row repeats one.
PAIRS = tiny.pairs(4, most=3)
ROWS = [row | {"prompt": "the red cat " + row["prompt"]} for row in [*PAIRS, PAIRS[1]]]
KEYS = {"max_steps": 3, "learning_rate": 5e-3}
DROPOUT = {**KEYS, **LORA, "lora_dropout": 0.3}
# FlashAttention takes no float32, unless it is simulated.
ATTENTION = "flash" if DEVICE.type == "cpu" else "pytorch"
FUSED = {"attention": ATTENTION, "lora": "joint", "head": "triton", "norm": "liger", "rotary": "liger", "mlp": "liger"}
PLAIN = {"fused_kernels": False}
# On a CPU, bitsandbytes takes the wrong scales for a matrix whose rows are not whole blocks of 64.
WHOLE_BLOCKS = {"hidden_size": 64, "head_dim": 16}


def setup(run):
    found = run.of("start")[0]["setup"]
    # On a card, a timing decides these.
    for part in ("frozen products", "long attention"):
        found["kernels"].pop(part, None)
    return found


def assert_same(run, other, rel=2e-4):
    for series in ("loss", "grad_norm"):
        assert run.series(series) == pytest.approx(other.series(series), rel=rel)


@pytest.mark.parametrize(
    ("architecture", "lora"),
    [*((a, False) for a in tiny.DENSE), ("llama", True), ("gemma", True), ("gpt2", True)],
)
def test_losses_and_gradients_are_a_plain_loops(gpu, models, architecture, lora):
    run = gpu.train(models(architecture), ROWS, max_steps=2, learning_rate=5e-3, **(LORA if lora else {}))
    losses, norms = reference.train(models(architecture), ROWS, steps=2, lora=lora, rate=5e-3)
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert run.series("grad_norm") == pytest.approx(norms, rel=1e-3)
    kernels = setup(run)["kernels"]
    kernels.pop("lora", None)
    assert kernels.items() <= FUSED.items()
    assert len(kernels) == {"gpt2": 2, "phi3": 4}.get(architecture, 5)


def test_fused_and_plain_kernels_drop_the_same_values(gpu, llama):
    fused, plain = gpu.train(llama, ROWS, **DROPOUT), gpu.train(llama, ROWS, **DROPOUT, tutti=PLAIN)
    assert setup(fused)["kernels"] == FUSED
    assert setup(plain)["kernels"] == dict.fromkeys(FUSED, "pytorch")
    assert_same(fused, plain)
    without = gpu.train(llama, ROWS, **DROPOUT | {"lora_dropout": 0}, tutti=PLAIN)
    assert without.series("grad_norm") != pytest.approx(plain.series("grad_norm"), rel=1e-2)


@pytest.mark.parametrize("noise", [0, 5])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_even_with_dropout_micro_batches_and_prefixes_change_nothing(gpu, llama, noise, attention):
    keys = {**DROPOUT, "neftune_noise_alpha": noise}
    whole = gpu.train(llama, ROWS, **keys, tutti=PLAIN)
    for settings in ({"micro_batch_tokens": 25}, {"shared_prefixes": False}):
        assert_same(gpu.train(llama, ROWS, **keys, attn_implementation=attention, tutti=PLAIN | settings), whole)


@pytest.mark.parametrize(
    "keys",
    [
        {"bias": "all"},
        {"use_dora": True},
        {"lora_target_modules": ["up_proj", "lm_head"]},
        {"lora_modules_to_save": ["lm_head", "norm"]},
        {"load_in_4bit": True, "bnb_4bit_use_double_quant": True, "lora_target_modules": ["q_proj", "down_proj"]},
    ],
    ids=str,
)
def test_every_kind_of_adapter_learns_what_it_does_on_a_cpu(gpu, tmp_path, monkeypatch, keys):
    model = tiny.model(tmp_path / "model", "qwen2", **WHOLE_BLOCKS if "load_in_4bit" in keys else {})
    keys = {**KEYS, **LORA, **keys, "max_steps": 2}
    run = gpu.train(model, ROWS, **keys)
    monkeypatch.delenv(simulation.ENV, raising=False)
    monkeypatch.setattr(gpu, "alone", type(gpu.alone)(0, 1, 0, 1, torch.device("cpu")))
    assert_same(run, gpu.train(model, ROWS, **keys), rel=1e-3)


def test_joint_kernels_that_are_wrong_leave_each_layer_its_own(gpu, llama, monkeypatch):
    from tutti_trainer.kernels.joint_triton import TritonJointProducts

    project = TritonJointProducts.project
    # Every adapter gets the first one's mask.
    monkeypatch.setattr(
        TritonJointProducts,
        "project",
        lambda *args: project(*args[:-1], args[-1]._replace(columns=args[-1].columns[:1].repeat(3, 1))),
    )
    keys = DROPOUT | {"max_steps": 2, "lora_target_modules": ["q_proj", "v_proj"]}
    run = gpu.train(llama, ROWS, **keys)
    assert setup(run)["kernels"]["lora"] == "triton"
    assert "for joint lora are off, which is slower: an output differs" in run.notices
    assert_same(run, gpu.train(llama, ROWS, **keys, tutti=PLAIN))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="stands in for a card's libraries")
@pytest.mark.parametrize("factor", [1, 2])
def test_a_later_flash_attention_is_used_only_if_it_agrees(gpu, llama, monkeypatch, factor):
    registry = torch.nn.attention
    if not hasattr(registry, "restore_flash_attention_impl"):
        pytest.skip("this PyTorch has only FlashAttention 2")
    attend = flash.all_examples
    registry.register_flash_attention_impl("later", register_fn=lambda: SimpleNamespace(remove=lambda: None))
    monkeypatch.setattr(flash, "later_release", lambda _: "later")
    monkeypatch.setattr(
        flash,
        "all_examples",
        lambda *args, **keys: (
            attend(*args, **keys)[0] * (factor if registry.current_flash_attention_impl() else 1),
            None,
        ),
    )
    names = gpu.prepare_model(llama, ROWS).scorer.choice.names
    if active := registry.current_flash_attention_impl():
        registry.restore_flash_attention_impl()
    assert (names["attention"], active) == (("later", "later") if factor == 1 else ("flash", None))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="needs FlashAttention in float32")
@pytest.mark.parametrize(("family", "replayable"), [("gpt_oss", True), ("gemma4", False)])
def test_sinks_and_wide_heads_keep_flash_attention(gpu, models, family, replayable):
    chosen = gpu.prepare_model(models(family), ROWS).scorer.choice
    assert (chosen.names["attention"], chosen.share, chosen.replayable) == ("flash", True, replayable)


def test_sinks_train_in_packed_rows(gpu, models):
    run = gpu.train(models("gpt_oss"), ROWS[:2], max_steps=1, learning_rate=5e-3, packing=True)
    before = load_file(f"{models('gpt_oss')}/model.safetensors")
    sinks = [name for name in before if name.endswith(".sinks")]
    assert sinks
    assert all((run.weights[name] != before[name]).all() for name in sinks)


def count_passes(monkeypatch):
    """The tokens of each pass through the first layer, recomputation included."""
    from transformers.models.llama.modeling_llama import LlamaAttention

    seen, forward = [], LlamaAttention.__call__

    def counted(module, **arguments):
        if module.layer_idx == 0:
            seen.append(arguments["hidden_states"].shape[1])
        return forward(module, **arguments)

    monkeypatch.setattr(LlamaAttention, "__call__", counted)
    return seen


def test_micro_batches_follow_free_memory_and_only_long_rows_recompute(gpu, llama, monkeypatch):
    rows = [*tiny.pairs(63, most=40), {"prompt": "red:", "completion": " cat" * 1900}]
    keys = {**DROPOUT, "max_steps": 2, "max_length": 2000, "tutti": PLAIN | {"shared_prefixes": False}}
    keys |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 32}
    seen = count_passes(monkeypatch)
    roomy = gpu.train(llama, rows, **keys)
    # After three probes, accumulation steps have merged.
    assert seen[3:] == roomy.series("tokens")
    assert not setup(roomy)["recompute"]

    measure = memory.measure
    monkeypatch.setattr(memory, "measure", lambda *args: ((costs := measure(*args)[0]), 1100.5 * costs.kept))
    seen.clear()
    tight = gpu.train(llama, rows, **keys)
    assert (setup(tight)["micro_batch_tokens"], setup(tight)["recompute"]) == (1100, True)
    long = [tokens for tokens in seen if tokens > 1100]
    assert len(long) == 4
    assert sum(seen[3:]) - sum(long) / 2 == sum(tight.series("tokens"))
    assert "recomputed past 1100 tokens" in tight.notices
    assert_same(tight, roomy)


def test_gradient_checkpointing_uses_the_memory_that_is_free(gpu, llama, monkeypatch):
    seen = count_passes(monkeypatch)
    run = gpu.train(llama, ROWS, **KEYS, gradient_checkpointing=True, tutti=PLAIN)
    assert len(seen) == 3 + 3
    assert (setup(run)["micro_batch_tokens"], setup(run)["recompute"]) == (16384, False)


def test_max_gpu_memory_bounds_the_micro_batches(gpu, tmp_path):
    model = tiny.model(tmp_path / "model", intermediate_size=8192)
    whole, half, quarter = (
        setup(gpu.train(model, ROWS, **KEYS, **LORA, tutti=PLAIN | limit))["micro_batch_tokens"]
        for limit in ({}, {"max_gpu_memory": "4Gi"}, {"max_gpu_memory": "3Gi"})
    )
    assert whole > half > quarter


def test_a_row_that_runs_out_of_memory_recomputes_after_the_restart(gpu, llama, monkeypatch, tmp_path):
    monkeypatch.setenv(store.ENV_STATE, str(tmp_path / "state"))
    monkeypatch.setenv(store.ENV_GENERATION, "0")
    whole = gpu.train(llama, ROWS[:1], **DROPOUT, tutti=PLAIN)

    def fail_without_recomputation(module, inputs):
        layer = type(module).__name__ == "LlamaDecoderLayer"
        if layer and not module.gradient_checkpointing and inputs[0].shape[1] == whole.series("tokens")[0]:
            raise torch.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(fail_without_recomputation):
        with pytest.raises(ExplainedError, match="out of GPU memory") as failure:
            gpu.train(llama, ROWS[:1], **DROPOUT)
        assert not failure.value.permanent
        assert_same(gpu.train(llama, ROWS[:1], **DROPOUT), whole)


def test_frozen_weights_that_autocast_rounds_are_held_in_bf16(gpu, models, monkeypatch):
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: True)
    keys = {**KEYS, **LORA, "bf16": True, "lora_target_modules": ["q_proj", "down_proj"]}
    keys["tutti"] = PLAIN | {"sample_prompt": "red"}
    for architecture, head in (("qwen2", {"lm_head"}), ("llama", set())):
        parameters = gpu.prepare_model(models(architecture), ROWS, **keys).model.named_parameters()
        narrow = {name.replace(".base_layer", "").split(".")[-2] for name, p in parameters if p.dtype == torch.bfloat16}
        assert narrow == {f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")} | head
    narrow = gpu.train(models("qwen2"), ROWS, **keys)
    monkeypatch.setattr("tutti_trainer.model.precision.rounded_anyway", lambda *_, **__: [])
    assert_same(narrow, gpu.train(models("qwen2"), ROWS, **keys), rel=0 if DEVICE.type == "cpu" else 1e-2)


def test_kernels_that_are_wrong_or_absent_are_replaced_with_a_notice(gpu, llama, monkeypatch):
    from tutti_trainer.kernels import dropout_triton, joint_triton, liger

    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler.\nMore text")

    plain = gpu.train(llama, ROWS, **DROPOUT, tutti=PLAIN)
    norm = liger.norm
    monkeypatch.setattr(liger, "norm", lambda x, weight, epsilon, offset: norm(x, weight, 0.1, offset))
    monkeypatch.setattr(liger, "rotate", no_compiler)
    monkeypatch.setattr(dropout_triton.TritonProducts, "gradients", no_compiler)
    monkeypatch.setattr(joint_triton.TritonJointProducts, "gradients", no_compiler)
    monkeypatch.setitem(sys.modules, "tutti_trainer.kernels.head_triton", None)
    monkeypatch.delattr("tutti_trainer.kernels.head_triton", raising=False)
    run = gpu.train(llama, ROWS, **DROPOUT)
    assert setup(run)["kernels"] == FUSED | dict.fromkeys(("norm", "rotary", "lora", "head"), "pytorch")
    assert "for joint lora, lora, rotary are off, which is slower: Failed to find C compiler.\n" in run.notices + "\n"
    assert "for norm are off, which is slower: an output differs" in run.notices
    assert_same(run, plain)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="needs FlashAttention in float32")
def test_a_kernel_that_mistakes_prefixes_runs_without_them(gpu, llama, monkeypatch):
    attend = flash.all_examples

    def mistaken(*args, spans, **options):
        return attend(*args, spans=spans, **options)[0] * (1 if spans.key_source is None else 2), None

    monkeypatch.setattr(flash, "all_examples", mistaken)
    built = gpu.prepare_model(llama, ROWS)
    assert (built.scorer.choice.names["attention"], built.scorer.choice.share) == ("flash", False)


def test_a_check_that_kills_its_process_is_not_tried_again(gpu, llama, monkeypatch, tmp_path):
    from tutti_trainer.kernels import liger

    monkeypatch.setenv(store.ENV_STATE, str(tmp_path / "state"))
    monkeypatch.setenv(store.ENV_GENERATION, "0")
    monkeypatch.setattr(liger, "rotate", lambda *_: sys.exit(139))
    with pytest.raises(SystemExit):
        gpu.prepare_model(llama, ROWS)
    names = gpu.prepare_model(llama, ROWS).scorer.choice.names
    assert (names["norm"], names["rotary"]) == ("liger", "pytorch")


@pytest.fixture
def graphed(gpu, monkeypatch):
    """Keys for a run with graphs. Rows of several lengths reuse one graph, and need another."""
    if DEVICE.type == "cpu":
        pytest.importorskip("triton", minversion="3.5", reason="the recorder needs a later interpreter")
        monkeypatch.setattr(graphs, "Recorder", Recorder)
        monkeypatch.setattr(graphs, "recorder", lambda _: graphs.Recorder())
        monkeypatch.setattr(graphs, "TOKENS", 8)
        monkeypatch.setattr(graphs, "KEYS", 32)
        # They are tested above, and would take the interpreter long.
        monkeypatch.setitem(sys.modules, "tutti_trainer.kernels.liger", None)
        monkeypatch.delattr("tutti_trainer.kernels.liger", raising=False)
    return {**DROPOUT, "bf16": DEVICE.type == "cuda", "tutti": {"micro_batch_tokens": 25}}


@pytest.mark.parametrize("keys", [{}, {"use_peft": False}], ids=["lora", "full"])
def test_graphs_change_nothing(gpu, llama, graphed, keys):
    before = Recorder.replays
    run = gpu.train(llama, ROWS, **graphed | keys)
    assert "graphs are off" not in run.notices
    assert DEVICE.type == "cuda" or Recorder.replays >= before + 2 * 2 * 3
    assert_same(run, gpu.train(llama, ROWS, **graphed | keys | {"tutti": PLAIN}), 3e-2 if graphed["bf16"] else 2e-4)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="counts the stand-in's replays")
@pytest.mark.parametrize(("bound", "replays"), [("speed", 4), ("memory", 0), ("time", 0)])
def test_graphs_stay_off_where_they_do_not_pay_or_pass_a_bound(gpu, llama, graphed, monkeypatch, bound, replays):
    owner, name, value = {
        "speed": (Recorder, "replay_share", 0.95),
        "memory": (Recorder, "pool_bytes", 80 << 30),
        "time": (graphs, "_FREE_SECONDS", -1000),
    }[bound]
    monkeypatch.setattr(owner, name, value)
    before = Recorder.replays
    run = gpu.train(llama, ROWS[:1], **graphed | {"use_peft": False})
    # One recording is checked and timed, in both directions.
    assert Recorder.replays == before + replays
    assert "graphs" not in run.notices


def test_a_graph_that_replays_wrongly_is_not_used(gpu, llama, graphed, monkeypatch):
    record = graphs.Recorder.record
    monkeypatch.setattr(graphs.Recorder, "record", lambda self, work: (record(self, work)[0], lambda: None))
    run = gpu.train(llama, ROWS, **graphed | {"use_peft": False})
    assert "CUDA graphs are off, which may be slower: a graph's results differ" in run.notices
    plain = gpu.train(llama, ROWS, **graphed | {"use_peft": False, "tutti": PLAIN})
    assert_same(run, plain, 3e-2 if graphed["bf16"] else 2e-4)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_ranks_and_sharding_change_nothing_even_with_dropout(gpu, tmp_path):
    llama = tiny.model(tmp_path / "model", **WHOLE_BLOCKS)
    sharded = {"fsdp": "full_shard"}
    four_bit = {**DROPOUT, "load_in_4bit": True, "lora_target_modules": ["q_proj", "up_proj", "down_proj"]}
    cases = {
        "ddp": DROPOUT,
        "fsdp": DROPOUT | sharded | {"save_strategy": "steps", "save_steps": 2},
        "full": KEYS | sharded,
        "4-bit": four_bit | sharded,
        "4-bit twice": four_bit | sharded | {"bnb_4bit_use_double_quant": True},
    }
    split = {"per_device_train_batch_size": 4, "tutti": {"micro_batch_tokens": 22}}
    runs = gpu.train_on_ranks(2, {name: gpu.resolve(llama, ROWS, **keys, **split) for name, keys in cases.items()})
    for name, run in runs.items():
        assert setup(run)["strategy"] == ("DDP" if name == "ddp" else "FSDP")
        assert setup(run)["kernels"].items() <= (FUSED | {"4-bit": "triton"}).items()
        assert_same(run, gpu.train(llama, ROWS, **cases[name], tutti=PLAIN), rel=1e-3)
    assert max(setup(runs["4-bit"])["parameters_per_rank"]) < 0.51 * setup(runs["4-bit"])["parameters"]
    checkpoint = shutil.copytree(runs["fsdp"].folder / "checkpoint-2", gpu.path("checkpoint"))
    resumed = gpu.train(llama, ROWS, **DROPOUT, resume_from_checkpoint=checkpoint, tutti=PLAIN)
    assert resumed.losses == pytest.approx(runs["fsdp"].losses[2:], rel=1e-3)
