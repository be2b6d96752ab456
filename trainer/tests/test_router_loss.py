"""The load-balancing loss of a mixture of experts, against TRL's trainers."""

import pytest
from trl.trainer import grpo_trainer

import reward_functions
import test_grpo
import tiny
import trl_peer
from test_preferences import labelled, pairs
from tutti_trainer.objectives.rollouts.sampler import Completion, FromTrainedWeights

STEPS = {"max_steps": 3, "learning_rate": 1e-3, "per_device_train_batch_size": 4}
IN_ORDER = {**STEPS, "train_sampling_strategy": "sequential"}
# Several micro-batches need a pass that counts the experts' tokens, and one does not.
CUTS = ({}, {"micro_batch_tokens": 40})


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    words = tiny.tokenizer(adds_bos=True)
    return tiny.model(tmp_path_factory.mktemp("mixture"), "mixtral", words=words, router_aux_loss_coef=0.5)


def agree(run, theirs, names=("loss", "grad_norm", "aux_loss")):
    for name in names:
        assert len(theirs(name)) == STEPS["max_steps"], name
        assert run.series(name) == pytest.approx(theirs(name), rel=2e-4), name


@pytest.mark.parametrize(
    ("objective", "rows", "keys"),
    [("dpo", pairs(12), {}), ("dpo", pairs(12), {"router_aux_loss_coef": 2}), ("kto", labelled(12), {})],
)
def test_preference_losses_are_trls(shop, mixture, objective, rows, keys):
    theirs = trl_peer.history(trl_peer.trainer(objective, mixture, rows, shop.path("trl"), **IN_ORDER, **keys))
    for cut in CUTS:
        agree(shop.train(mixture, rows, **IN_ORDER, **keys, tutti=cut), theirs)


def test_sft_takes_the_models_coefficient_as_trl_does(shop, mixture):
    rows = [{"text": row["prompt"] + row["completion"]} for row in tiny.pairs(12)]
    theirs = trl_peer.history(trl_peer.trainer("sft", mixture, rows, shop.path("trl"), **IN_ORDER))
    for cut in CUTS:
        agree(shop.train(mixture, rows, **IN_ORDER, tutti=cut), theirs)


@pytest.mark.parametrize("is_on", [False, True])
def test_orpo_follows_the_models_config_as_in_trl(shop, tmp_path, is_on):
    options = {"router_aux_loss_coef": 0.5, "output_router_logits": is_on}
    model = tiny.model(tmp_path / "model", "mixtral", words=tiny.tokenizer(adds_bos=True), **options)
    theirs = trl_peer.history(trl_peer.trainer("orpo", model, pairs(12), shop.path("trl"), **IN_ORDER))
    run = shop.train(model, pairs(12), **IN_ORDER, tutti={"objective": "orpo"})
    agree(run, theirs, ("loss", "grad_norm"))
    assert bool(run.series("aux_loss")) == is_on


@pytest.mark.parametrize("own", [{}, {"mask_truncated_completions": True, "loss_type": "grpo", "beta": 0.1}])
def test_grpos_loss_is_trls_on_given_completions(shop, mixture, monkeypatch, own):
    keys, rows = {**STEPS, **test_grpo.ROUNDS, "shuffle_dataset": False, **own}, test_grpo.prompts(12)
    functions = {"reward_funcs": [reward_functions.letters]}
    peer = trl_peer.trainer("grpo", mixture, rows, shop.path("trl"), extra=functions, **keys)
    for_trl = test_grpo.given_completions()
    peer._generate_single_turn = lambda asked, *_: (for_trl(asked), None)
    monkeypatch.setattr(grpo_trainer, "shuffle_sequence_dict", lambda batch: batch)
    theirs = trl_peer.history(peer)
    for cut in CUTS:
        given = test_grpo.given_completions()

        def sample(_, asked, __, given=given):
            return [Completion(ids, ids[-1] == test_grpo.END, 0) for ids in given(asked)]

        monkeypatch.setattr(FromTrainedWeights, "sample", sample)
        agree(shop.train(mixture, rows, reward_funcs=test_grpo.own("letters"), **keys, tutti=cut), theirs)


@pytest.mark.parametrize("keys", [{"router_aux_loss_coef": 0}, {"fms": True}])
def test_it_is_off_at_0_and_in_fms_recipes(shop, mixture, keys):
    assert not shop.train(mixture, tiny.pairs(4), max_steps=1, **keys).series("aux_loss")


def test_a_dense_model_whose_config_names_experts_trains(shop, tmp_path):
    run = shop.train(tiny.model(tmp_path / "doge", "doge"), tiny.pairs(4), max_steps=1)
    assert run.series("aux_loss") == [0]


@pytest.mark.cpu
def test_ranks_change_nothing_even_if_one_has_no_row(shop, mixture):
    rows, keys = pairs(5), {**IN_ORDER, "learning_rate": 1e-4}
    halved = keys | {"per_device_train_batch_size": 2}
    cases = {"ddp": shop.resolve(mixture, rows, **halved), "fsdp": shop.resolve(mixture, rows, **halved, fsdp=True)}
    alone = shop.train(mixture, rows, **keys)
    for run in shop.train_on_ranks(2, cases).values():
        agree(run, alone.series)


def test_the_gpus_path_counts_the_experts_tokens_too(gpu, models):
    base, keys = models("qwen3_moe"), {"max_steps": 1, "router_aux_loss_coef": 0.5}
    whole, cut = (gpu.train(base, tiny.pairs(4), **keys, tutti=own) for own in ({}, {"micro_batch_tokens": 20}))
    for name in ("loss", "aux_loss", "grad_norm"):
        assert cut.series(name) == pytest.approx(whole.series(name), rel=2e-4), name
