"""Labels rows under the chat templates of real families, which TRL ships, with a tiny tokenizer for each."""

import dataclasses
import functools
import json
import re
import types
from pathlib import Path

import transformers
import trl

import tiny
from tutti_trainer.commands import preview
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.objectives.registry import ROW_FORMATS
from tutti_trainer.spec import config

CASES = Path(__file__).with_name("chats")
TEMPLATES = Path(trl.__file__).with_name("chat_templates")
MODEL = transformers.LlamaConfig(max_position_embeddings=1 << 20)
_NOT_TEXT = re.compile(r"_training$|_vl$|^idefics|^llava")
FAMILIES = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not _NOT_TEXT.search(path.stem))
_SPECIAL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[^\uff5c]+\uff5c>|<(?:start|end)_of_turn>")


def template(name):
    if name == "chatml":
        return tiny.CHATML
    return next(file for folder in (CASES, TEMPLATES) if (file := folder / f"{name}.jinja").exists()).read_text()


@functools.cache
def tokenizer(name):
    words = tiny.tokenizer(template=template(name), eos="<|eos|>")
    words.add_tokens(sorted(set(_SPECIAL.findall(template(name)))), special_tokens=True)
    return words


def case(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


@dataclasses.dataclass
class Labels:
    """`marked` has each example's text, with what trains between ⟦ and ⟧."""

    marked: list[str]
    pipeline: Pipeline
    tally: Tally
    examples: list[Tokens]
    settings: DataSettings

    @property
    def texts(self):
        return [re.sub("[⟦⟧]", "", text) for text in self.marked]

    @property
    def trained(self):
        return [span for text in self.marked for span in re.findall("⟦(.*?)⟧", text, re.DOTALL)]

    @property
    def notices(self):
        return "\n".join(self.pipeline.notices)


class Bench:
    """Resolves one recipe, and then varies it without the binary."""

    def __init__(self, shop):
        self.shop = shop
        self.recipe = config.parse(shop.resolve("acme/model", [{}], assistant_only_loss=True, max_length=None))

    def label(self, family, rows, *, model=None, objective=None, **data):
        """`family` may be a tokenizer, and `objective` names with commas between them."""
        files = [self.shop.rows(rows) if isinstance(rows, list) else str(rows)]
        settings = DataSettings(
            data=dataclasses.replace(self.recipe.data, train=config.Source(files=files), **data),
            model=dataclasses.replace(self.recipe.model, **model or {}),
            objective=_objective(objective) if isinstance(objective, str) else objective or self.recipe.objective,
            dialect=self.recipe.dialect,
        )
        words, tally = tokenizer(family) if isinstance(family, str) else family, Tally()
        pipeline = Pipeline(settings, ROW_FORMATS, words, MODEL)
        examples = [example for group in pipeline.examples(settings.data.train, 0, tally) for example in group]
        marked = [
            "".join(f"⟦{s['text']}⟧" if s["trained"] else s["text"] for s in preview.describe(words, example))
            for example in examples
        ]
        return Labels(marked, pipeline, tally, examples, settings)


def _objective(names):
    candidates = [config.Candidate(name=name, learning_rate=1e-6, shuffle=True) for name in names.split(",")]
    # Of GRPO's settings, only this one bears on rows.
    return config.Objective(
        candidates=candidates, sampling=types.SimpleNamespace(max_tokens=8, toolset=None, rewards=None)
    )
