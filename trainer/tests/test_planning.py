"""The model of memory: its counts against real models, and seeded property tests of its choices."""

import copy
import itertools
import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

import tiny
import tiny_families
from harness import LORA, ROOT, Workshop
from tutti_trainer.model import adapter, base, by_name
from tutti_trainer.planning import advice, degrees, layouts, model_config, state
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Hardware, Rows, Setting
from tutti_trainer.spec import config
from tutti_trainer.spec.config import Fsdp, Layout

GIB = 1 << 30
PLANS = Path(__file__).with_name("plans")
CONFIGS = {folder.name: json.loads((folder / "config.json").read_text()) for folder in PLANS.glob("*/")}
ALL_LINEAR = 41943040


@pytest.fixture(scope="module")
def lora(binary, tmp_path_factory):
    """LoRA on an 8B model, on one card of 80 GiB."""
    keys = LORA | {"lora_r": 16, "dtype": "auto", "max_length": 2048, "gradient_accumulation_steps": 2}
    resolved = Workshop(binary, tmp_path_factory.mktemp("plan")).resolve(PLANS / "llama-8b", tiny.pairs(1), **keys)
    return Setting(config.parse(resolved), model_config.read(CONFIGS["llama-8b"]), Hardware(memory=80 * GIB))


def changed(s, *, hardware=None, rows=None, **sections):
    """A dictionary changes a section's fields, and anything else takes the section's place."""
    sections = {k: replace(getattr(s.recipe, k), **v) if isinstance(v, dict) else v for k, v in sections.items()}
    hardware = replace(s.hardware, **hardware or {})
    return replace(s, recipe=replace(s.recipe, **sections), hardware=hardware, rows=rows or s.rows)


def trained(s):
    return state.State(s).whole.trained


def test_it_imports_only_the_standard_library():
    code = f"import sys; sys.path.insert(0, {str(ROOT / 'trainer')!r}); import tutti_trainer.planning.report"
    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)


def test_known_sizes(lora):
    # Llama 3 8B has 8,030,261,248 parameters, of which 266,240 are its norms'.
    assert lora.shape.parameters == 8030261248 - 266240
    assert trained(lora) == ALL_LINEAR
    for targets in (None, [r".*\.(q|v)_proj"]):
        assert trained(changed(lora, lora={"r": 8, "targets": targets})) == 3407872
    full = changed(lora, lora=None, model={"dtype": "float32"}, fsdp=layouts.FULL_SHARD)
    parts = Estimate(changed(full, hardware={"nodes": 2, "procs": 4})).parts
    assert parts.weights + parts.gradients + parts.optimizer == pytest.approx(16 * 8.03e9 / 8, rel=0.01)


@pytest.mark.parametrize("family", [*tiny.DENSE, "mixtral", *tiny_families.SETTINGS])
def test_parameters_and_adapters_are_those_of_the_real_model(lora, family):
    """transformers' own defaults give most families a real size, at which norms and biases weigh nothing."""
    options = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 512}
    indexer = {"n_heads": 4, "kv_heads": 1, "head_dim": 256, "budget": 2048, "compress_ratio": 4}
    own = {"gemma4": options, "qwen4_exp": {f"indexer_{name}": size for name, size in indexer.items()}}.get(family)
    real = transformers.AutoConfig.for_model(family, **{"text_config": own} if own else {})
    if len(kinds := getattr(text := real.get_text_config(), "layer_types", None) or [0] * 99) > 6:
        text.num_hidden_layers = 6
        text.layer_types = kinds[:6] if kinds[0] else None
    s = replace(lora, base=model_config.read(json.loads(real.to_json_string(use_diff=False))))
    with torch.device("meta"):
        model = base.skeleton(s.recipe.model, real, torch.bfloat16)
        assert s.shape.parameters == pytest.approx(model.num_parameters(), rel=0.02)
        experts = adapter._expert_weights(model)
        on_experts = [{"targets": None, "parameters": experts}] if experts else []
        for keys in [{}, {"targets": None}, {"targets": None, "linear": True}, *on_experts]:
            asked = changed(s, lora=keys)
            adapted = adapter.add(copy.deepcopy(model), s.recipe.model, asked.recipe.lora, 0)
            # The one or two small matrices outside the layers are left out.
            assert trained(asked) == pytest.approx(adapted.num_parameters(only_trainable=True), rel=0.04), keys


def test_adapters_in_some_layers_are_counted_in_those(lora):
    assert trained(changed(lora, lora={"targets": [r".*\.(7|15|31)\.self_attn\.q_proj"]})) == 3 * 16 * 2 * 4096
    some = {"targets": None, "parameters": ["layers.7.mlp.experts.down_proj", "layers.15.mlp.experts.down_proj"]}
    experts = replace(changed(lora, lora=some), base=model_config.read(CONFIGS["qwen3-30b-a3b"]))
    assert trained(experts) == pytest.approx(2 * 128 * 16 * (768 + 2048))


