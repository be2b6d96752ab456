"""The tuned path learns what a plain loop learns."""

import pytest
import torch
import transformers

import reference
import tiny
from harness import LORA
from tutti_trainer.kernels.batch import collate
from tutti_trainer.spec.errors import ExplainedError

ROWS = tiny.pairs(43)
PLAIN = {"train_sampling_strategy": "sequential", "learning_rate": 5e-3}


def close(values):
    return pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_twenty_steps_match_a_plain_loop(shop, models, architecture, lora):
    model = models(architecture)
    run = shop.train(model, ROWS, max_steps=20, weight_decay=0.1, warmup_steps=3, **PLAIN, **(LORA if lora else {}))
    losses, norms = reference.train(model, ROWS, steps=20, lora=lora, rate=5e-3, decay=0.1, warmup=3)
    assert run.losses == close(losses)
    assert run.series("grad_norm") == close(norms)
    assert max(norms) > 1, "clipping never happened"
    assert losses[-2] < 0.97 * losses[0], "nothing was learned, so any loop would match"


@pytest.mark.parametrize("architecture", [*tiny.DENSE, "gemma2", "gpt_neox", "mixtral", "mamba"])
def test_any_architecture_trains_and_the_listed_ones_take_the_fast_path(shop, models, architecture):
    run = shop.train(models(architecture), ROWS, max_steps=3, **PLAIN)
    assert run.losses == close(reference.train(models(architecture), ROWS, steps=3, lora=False, rate=5e-3)[0])
    assert ("with padding" in run.notices) == (architecture not in tiny.DENSE)


