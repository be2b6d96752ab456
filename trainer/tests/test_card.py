"""Users' text stays text in a model card."""

import json

import tiny
from harness import LORA
from tutti_trainer.shipping import card


def test_a_label_puts_no_escape_code_into_the_card(shop, llama):
    folder = shop.train(llama, tiny.pairs(4), **LORA, max_steps=1).folder
    record = json.loads((folder / "provenance.json").read_text())
    scores = {"f1/\x1b[31mré\x9b\x07\u202ed": {"value": 1, "low": 0, "high": 1, "rows": 2}}
    text = card.text(record | {"evaluation": {"base": scores, "tuned": scores}})
    assert "`f1/\ufffd[31mré\ufffd\ufffd\ufffdd`" in text
    assert text.replace("\n", "").isprintable()
