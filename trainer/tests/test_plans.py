"""What `tutti check` and `tutti run` say of large runs, from their models' configs alone."""

import json
import shlex
from pathlib import Path

import pytest

GIB = 1 << 30
PLANS = Path(__file__).with_name("plans")
SMALL_STATE = ["--set", "dtype=bfloat16", "--set", "optim=adamw_8bit"]


def check(shop, plan, flags, *, code=0):
    """A flag that is given twice has its last value."""
    usual = ["--no-data", "--gpus", "8", "--device-memory", "80Gi", "-o", "json"]
    flags = shlex.split(flags) if isinstance(flags, str) else flags
    return json.loads(shop.tutti("check", PLANS / f"{plan}.yaml", *usual, *flags, code=code).stdout)


def on_kubernetes(shop, flags, *, code=0):
    command = ["run", PLANS / "70b.yaml", "--on", "k8s", "--nodes", "4", "--gpus", "8", "--dry-run", "-o", "json"]
    return shop.tutti(*command, *shlex.split(flags), code=code)


def test_adapters_on_experts_are_counted_and_need_sharding(shop):
    targets = "--set lora_r=64 --set 'lora_target_modules=[q_proj,k_proj,v_proj,o_proj]'"
    targets += " --set 'lora_target_parameters=[experts.gate_up_proj,experts.down_proj]'"
    unsharded = check(shop, "moe", f"{targets} --set fsdp=no_shard --set expert_parallel_size=1", code=1)["memory"]
    assert unsharded["trained_parameters"] == pytest.approx(2.57e9, rel=0.01)
    assert not unsharded["fits"]
    chosen = check(shop, "moe", targets)["layout"]
    assert chosen["shards"] > 1 or chosen["expert_parallel_size"] > 1


def test_experts_weigh_4_bits_only_where_they_are_quantised(shop):
    small = "--gpus 1 --device-memory 24Gi --set load_in_4bit=true --set 'lora_target_modules=[q_proj,v_proj]'"
    assert check(shop, "moe", small)["memory"]["parts_bytes"]["weights"] / GIB == pytest.approx(16.9, abs=0.3)
    whole = check(shop, "moe", f"{small} --set quantize_moe_experts=false", code=1)["memory"]
    assert whole["parts_bytes"]["weights"] / GIB == pytest.approx(55.5, abs=1)


def test_a_context_that_is_shorter_than_max_length_is_named(shop):
    (finding,) = check(shop, "moe", "--set max_length=131072")["findings"]
    assert finding["rule"] == "short-context"
    assert "40960" in finding["message"]


def test_offloaded_shards_are_counted_on_the_host(shop):
    offload = "--set 'fsdp=full_shard offload'"
    assert check(shop, "70b", offload)["memory"]["host_bytes"] / (1 << 40) == pytest.approx(1.1, abs=0.15)
    small_host = check(shop, "70b", f"{offload} --set tutti.memory=512Gi", code=1)
    assert [finding["rule"] for finding in small_host["findings"]] == ["host-memory"]


def test_a_claim_and_a_memory_request_are_sized_by_the_estimate(shop):
    def sizes(flags):
        items = {item["kind"]: item for item in json.loads(on_kubernetes(shop, flags).stdout)["items"]}
        pods = [role["template"]["spec"] for role in items["PyTorchJob"]["spec"]["pytorchReplicaSpecs"].values()]
        (memory,) = {pod["containers"][0]["resources"]["requests"]["memory"] for pod in pods}
        return items["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"], memory

    estimate = check(shop, "70b", "--nodes 4")["memory"]
    assert estimate["checkpoint_bytes"] / GIB == pytest.approx(790, rel=0.01)
    claim, memory = (int(size.removesuffix("Gi")) * GIB for size in sizes(""))
    assert 2 * estimate["checkpoint_bytes"] < estimate["disk_bytes"] < claim < 1.3 * estimate["disk_bytes"]
    assert estimate["host_bytes"] < memory < 1.3 * estimate["host_bytes"]
    assert sizes("--set tutti.storage_size=300Gi --set tutti.memory=99Gi") == ("300Gi", "99Gi")
    assert "would write about" in on_kubernetes(shop, "--set tutti.storage_size=300Gi").stderr


def test_70b_fits_8_cards_with_bf16_and_8_bit_adamw(shop):
    assert check(shop, "70b", "", code=1)["memory"]["suggestions"][0]["flags"] == shlex.join(SMALL_STATE)
    assert check(shop, "70b", SMALL_STATE)["memory"]["fits"]


def test_a_long_row_is_spread(shop):
    report = check(shop, "long", "")
    assert report["memory"]["fits"]
    assert report["layout"]["strategy"] == "FSDP"
    assert report["layout"]["context_parallel_size"] > 1


def test_a_reward_model_is_counted_or_said_to_be_left_out(shop):
    def with_reward(reward):
        grpo = "--set use_peft=true --set max_length=512 --set tutti.objective=grpo --set fsdp=no_shard"
        model = f"--set reward_model_name_or_path={reward}" if reward else ""
        return check(shop, "long", f"{grpo} --set reward_funcs=[accuracy_reward] {model}")

    plain, counted = (with_reward(r)["memory"]["parts_bytes"] for r in ("", PLANS / "llama-8b"))
    assert counted["weights"] - plain["weights"] == pytest.approx(2 * 8.03e9, rel=0.01)
    (folder := shop.path("reward")).mkdir()
    (folder / "config.json").write_text("{}")
    assert "which the estimate leaves out" in with_reward(folder)["findings"][0]["message"]


def test_hours_need_a_card_and_the_runs_length(shop):
    assert "hours" not in check(shop, "long", "--set max_steps=100")
    assert "hours" not in check(shop, "long", "--device-name H100")
    # An H100 trained LoRA on an 8B model at 15,877 tokens a second (docs/gpu-benchmark.md).
    lora = "--gpus 1 --device-name H100 --set use_peft=true --set dtype=bfloat16 --set max_steps=1000"
    hours = check(shop, "long", f"{lora} --set max_length=223 --set per_device_train_batch_size=32")["hours"]
    assert hours["low"] < 1000 * 7136 / 15877 / 3600 < hours["high"] < 3 * hours["low"]
    hours = check(shop, "long", "--device-name H100 --set max_steps=100")["hours"]
    assert hours["gpu_high"] == pytest.approx(8 * hours["high"])
    assert "989 TFLOP/s" in hours["basis"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--set context_parallel_size=3", "does not divide the 32 ranks of this run. Set it to 2"),
        ("--gpus 6 --set context_parallel_size=12", "does not divide the 64 attention heads. Set it to 8"),
        ("--set expert_parallel_size=2", "this model has no experts"),
        ("--set context_parallel_size=2 --set attn_implementation=eager", "attn_implementation is eager"),
    ],
)
def test_a_degree_that_cannot_work_is_refused(shop, flags, said):
    assert said in check(shop, "70b", f"--nodes 4 {flags}", code=2)["findings"][0]["message"]
    assert said in on_kubernetes(shop, flags, code=2).stderr


def test_a_run_that_cannot_fit_is_refused_with_one_that_would(shop):
    cards = """--nodes 1 --set 'tutti.node_selector={nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}'"""
    assert f"it would fit with {shlex.join(SMALL_STATE)}" in on_kubernetes(shop, cards, code=2).stderr
    on_kubernetes(shop, f"{cards} {shlex.join(SMALL_STATE)}")
    assert "no layout fits in 80.0 GiB" in on_kubernetes(shop, "--nodes 1").stderr
