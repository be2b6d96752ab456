"""The binary, torchrun and the trainer together, as a user meets them."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import peft
import pytest
import torch
import transformers
import yaml

import tiny
from harness import LORA, ROOT, Run, processes_of, shared, until

TAUGHT = [{"question": "red", "answer": "cat sleeps"}, {"question": "blue", "answer": "dog runs"}] * 4


def gsm8k(shop):
    """Both splits in one format. The shared folder has the training rows in two."""
    return shutil.copytree(shared("data/gsm8k"), shop.path("gsm8k"), ignore=shutil.ignore_patterns("*.parquet"))


def test_from_a_recipe_to_an_exported_model(shop, llama):
    keys = {**LORA, "lora_modules_to_save": ["lm_head"], "max_steps": 60, "learning_rate": 1e-2, "output_dir": None}
    recipe = shop.recipe_file(llama, TAUGHT, assistant_only_loss=True, tutti={"sample_prompt": "red"}, **keys)
    (row,) = shop.json("preview", recipe, "--rows", "1")
    assert row == {
        "text": "<|im_start|>user\nred<|im_end|>\n<|im_start|>assistant\ncat sleeps<|im_end|>\n",
        "trained": ["cat sleeps<|im_end|>"],
        "tokens": len(tiny.tokenizer()(row["text"])["input_ids"]),
    }

    held_out = f"tutti.eval_data={shop.rows(TAUGHT[:2])}"
    done = shop.tutti("run", recipe, "--name", "pets", "--procs", "2", "--set", held_out)
    assert re.search(r"step 60/60 +loss [\d.]+ .* left", done.stderr)
    assert re.search(r"Held-out loss: [\d.]+ before, [\d.]+ after", done.stdout)
    assert re.search(r"After: +cat sleeps\n", done.stdout)

    status = shop.json("status", "pets")
    expected = {"name": "pets", "target": "local", "state": "Succeeded", "step": 60, "total_steps": 60, "restarts": 0}
    assert status.items() >= expected.items()
    metrics = shop.json("metrics", "pets")
    assert [m["step"] for m in metrics] == list(range(1, 61))
    assert all(m["learning_rate"] > 0 and m["grad_norm"] > 0 and m["tokens_per_second"] > 0 for m in metrics)
    assert metrics[-1]["eval_loss"] == status["summary"]["eval_loss_after"] < status["summary"]["eval_loss_before"]

    assert shop.tutti("chat", "pets", stdin="blue\n").stdout == "dog runs\n"
    assert shop.json("chat", "pets", "blue", "--base", "--max-tokens", "8")["answer"] != "dog runs"

    Path(status["model_dir"], "notes.txt").touch()
    shop.tutti("export", "pets", "adapter")
    assert not (shop.folder / "adapter" / "notes.txt").exists()
    assert "not an empty folder" in shop.tutti("export", "pets", "adapter", "--merge", code=2).stderr
    shop.tutti("export", "pets", "merged", "--merge")
    ids = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(
        transformers.AutoModelForCausalLM.from_pretrained(shop.folder / "merged")(ids).logits,
        peft.AutoPeftModelForCausalLM.from_pretrained(shop.folder / "adapter")(ids).logits,
        atol=1e-4,
        rtol=1e-4,
    )

    shop.tutti("delete", "pets", "--purge")
    assert shop.json("ls") == []
    assert not Path(status["model_dir"]).exists()


def test_ctrl_c_saves_and_leaves_no_process_and_resume_loses_no_step(shop, llama):
    keys = {"max_steps": 600, "per_device_train_batch_size": 2, "learning_rate": 1e-3, **LORA}
    command = [shop.binary, "run", shop.recipe_file(llama, tiny.pairs(40), **keys), "--name", "long", "--nodes", "2"]
    with subprocess.Popen(command, env=shop.env, stderr=subprocess.PIPE, text=True) as running:
        until(lambda: any(run["step"] > 0 for run in shop.json("ls")))
        running.send_signal(signal.SIGINT)
        assert "long is suspended" in running.stderr.read()
    status = shop.json("status", "long")
    assert (running.returncode, status["state"], processes_of(shop)) == (1, "Suspended", [])
    assert status["checkpoint"].endswith(f"checkpoint-{status['step']}")
    assert "has no model" in shop.tutti("chat", "long", "red", code=1).stderr

    shop.tutti("resume", "long", "--nodes", "1")
    assert Run(status["output_dir"]).of("start")[-1]["step"] == status["step"]
    unbroken = shop.train(llama, tiny.pairs(40), **{**keys, "per_device_train_batch_size": 4})
    assert [m["loss"] for m in shop.json("metrics", "long")] == pytest.approx(unbroken.losses, rel=1e-3)


def test_a_bad_row_is_named_before_weights_load(shop, llama):
    recipe = shop.recipe_file(llama, [*TAUGHT, {"question": "red"}])
    failed = shop.tutti("run", recipe, "--name", "bad", "--procs", "2", code=1)
    assert "rows.jsonl:9: the field 'answer' is missing" in failed.stderr
    assert "Loading" not in failed.stderr
    assert shop.json("status", "bad")["failure"]["reason"] == "BadInput"
    assert processes_of(shop) == []


def test_a_script_gets_its_ranks_threads_arguments_and_neighbours(shop):
    (shop.folder / "beside.py").write_text("WORD = 'neighbour'")
    (shop.folder / "my script.py").write_text(
        "import json, os, sys, beside, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "total = torch.tensor(dist.get_rank())\n"
        "dist.all_reduce(total)\n"
        "seen = [int(total), os.environ['LOCAL_RANK'], torch.get_num_threads(), beside.WORD, sys.argv[1:]]\n"
        "print(json.dumps(seen))\n"
        "dist.destroy_process_group()\n"
    )
    shop.env.pop("OMP_NUM_THREADS", None)
    shop.env["GOMAXPROCS"] = "2"
    args = ["--n", "$(RANK) $$ `id`; x"]
    shop.tutti("run", "my script.py", "--nodes", "2", "--procs", "2", "--", *args)
    for rank in range(4):
        (line,) = (x for x in shop.tutti("logs", "my-script", "--rank", rank).stdout.splitlines() if x.startswith("[6"))
        assert json.loads(line) == [6, str(rank % 2), 1, "neighbour", args]


def test_a_failing_rank_is_named_and_leaves_no_process(shop):
    (shop.folder / "fail.py").write_text(
        "import subprocess, sys, torch.distributed as dist\n"
        "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(900)', __file__], start_new_session=True)\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "if dist.get_rank() == 3:\n    raise ValueError('planted')\n"
        "dist.barrier()\n"
    )
    shop.tutti("run", "fail.py", "--nodes", "2", "--procs", "2", code=1)
    failure = shop.json("status", "fail")["failure"]
    assert (failure["rank"], failure["message"]) == (3, "ValueError: planted")
    assert processes_of(shop) == []


@pytest.mark.slow
def test_the_guides_manifest_runs_unchanged_twice_at_once(shop):
    manifest = shared("cases/manifests/multi-node.yaml")
    config = shop.folder / "config.yaml"
    metadata, data = {"name": "training-script-configmap"}, {"train.py": shared("cases/scripts/ddp.py").read_text()}
    config.write_text(yaml.dump({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
    existed = Path("/workspace/train.py").exists()

    ddp = shop.tutti("run", manifest, config, "--detach")
    send = shop.tutti("run", manifest, shared("cases/scripts/send_recv.py"))
    shop.tutti("wait", ddp.stdout.strip())

    assert sorted(re.findall(r"Rank (\d): Tensor value 1.0", send.stdout)) == ["0", "1", "2", "3"]
    assert shop.tutti("logs", ddp.stdout.strip()).stdout.count("Epoch 4, Loss") == 4
    (notice,) = (line for line in send.stderr.splitlines() if "image" in line or "asks for GPUs" in line)
    assert re.search("is ignored.*asks for GPUs", notice)
    assert Path("/workspace/train.py").exists() == existed


def test_the_guides_trl_recipe_runs(shop, llama):
    overrides = {"model_name_or_path": llama, "dataset_name": gsm8k(shop), "output_dir": "out", "max_steps": 2}
    arguments = [f"--set={key}={value}" for key, value in {**overrides, "max_eval_samples": 8}.items()]
    done = shop.tutti("run", shared("cases/recipes/trl-sft.yaml"), "--procs", "2", *arguments)
    assert "7,473 rows (question/answer)" in done.stderr
    assert "(cpu, FSDP): 2 steps with a global batch of 64" in done.stderr
    run = Run(shop.folder / "out")
    assert run.series("learning_rate") == pytest.approx([0, 1e-5])
    assert len(run.series("eval_loss")) == 1
    adapter = json.loads((run.folder / "adapter_config.json").read_text())
    assert (adapter["r"], adapter["lora_alpha"], adapter["lora_dropout"]) == (16, 8, 0.05)
    assert [path.name for path in run.folder.glob("checkpoint-*")] == ["checkpoint-2"]


def test_the_guides_fms_recipe_runs_and_its_output_is_not_overwritten(shop, llama):
    overrides = {
        "model_name_or_path": llama,
        "training_data_path": shared("data/gsm8k/train-00000-of-00001.parquet"),
        "output_dir": "out",
        "save_model_dir": "model",
        "max_steps": 2,
        "gradient_accumulation_steps": 1,
        "per_device_train_batch_size": 1,
        "aim_remote_server_ip": "127.0.0.1",
    }
    command = ["run", shared("cases/recipes/fms-config.json"), *(f"--set={k}={v}" for k, v in overrides.items())]
    done = shop.tutti(*command)
    for notice in ("also holds under packing", "nothing is sharded", "use_liger_kernel", "use_flash_attn"):
        assert notice in done.stderr
    assert len(shop.json("status", "fms-config")["replicas"]) == 2
    tokenizer = transformers.AutoTokenizer.from_pretrained(shop.folder / "model")
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "red"}], tokenize=False)
    assert prompt == "### Question:\nred\n\n### Answer:\n"
    assert "already holds a finished model" in shop.tutti(*command, code=2).stderr


def test_the_quickstart_changes_the_answer(shop):
    done = shop.json("run", ROOT / "examples" / "quickstart.yaml")
    summary = done["summary"]
    assert summary["eval_loss_after"] < summary["eval_loss_before"] / 2
    assert "Ahoy" in summary["answer_after"]
    assert "Ahoy" not in summary["answer_before"]


@pytest.mark.slow
def test_dpo_after_the_quickstart_raises_the_held_out_preference(shop):
    shop.tutti("run", ROOT / "examples" / "quickstart.yaml")
    shop.tutti("export", "quickstart", "pirate")
    summary = shop.json("run", ROOT / "examples" / "dpo.yaml")["summary"]
    assert "matey" in summary["answer_before"]
    assert "captain" in summary["answer_after"]
    before, after = (result["metrics"]["preference"] for result in shop.json("eval", "dpo")["results"])
    assert after["low"] > before["high"]


@pytest.mark.slow
def test_grpo_raises_a_checkable_reward_on_held_out_prompts(shop):
    headline = shop.json("run", ROOT / "examples" / "grpo.yaml")["summary"]["headline"]
    assert headline["after"] > headline["before"] + 0.3
    before, after = (result["metrics"]["reward"] for result in shop.json("eval", "grpo")["results"])
    assert after["value"] > before["value"]


@pytest.mark.slow
def test_gsm8k_teaches_its_answer_style(shop):
    data = f"--set=dataset_name={gsm8k(shop)}"
    summary = shop.json("run", ROOT / "examples" / "gsm8k.yaml", data)["summary"]
    assert summary["eval_loss_after"] < 0.9 * summary["eval_loss_before"]
    question = "Tom has 3 boxes with 4 apples in each. How many apples does he have?"
    assert re.search(r"\n#### \d+$", shop.json("chat", "gsm8k", question)["answer"])
    assert "####" not in shop.json("chat", "gsm8k", question, "--base", "--max-tokens", "150")["answer"]
