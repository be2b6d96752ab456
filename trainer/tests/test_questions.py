"""A question's tokens are those that came before its answer in training, and batches do not change answers."""

import random

import pytest
import torch

import tiny
import tiny_families
from families import case
from harness import ROOT
from tutti_trainer.data import dataset
from tutti_trainer.data.row import Row
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation import held_out
from tutti_trainer.evaluation.questions import QuestionMaker
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.runner import Runner
from tutti_trainer.model import base, hub
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

CHAT = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "cat"}]
LATER = [{"role": "user", "content": "blue"}, {"role": "assistant", "content": "dog runs"}]
FORMAT = {"data_formatter_template": "### Question: {{q}}\n### Answer: {{a}}"}
ANSWERS = {"assistant_only_loss": True}
# A row, the same without its answer, and the keys under which only that answer trains.
SHAPES = {
    "chat": ({"messages": CHAT + LATER}, {"messages": CHAT + LATER[:1]}, ANSWERS),
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "blue"}, {"from": "gpt", "value": "dog runs"}]},
        {"conversations": [{"from": "human", "value": "blue"}]},
        ANSWERS,
    ),
    "system prompt": (
        {"question": "blue", "answer": "dog runs"},
        {"Question": "blue", "Answer": ""},
        {**ANSWERS, "tutti": {"system_prompt": "sea"}},
    ),
    "Alpaca": ({"instruction": "a", "input": "b", "output": "dog runs"}, {"instruction": "a", "input": "b"}, {}),
    "pair": ({"prompt": "blue:", "completion": " dog runs"}, {"prompt": "blue:"}, {}),
    "a space that fuses": ({"prompt": "blue: ", "completion": "dog runs"}, {"text": "blue: "}, {}),
    "chat pair": ({"prompt": LATER[:1], "completion": LATER[1:]}, {"prompt": LATER[:1]}, {}),
    "formatter": ({"q": "blue", "a": "dog runs"}, {"q": "blue"}, {**FORMAT, "response_template": "\n### Answer:"}),
    "marker": ({"text": "Q: blue A: dog runs"}, {"text": "Q: blue A:"}, {"response_template": " A:"}),
}


def prepare(shop, model, rows, shape="", **keys):
    recipe = config.parse(shop.resolve(model, rows, **keys))
    tokenizer, model_config = hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
    return recipe, QuestionMaker(
        DataSettings.of(recipe), ROW_FORMATS[recipe.objective.name], tokenizer, model_config, shape
    )


@pytest.mark.parametrize("name", SHAPES)
def test_the_prompt_is_trainings_with_or_without_a_reference(shop, llama, name):
    row, unanswered, keys = SHAPES[name]
    _, (example,), tally = shop.examples(llama, [row], **keys)
    trained = example.trained.tolist()
    start = max(n for n in range(1, len(trained)) if trained[n] and not trained[n - 1])
    _, question_maker = prepare(shop, llama, [row], tally.shape, **keys)
    with_reference, without = (question_maker.question(Row("rows:1", fields)) for fields in (row, unanswered))
    assert (with_reference.prompt, with_reference.expected) == (example.ids[:start].tolist(), "dog runs")
    assert (without.prompt, without.expected) == (with_reference.prompt, None)


@pytest.mark.parametrize("name", ["chat", "formatter"])
def test_the_answer_is_found_where_every_token_trains(shop, llama, name):
    row, _, keys = SHAPES[name]
    marked, whole = (prepare(shop, llama, [row], **own)[1] for own in (keys, FORMAT if name == "formatter" else {}))
    one, other = (question_maker.question(Row("rows:1", row)) for question_maker in (whole, marked))
    assert (one.prompt, one.expected) == (other.prompt, other.expected)


def test_a_chat_with_tools_asks_for_the_call(shop, llama):
    (row,) = case("tool-round-trip")
    _, question_maker = prepare(
        shop, llama, [row], chat_template_path=str(ROOT / "trainer/tests/chats/writes-tools.jinja")
    )
    question = question_maker.question(Row("rows:1", row))
    assert [call["name"] for call in question.calls] == ["get_weather"]
    assert "get_weather" in question.expected


