"""An answer does not depend on what else the server is writing."""

import copy
import random

import pytest
import torch

import reference
import tiny
import tiny_families
from harness import until
from tutti_trainer.generation.images import without_image_token
from tutti_trainer.generation.runner import Runner
from tutti_trainer.generation.sampling import Sampling
from tutti_trainer.model import architectures
from tutti_trainer.serving import few_rows
from tutti_trainer.serving.batch import Batch
from tutti_trainer.serving.sampling import Row
from tutti_trainer.serving.worker import Worker

pytestmark = pytest.mark.heavy


def row_of(rng, limit, temperature=0, seed=None):
    told = []
    prompt = [rng.randrange(20, tiny.VOCABULARY) for _ in range(rng.randint(1, 15))]
    return Row(prompt, limit, [0], Sampling(temperature, 0, 1, seed), told.append, top_logprobs=0), told


def check_against_one_pass(model, row, told):
    assert not [item for item in told if isinstance(item, Exception)]
    ids = torch.tensor([row.prompt + row.tokens])
    logits = model(input_ids=ids, use_cache=False).logits[0, len(row.prompt) - 1 : -1]
    logprobs = without_image_token(logits, model.config).log_softmax(-1)
    assert [token.logprob for token in told] == pytest.approx(logprobs.max(-1).values.tolist(), abs=2e-3)
    assert told[-1].finish


@pytest.mark.parametrize("family", [name for name in (*tiny.DENSE, *tiny_families.SETTINGS) if "qwen4" not in name])
@torch.no_grad()
def test_rows_that_join_and_leave_get_the_models_own_tokens(models, family, monkeypatch):
    monkeypatch.setattr("tutti_trainer.generation.batch._PROMPT_PIECE", 9)
    model, rng = reference.declared(models(family)).eval(), random.Random(0)
    assert architectures.is_unpadded(model.config)
    rows = [row_of(rng, limit) for limit in (16, 3, 14, 2, 9, 12)]
    plain = copy.deepcopy(model)
    monkeypatch.setattr("tutti_trainer.model.cpu_products.prefers_onednn", lambda: False)
    few_rows.speed_up(model)
    runner = Runner(model, model.device)
    batch = Batch(runner, rows[0][0])
    for row, _ in rows[1:]:
        for _ in range(rng.randint(0, 3)):
            batch.step()
        batch.join(Batch(runner, row))
    while batch.rows:
        batch.step()
    for row, told in rows:
        check_against_one_pass(plain, row, told)


@pytest.mark.parametrize("family", ["llama", "mamba", "qwen4"])
@torch.no_grad()
def test_a_worker_answers_more_requests_than_fit_and_a_seed_holds_among_them(models, family):
    model = reference.declared(models(family)).eval()
    worker = Worker(lambda: model)
    rows = [row_of(random.Random(number), 3) for number in range(40 if family == "llama" else 2)]
    seeded = [row_of(random.Random(0), 6, temperature=1.5, seed=7) for _ in range(2)]
    for row, _ in [seeded[0], *rows, seeded[1]]:
        worker.submit(row)
    worker.start()
    until(lambda: all(row.has_ended for row, _ in rows + seeded))
    worker.close(60)
    for row, told in rows:
        check_against_one_pass(model, row, told)
    assert seeded[0][0].tokens == seeded[1][0].tokens != rows[0][0].tokens
