"""Every key of TRL's and transformers' config classes is accepted at its default."""

import dataclasses
import json

import pytest
import trl

import tiny
import trl_peer
from tutti_trainer.spec import config


def declared(kind):
    """As the class declares them, and not as it fills them in."""
    fields = [field for field in dataclasses.fields(kind) if field.init]
    return {f.name: f.default_factory() if f.default is dataclasses.MISSING else f.default for f in fields}


def filled_in(kind):
    """As a finished run's training arguments have them. TRL works two sizes out from each other, and masks tokens."""
    values = kind(output_dir="out", use_cpu=True, bf16=False).to_dict()
    names = declared(kind).keys() - {"generation_batch_size", "hub_token"}
    return {name: value for name, value in values.items() if name in names}


@pytest.mark.parametrize("defaults", [declared, filled_in])
@pytest.mark.parametrize("objective", trl_peer.TRAINERS)
def test_a_config_with_every_default_resolves_as_an_empty_one(shop, llama, objective, defaults):
    keys = declared(trl.ModelConfig) | declared(trl.ScriptArguments) | declared(trl.DatasetMixtureConfig)
    keys |= defaults(trl_peer.TRAINERS[objective][0])
    keys = json.loads(json.dumps(keys, default=lambda choice: choice.value))
    keys = {name: value for name, value in keys.items() if name not in ("model_name_or_path", "dataset_name")}
    taught = {"teacher_model_name_or_path": llama}
    needed = {"grpo": {"reward_funcs": ["exact"]}, "distill": taught, "gkd": taught | {"seq_kd": False}}
    own = {"tutti": {"objective": objective.replace("gkd", "distill")}, **needed.get(objective, {})}
    full, empty = (config.parse(shop.resolve(llama, tiny.pairs(2), **given | own)) for given in (keys, {}))
    assert (full.optimizer.learning_rate, full.train.epochs) == (empty.optimizer.learning_rate, empty.train.epochs)
    assert (full.objective.beta, full.objective.sampling) == (empty.objective.beta, empty.objective.sampling)
    assert (full.objective.teacher, full.objective.disable_dropout) == (
        empty.objective.teacher,
        empty.objective.disable_dropout,
    )


def test_padding_may_be_auto_as_in_later_releases(shop, llama):
    done = shop.tutti("run", shop.recipe_file(llama, tiny.pairs(2), pad_to_multiple_of="auto"), "--dry-run")
    assert "pad_to_multiple_of: no effect" in done.stderr


def test_template_variables_at_the_limit_of_nesting_are_rendered(shop, llama):
    deep = json.loads("[" * 19 + "7" + "]" * 19)
    chat = {"messages": [{"role": "user", "content": "cat"}, {"role": "assistant", "content": "dog"}]}
    template = "{{ deep }}" + tiny.CHATML
    assert "[7]" in shop.marked(llama, [chat], chat_template=template, chat_template_kwargs={"deep": deep})[0]