@pytest.mark.parametrize(
    "keys",
    [
        {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
        {"gradient_checkpointing": True},
        {"attn_implementation": "eager"},
        {"attn_implementation": "flash_attention_2", "use_liger": True, "padding_free": True},
    ],
    ids=str,
)
def test_speed_and_memory_options_change_nothing_learned(shop, llama, keys):
    plain = shop.train(llama, ROWS, max_steps=20, learning_rate=5e-3, **LORA)
    assert shop.train(llama, ROWS, max_steps=20, learning_rate=5e-3, **LORA, **keys).losses == close(plain.losses)


def test_recomputing_repeats_the_same_dropout(shop, llama):
    keys = {**LORA, "lora_dropout": 0.3, "max_steps": 6, "learning_rate": 5e-3}
    kept = shop.train(llama, ROWS, **keys)
    assert shop.train(llama, ROWS, gradient_checkpointing=True, **keys).losses == pytest.approx(kept.losses, rel=1e-5)
    assert shop.train(llama, ROWS, **{**keys, "lora_dropout": 0}).losses != pytest.approx(kept.losses, rel=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox", "mamba"])
def test_packed_equals_unpacked(shop, models, architecture):
    keys = {"max_steps": 4, "learning_rate": 5e-3, "max_length": 64, "per_device_train_batch_size": 64}
    packed, apart = (shop.train(models(architecture), ROWS, packing=on, **keys) for on in (True, False))
    assert packed.losses == close(apart.losses)
    assert packed.series("grad_norm") == close(apart.series("grad_norm"))


def test_packing_takes_fewer_steps(shop, llama):
    run = shop.train(llama, ROWS, packing=True, max_length=128, num_train_epochs=1, per_device_train_batch_size=1)
    assert len(run.losses) - run.of("data")[0]["data"]["tokens"] / 128 < 2


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_editing_one_example_does_not_move_its_neighbour(shop, models, architecture):
    _, (first, edited, second, *_), _ = shop.examples(models(architecture), ROWS)
    model = shop.prepare_model(models(architecture), ROWS).model.base_model.eval()

    def last_states(examples):
        batch = collate([examples], shop.alone.device, padded=False)
        output = model(input_ids=batch.ids, position_ids=batch.positions, spans=batch.spans)
        return output.last_hidden_state[0, -len(second) :]

    assert torch.allclose(last_states([first, second]), last_states([edited, second]), atol=1e-5)
    assert torch.allclose(last_states([first, second]), last_states([second]), atol=1e-5)


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_neftune_noise_has_each_examples_own_bound_and_only_in_training(shop, llama, implementation):
    _, examples, _ = shop.examples(llama, tiny.pairs(2, seed=3, most=60))
    built = shop.prepare_model(llama, ROWS, neftune_noise_alpha=5, attn_implementation=implementation)
    batch = built.scorer.train().collate([examples])
    seen = []
    built.model.model.layers[0].register_forward_pre_hook(lambda _, args: seen.append(args[0].detach()))
    built.scorer.train()(batch)
    built.scorer.eval()(batch)
    assert torch.equal(seen[1], built.model.get_input_embeddings()(batch.ids))
    noise = (seen[0] - seen[1]).abs()
    parts = noise[0].split(batch.lengths) if built.scorer.choice.flat else noise
    for part, length in zip(parts, batch.lengths, strict=True):
        assert 0.95 < part.max() / (5 / (length * 32) ** 0.5) < 1.001


@pytest.mark.parametrize("name", [kind.value for kind in transformers.SchedulerType])
def test_every_schedule_is_transformers_own(shop, llama, name):
    arguments = {
        "cosine_with_min_lr": {"min_lr": 1e-4},
        "cosine_warmup_with_min_lr": {"min_lr": 1e-4},
        "warmup_stable_decay": {"num_decay_steps": 3},
        "reduce_lr_on_plateau": {"patience": 0, "threshold": 0.5},
    }.get(name, {})
    keys = {"lr_scheduler_type": name, "lr_scheduler_kwargs": arguments, "eval_steps": 1, "tutti": {"holdout": 2}}
    run = shop.train(llama, ROWS, max_steps=8, learning_rate=1e-3, warmup_ratio=0.25, **keys)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    schedule, rates = transformers.get_scheduler(name, optimizer, 2, 8, arguments), []
    for eval_loss in run.series("eval_loss"):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step(*([eval_loss] if name in ("reduce_lr_on_plateau", "greedy") else []))
    assert run.series("learning_rate") == pytest.approx(rates)


def test_held_out_loss_is_the_mean_over_trained_tokens(shop, llama):
    held_out = tiny.pairs(11, seed=1)
    run = shop.train(llama, ROWS, max_steps=2, per_device_eval_batch_size=3, tutti={"eval_data": shop.rows(held_out)})
    base = transformers.AutoModelForCausalLM.from_pretrained(llama)
    assert run.of("done")[0]["summary"]["eval_loss_before"] == close(reference.loss_of(base, llama, held_out))


def test_logging_averages_and_a_fraction_is_a_share_of_the_run(shop, llama):
    each = shop.train(llama, ROWS, max_steps=11).losses
    run = shop.train(llama, ROWS, max_steps=11, logging_steps=0.4)
    assert run.series("step") == [5, 10, 11]
    assert run.losses == close([sum(each[:5]) / 5, sum(each[5:10]) / 5, each[10]])


@pytest.mark.parametrize("keys", [{"bf16": True}, {"bf16": True, "dtype": "bfloat16"}, {"dtype": "bfloat16"}], ids=str)
@pytest.mark.parametrize("adapter", [LORA, {}], ids=["lora", "full"])
def test_bf16_stays_near_float32(shop, llama, monkeypatch, keys, adapter):
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: True)
    exact = shop.train(llama, ROWS, max_steps=6, **PLAIN, **adapter).losses
    rounded = shop.train(llama, ROWS, max_steps=6, **PLAIN, **adapter, **keys).losses
    assert rounded == pytest.approx(exact, rel=0.02)
    assert rounded != exact


@pytest.mark.cpu
def test_a_cpu_without_bf16_uses_float32_and_says_so(shop, llama, monkeypatch):
    monkeypatch.setattr("tutti_trainer.model.precision.has_bf16", lambda _: False)
    run = shop.train(llama, ROWS, max_steps=2, bf16=True, dtype="bfloat16")
    assert "no bf16" in run.notices
    assert run.losses == shop.train(llama, ROWS, max_steps=2).losses


@pytest.mark.parametrize("key", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_base_trains(shop, tmp_path, key):
    pytest.importorskip("bitsandbytes", reason="bitsandbytes is installed on Linux only")
    model = tiny.model(tmp_path / "wide", hidden_size=64, head_dim=16, initializer_range=0.1)
    keys = {"max_steps": 12, "per_device_train_batch_size": 43, "learning_rate": 1e-2, **LORA}
    exact, quantised = shop.train(model, ROWS, **keys).losses, shop.train(model, ROWS, **keys, **{key: True}).losses
    assert quantised[0] != exact[0]
    assert quantised == pytest.approx(exact, rel=0.05)
    assert quantised[-1] < 0.9 * quantised[0]


def test_a_loss_that_is_not_finite_stops_the_run(shop, llama):
    with pytest.raises(ExplainedError, match="the loss is"):
        shop.train(llama, ROWS, optim="sgd", learning_rate=2e9, max_grad_norm=0, weight_decay=1e9, max_steps=20)