def test_bad_rows_are_named_together(shop, llama):
    _, question_maker = prepare(shop, llama, [{"text": "a"}], "text")
    rows = [Row("f:1", {"text": "a"}), Row("f:2", {}), Row("f:3", {"x": 1}), Row("f:4", {"prompt": "a " * 3000})]
    with pytest.raises(InputError, match=r"f:1: plain text.*\nf:3: found the columns 'x'.*\nf:4: the prompt has"):
        list(question_maker.questions(rows))


@pytest.mark.parametrize("mixed", [False, True])
def test_the_held_out_rows_are_those_that_did_not_train(shop, llama, mixed):
    rows = [{"prompt": f"{n}:", "completion": "" if n % 3 == 0 else " cat"} for n in range(40)]
    rows[4]["prompt"] += " red" * 50
    keys = {"max_length": 20, "tutti": {"holdout": 9}}
    if mixed:
        parts = [{"path": "json", "data_files": shop.rows(part)} for part in (rows[:25], rows[25:])]
        keys |= {"datasets": parts, "dataset_name": None, "max_train_samples": 30}
    recipe, question_maker = prepare(shop, llama, rows, **keys)
    data = dataset.prepare(
        recipe, ROW_FORMATS, hub.load_tokenizer(recipe.model), hub.load_config(recipe.model), shop.alone
    )
    held = [data.eval.store[number] for number in data.eval.examples]
    found = [
        question.prompt
        for question in question_maker.questions(
            held_out.rows(recipe.data, recipe.objective, data, question_maker.reader)
        )
    ]
    assert found == [example.ids[~example.trained].tolist() for example in held]
    assert len(list(held_out.rows(recipe.data, recipe.objective, data, question_maker.reader, 4))) == 4


@pytest.mark.heavy
@pytest.mark.parametrize("name", [*tiny.DENSE, *tiny_families.SETTINGS, "mamba"])
def test_a_batch_answers_as_transformers_does_one_at_a_time(shop, models, name):
    spec = config.parse(shop.resolve(models(name), tiny.pairs(2))).model
    cpu = torch.device("cpu")
    model = base.load(spec, hub.load_config(spec), torch.float32, cpu, torch.float32).eval()
    # Biases start at 0, which would hide padding that leaks into a convolution.
    for key, parameter in model.named_parameters():
        if key.endswith(".bias"):
            parameter.data.normal_(0, 0.3)
    rng = random.Random(0)
    prompts = [[20, 21, 22, *rng.choices(range(20, 300), k=size)] for size in (1, 9, 4, 4, 14)]
    # With so many stop tokens, the answers end at different steps.
    stops = list(range(0, tiny.VOCABULARY, 7))
    answers = dict(Decoder(model, stops, cpu).tokens(prompts, 10))
    for number, prompt in enumerate(prompts):
        ids = torch.tensor([prompt])
        options = {"max_new_tokens": 10, "do_sample": False, "eos_token_id": stops, "pad_token_id": 0}
        new = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()
        assert answers[number] == new


def test_a_batch_that_runs_out_of_memory_is_halved(shop, llama):
    spec, cpu = config.parse(shop.resolve(llama, tiny.pairs(2))).model, torch.device("cpu")
    model = base.load(spec, hub.load_config(spec), torch.float32, cpu, torch.float32)

    def cramped(**arguments):
        if len(arguments["input_ids"]) > 2:
            raise torch.OutOfMemoryError
        return model(**arguments)

    prompts = [[30 + n] * (n + 1) for n in range(7)]
    decoders = [Decoder(model, [0], cpu, Runner(model, cpu, call)) for call in (None, cramped)]
    roomy, halved = (dict(decoder.tokens(prompts, 4)) for decoder in decoders)
    assert halved == roomy
    assert len(halved) == 7
