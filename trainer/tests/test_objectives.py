"""The loop and the kernels serve an objective that they have never heard of."""

import shutil

import pytest
import torch
import transformers

import reference
import tiny
from harness import LORA
from pairwise import Pairs
from tutti_trainer.data import post_training
from tutti_trainer.objectives import registry
from tutti_trainer.spec import config
from tutti_trainer.training.task import prepare_task

ROWS = tiny.pairs(18)
KEYS = {"max_steps": 4, "learning_rate": 5e-3, "train_sampling_strategy": "sequential"}
SERIES = ("loss", "grad_norm", "rewards/margins", "rewards/accuracies")


def test_the_first_step_is_the_objectives_own_formula(shop, llama):
    run = shop.train(llama, ROWS, objective=Pairs(), **KEYS)
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    means = torch.stack([-model(**reference.padded(tokenizer, [row])).loss for row in ROWS[:16]])
    margins = means[0::2] - means[1::2]
    loss = -torch.nn.functional.logsigmoid(margins).mean()
    norm = torch.stack([grad.norm() for grad in torch.autograd.grad(loss, list(model.parameters()))]).norm()
    expected = [value.item() for value in (loss, norm, margins.mean(), (margins > 0).float().mean())]
    assert [run.series(name)[0] for name in SERIES] == pytest.approx(expected, rel=1e-4)


@pytest.mark.cpu
def test_groups_stay_whole_whatever_the_ranks_and_micro_batches(shop, llama):
    keys = {**KEYS, "eval_steps": 2, "tutti": {"eval_data": shop.rows(tiny.pairs(6, seed=1))}}
    split = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    # The second step has one pair, which leaves a rank with none.
    cases = {"ddp": LORA, "fsdp": {"fsdp": "full_shard"}}
    recipes = {name: shop.resolve(llama, ROWS, **keys, **split, **own) | {"pairs": True} for name, own in cases.items()}
    # Two processes with a data-parallel size of 1 take the global batch of one process, and count it once.
    for name, own in list(cases.items()):
        cases[f"wide {name}"] = own
        recipes[f"wide {name}"] = shop.resolve(llama, ROWS, **keys, **own, context_parallel_size=2) | {"pairs": True}
    for name, spread in shop.train_on_ranks(2, recipes).items():
        alone = shop.train(llama, ROWS, objective=Pairs(), **keys, **cases[name])
        for series in (*SERIES, "eval_loss", "eval_rewards/margins"):
            assert len(alone.series(series)) >= 2
            assert spread.series(series) == pytest.approx(alone.series(series), rel=1e-3)


def test_metrics_are_averaged_between_logs_through_a_resume(shop, llama):
    each = shop.train(llama, ROWS, objective=Pairs(), **KEYS).series("rewards/margins")
    keys = {**KEYS, "logging_steps": 4, "save_strategy": "steps", "save_steps": 2}
    whole = shop.train(llama, ROWS, objective=Pairs(), **keys)
    checkpoint = shutil.copytree(whole.folder / "checkpoint-2", shop.path("checkpoint"))
    resumed = shop.train(llama, ROWS, objective=Pairs(), resume_from_checkpoint=checkpoint, **keys)
    for run in (whole, resumed):
        assert run.series("rewards/margins") == pytest.approx([sum(each) / 4], rel=1e-4)


def test_a_registered_objective_brings_its_own_rows_and_plan(shop, llama, monkeypatch):
    class Swapped(post_training.Pairs):
        def _render(self, *arguments):
            return super()._render(*arguments)[::-1]

    class Twice(Pairs):
        def plan(self, context):
            return self._plan(context, context.data.train.store.lengths, batch=2, repeats=2)

    monkeypatch.setitem(registry.OBJECTIVES, "twice", Twice)
    monkeypatch.setitem(registry.ROW_FORMATS, "twice", Swapped)
    rows = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " 42"} for row in ROWS[:4]]
    resolved = shop.resolve(llama, rows, **KEYS, tutti={"objective": "dpo"})
    resolved["objective"]["candidates"][0]["name"] = "twice"
    task = prepare_task(config.parse(resolved), shop.alone)
    assert isinstance(task.objective, Twice)
    assert [task.plan.groups(step) for step in (1, 2, 3)] == [[(0, 1), (2, 3)], [(0, 1), (2, 3)], [(4, 5), (6, 7)]]
    first = task.data.train.store[0]
    assert task.tokenizer.decode(first.ids[first.trained], skip_special_tokens=True).strip() == "42"