@pytest.mark.parametrize("patterns", [["^lm_head.weight$", "model.layers.3[01].mlp"], ["model.embed", ".+q_proj"]])
def test_frozen_weights_have_no_gradients_or_moments(lora, patterns):
    real = transformers.AutoConfig.for_model(**CONFIGS["llama-8b"])
    with torch.device("meta"):
        model = base.skeleton(lora.recipe.model, real, torch.float32)
    by_name.freeze_all_but(model, patterns)
    whole = state.State(changed(lora, lora=None, model={"dtype": "float32"}, train={"unfrozen": patterns})).whole
    assert whole.moments == pytest.approx(8 * model.num_parameters(only_trainable=True), rel=1e-3)
    assert whole.weights == pytest.approx(4 * model.num_parameters(), rel=1e-3)


def test_a_model_that_answers_has_the_weights_that_it_trained_with(lora):
    for name, bits in itertools.product(("llama-8b", "qwen3-30b-a3b"), (0, 4, 8)):
        s = changed(lora, model={"bits": bits, "quantize_experts": True})
        s = replace(s, base=model_config.read(CONFIGS[name]))
        whole = state.State(s).whole
        assert state.answering_bytes(s.recipe.model, s.base, 2) == pytest.approx(whole.weights - whole.gradients)


@pytest.mark.parametrize("seed", range(40))
def test_any_config_gives_an_estimate_or_a_reason(lora, seed):
    rng = random.Random(seed)
    whole = copy.deepcopy(tiny_families.SETTINGS[family := rng.choice(list(tiny_families.SETTINGS))])
    text = whole.get("text_config", whole)
    text.setdefault("model_type", f"{family}_text" if text is not whole else family)
    for name in rng.sample(sorted(text), 4):
        text[name] = rng.choice([None, -1, 0, 1.5, "x", [], {}, 1e300, True, 3])
    try:
        shape = model_config.read({"model_type": family, **whole})
    except model_config.UnreadableError:
        return
    assert layouts.choose(replace(changed(lora, hardware={"procs": 2}), base=shape)).estimate.parts.total > 0


@pytest.mark.parametrize("bad", ["", [], {"model_type": "mamba", "hidden_size": 768}, {"hidden_size": -1}])
def test_what_is_no_transformer_has_no_shape(bad):
    with pytest.raises(model_config.UnreadableError):
        model_config.read(bad)


def test_new_tokens_cost_only_their_rows(lora):
    row, table = 4096, 128256 * 4096

    def more(tokens, *in_full, tied=False):
        s = changed(lora, model={"tokens": list(tokens)}, lora={"modules_to_save": list(in_full)})
        return trained(replace(s, base=replace(s.base, tied=tied))) - ALL_LINEAR

    assert [more(""), more("abc"), more("abc", tied=True)] == [0, 6 * row, 3 * row]
    assert more("abc", "lm_head") == table + 6 * row
    assert more("abc", "lm_head", tied=True) == 2 * (table + 3 * row)


@pytest.mark.parametrize(
    ("gib", "row", "asked", "least", "most", "recomputes"),
    [
        (80, 512, None, 8192, 8192, False),
        (40, 512, None, 2048, 4096, False),
        (80, 512, True, 8192, 8192, False),
        (40, 8192, True, 8192, 8192, True),
        (40, 8192, None, 8192, 8192, True),
    ],
)
def test_a_gpus_micro_batch_follows_its_memory(lora, gib, row, asked, least, most, recomputes):
    s = changed(lora, hardware={"memory": gib * GIB}, data={"max_length": row}, train={"recompute": asked})
    estimate = layouts.choose(s).estimate
    assert least <= estimate.micro_batch.tokens <= most
    assert estimate.micro_batch.recomputes == recomputes
    assert layouts.fits(estimate)


def test_a_reference_is_a_copy_of_what_trains_and_sampling_keeps_a_cache(shop, lora):
    for objective, more in {"dpo": 4 * ALL_LINEAR, "kto": 4 * ALL_LINEAR, "orpo": 0}.items():
        weights = Estimate(changed(lora, rows=Rows(objective=objective))).parts.weights
        assert weights - Estimate(lora).parts.weights == more
    keys = {"reward_funcs": ["accuracy_reward"], "max_completion_length": 1000, "tutti": {"objective": "grpo"}}
    grpo = config.parse(shop.resolve(PLANS / "llama-8b", tiny.pairs(1), **keys)).objective
    grpo = replace(grpo, sampling=replace(grpo.sampling, steps=1, batch=0))
    # Llama 3 8B keeps 128 KiB of keys and values for a token.
    held = Estimate(changed(lora, objective=grpo, rows=Rows(longest=24)))._sampling()
    assert 1 <= held / (16 * 1024 * 128 << 10) <= 1.1


