"""Draws the pictures of images.yaml, and writes its rows: `python draw_parcels.py`, with Pillow."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

# The question is always the same, and the rule is made up, so only the sticker's colour tells the answer.
RULE = {
    (220, 30, 30): "The sticker is red, so return it.",
    (30, 160, 50): "The sticker is green, so ship it.",
    (30, 70, 220): "The sticker is blue, so repair it.",
}
SIDE = 64


def parcel(colour: tuple[int, ...], rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), (rng.randint(215, 245),) * 3)
    size, draw = rng.randint(28, 44), ImageDraw.Draw(image)
    left, top = rng.randint(2, SIDE - size - 2), rng.randint(2, SIDE - size - 2)
    shade = tuple(value + rng.randint(-25, 25) for value in colour)
    rng.choice([draw.ellipse, draw.rectangle])((left, top, left + size, top + size), fill=shade)
    return image


def main() -> None:
    folder, rng = Path(__file__).with_name("data") / "parcels", random.Random(0)
    folder.mkdir(exist_ok=True)
    for split, each in (("train", 5), ("test", 3)):
        rows = []
        for number, (colour, answer) in enumerate([*RULE.items()] * each):
            name = f"{split}-{number:02}.png"
            parcel(colour, rng).save(folder / name, optimize=True)
            question = {"role": "user", "content": "What do we do with this parcel?"}
            rows.append({"prompt": [question], "completion": [{"role": "assistant", "content": answer}], "image": name})
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