def test_waste(lora):
    two = changed(lora, hardware={"procs": 2}, rows=Rows(longest=100))
    cases = {
        "": changed(two, lora=None, fsdp=layouts.FULL_SHARD),
        "needless-sharding": changed(two, fsdp=layouts.FULL_SHARD),
        "needless-recompute": changed(two, hardware={"gpu": False}, train={"recompute": True}),
    }
    assert ["".join(rule for rule, _ in advice.waste(s)) for s in cases.values()] == list(cases)


def any_setting(lora, seed):
    rng = random.Random(seed)
    hardware = {"nodes": rng.randint(1, 3), "procs": rng.choice([1, 2, 3, 8]), "gpu": rng.random() < 0.75}
    fsdp = rng.choice([None, None, None, layouts.FULL_SHARD, Fsdp(hybrid=True, reshard=False, offload=False)])
    layout = Layout(
        choose_sharding=not fsdp and rng.random() < 0.7,
        context=rng.choice([0, 0, 1]),
        tiled=rng.choice([None, None, False, True]),
        offload=rng.choice([None, None, False]),
    )
    s = changed(
        lora,
        hardware=hardware | {"memory": rng.randint(8, 110) * GIB},
        train={"batch_size": rng.randint(1, 16), "recompute": rng.choice([None, None, False])},
        data={"max_length": 1 << rng.randint(9, 17)},
        lora=rng.choice([None, {}]),
        fsdp=fsdp,
        layout=layout,
    )
    return replace(s, base=model_config.read(CONFIGS[rng.choice(["llama-8b", "llama-8b", "qwen3-30b-a3b"])]))


def test_a_choice_fits_if_any_does_and_keeps_the_rows_of_a_step_and_what_was_set_by_hand(lora):
    seen = set()
    for seed in range(100):
        s = any_setting(lora, seed)
        estimate = layouts.choose(s).estimate
        asked, chosen = s.recipe, estimate.setting.recipe
        seen |= set(layouts.summary(estimate).translate(str.maketrans("", "", "0123456789")).split(", "))
        assert layouts.fits(estimate) == any(map(layouts.fits, layouts.candidates(s))), seed
        assert chosen.train.accumulation == asked.train.accumulation * estimate.setting.context, seed
        assert asked.layout.choose_sharding or chosen.fsdp == asked.fsdp, seed
        assert asked.layout.context in (0, chosen.layout.context), seed
        assert asked.layout.tiled in (None, chosen.layout.tiled), seed
        assert asked.layout.offload in (None, chosen.layout.offload), seed
        assert (chosen.model, chosen.optimizer, chosen.lora) == (asked.model, asked.optimizer, asked.lora), seed
        degrees.check(chosen, s.base, s.hardware.ranks)
    # Every strategy and every part has been chosen.
    assert len(seen) == 9, seen


def test_falling_back_ends_and_each_layout_is_smaller(lora):
    s = changed(lora, hardware={"procs": 8}, data={"max_length": 65536})
    tried = [layouts.choose(s).estimate]
    while layouts.has_smaller(s, tried[-1]):
        tried.append(layouts.choose(s, tried[-1].least).estimate)
        assert tried[-1].least < tried[-2].least
    assert 2 < len(tried) < 12


def test_suggestions_fit_and_keep_the_batch_of_a_step(lora):
    suggested = 0
    for seed in range(60):
        s = any_setting(lora, seed)
        for suggestion in [] if layouts.fits(layouts.choose(s).estimate) else advice.suggestions(s, "use_peft=true"):
            suggested += 1
            assert suggestion["peak_bytes"] <= s.hardware.memory, seed
            sets = dict(word.split("=") for word in suggestion["flags"].split() if "=" in word)
            if batch := sets.get("per_device_train_batch_size"):
                assert int(batch) * int(sets["gradient_accumulation_steps"]) == 2 * s.recipe.train.batch_size
        if not s.hardware.gpu:
            longer = changed(s, data={"max_length": 2 * s.recipe.data.max_length})
            assert Estimate(longer).parts.total >= Estimate(s).parts.total, seed
    assert suggested > 40


def test_nodes_without_a_common_folder_are_not_sharded(lora):
    s = changed(lora, lora=None, hardware={"nodes": 4, "memory": 40 * GIB})
    assert layouts.choose(s).estimate.setting.fsdp
    assert not layouts.choose(changed(s, output={"mirror": "s3://bucket/run"})).estimate.setting.fsdp


def test_a_tower_that_trains_has_gradients_and_moments(lora):
    config = transformers.AutoConfig.for_model("gemma3")
    with torch.device("meta"):
        tower = transformers.AutoModel.from_config(config.vision_config)
    frozen = replace(changed(lora, lora=None), base=model_config.read(config.to_dict()))
    assert state.of_towers(frozen).trained == 0
    counted = state.of_towers(changed(frozen, model={"freeze_tower": False}))
    assert counted.trained == pytest.approx(tower.num_parameters(), rel=0.2)
    assert counted.moments == 2 * counted.weights
