"""Rows with images as other tools write them, ordinary files, and what is refused before any weights load."""

import base64
import http.server
import io
import json
import os
import random
import shutil
import struct
import threading
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageFile

import tiny_vision
from harness import Workshop
from tiny_vision import IMAGE_ID, picture
from tutti_trainer.data import dataset, read_arrow, workers
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.images import decoding, sources
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.row_formats import ROW_FORMATS
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.model import hub
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import InputError

PNG = picture(0)
BASE64 = base64.b64encode(PNG).decode()
URI = "data:image/png;base64," + BASE64
WORDS = {"type": "text", "text": "the red cat"}
ANSWER = {"role": "assistant", "content": "runs"}


def chat(*parts, **columns):
    return {
        "messages": [{"role": "user", "content": parts[0] if isinstance(parts[0], str) else [*parts]}, ANSWER]
    } | columns


class Reader:
    """Resolves one recipe, and reads other rows with it."""

    def __init__(self, shop, family):
        self.shop, self.folder = shop, shop.folder
        self.recipe = config.parse(shop.resolve(tiny_vision.model(family), [chat("a")]))
        self.tokenizer, self.config = hub.load_tokenizer(self.recipe.model), hub.load_config(self.recipe.model)
        (self.folder / "cat.png").write_bytes(PNG)

    def data(self, rows, **changes):
        source = config.Source(files=[self.shop.rows(rows) if isinstance(rows, list) else str(rows)])
        settings = replace(DataSettings.of(self.recipe), data=replace(self.recipe.data, train=source, **changes))
        return dataset.prepare(settings, ROW_FORMATS, self.tokenizer, self.config, self.shop.alone)

    def examples(self, rows, **changes):
        split = self.data(rows, **changes).train
        return [split.store[number] for number in split.examples]


@pytest.fixture(scope="module")
def reader(binary, tmp_path_factory):
    return Reader(Workshop(binary, tmp_path_factory.mktemp("rows")), "qwen3_vl")


@pytest.fixture(scope="module")
def expected(reader):
    return reader.examples([chat({"type": "image"}, WORDS, images=["cat.png"])])[0]


def assert_same(example, expected):
    assert example.ids.tolist() == expected.ids.tolist()
    assert [image[1:] for image in example.images] == [image[1:] for image in expected.images]


SHARE_GPT = [{"from": "human", "value": "<image>the red cat"}, {"from": "gpt", "value": "runs"}]
SHAPES = {
    "TRL, one image": chat({"type": "image", "text": None, "index": 0}, WORDS, image="cat.png"),
    "TRL, text": chat("the red cat", images=[URI]),
    "TRL, a completion": {"prompt": chat("the red cat")["messages"][:1], "completion": [ANSWER], "image": "cat.png"},
    "plain prompt": {"prompt": "the red cat", "completion": " runs", "image": "cat.png"},
    "Axolotl, path": chat({"type": "image", "path": "cat.png"}, WORDS),
    "Axolotl, url": chat({"type": "image", "url": URI}, WORDS),
    "Axolotl, base64": chat({"type": "image", "base64": BASE64}, WORDS),
    "Axolotl, image": chat({"type": "image", "image": "cat.png"}, WORDS),
    "LLaMA-Factory": {"conversations": SHARE_GPT, "images": ["cat.png"]},
    "Alpaca": {"instruction": "<image>the red cat", "output": "runs", "images": '["cat.png"]'},
    "OpenAI": chat({"type": "image_url", "image_url": {"url": URI, "detail": "low"}}, WORDS),
    "Ollama": {"messages": [{"role": "user", "content": "the red cat", "images": [BASE64]}, ANSWER]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_writers_shape_gives_the_same_example(reader, expected, shape):
    assert_same(reader.examples([SHAPES[shape]])[0], expected)


def test_parquet_holds_bytes_or_paths_and_mixes_with_text(reader, expected):
    cells = [[{"bytes": PNG, "path": "gone.png"}], [], [{"bytes": None, "path": "cat.png"}], None]
    path = reader.shop.path("rows.parquet")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([chat("the red cat", images=cell) for cell in cells]), path)
    embedded, text, named, null = reader.examples(path)
    assert_same(embedded, expected)
    assert_same(named, expected)
    assert (embedded.images[0].source, text.images, null.images) == (PNG, (), ())


def test_media_dir_is_where_paths_start(reader, expected, tmp_path):
    (tmp_path / "other.png").write_bytes(PNG)
    assert_same(reader.examples([chat("the red cat", image="other.png")], media_dir=str(tmp_path))[0], expected)


def test_a_prompt_has_the_tokens_that_trained_and_an_unexpanded_text(reader, expected):
    processor = Processor(reader.recipe.model, reader.tokenizer, sources.Access())
    asked = SHAPES["OpenAI"]["messages"][:1]
    prompt = Prompter(reader.tokenizer, processor=processor).chat(asked)
    assert prompt.tokens == expected.ids[: len(prompt.tokens)].tolist()
    assert (prompt.text.count("<image>"), prompt.images[0][1:]) == (1, expected.images[0][1:])
    with pytest.raises(InputError, match="is no data URI"):
        Prompter(reader.tokenizer, processor=processor).chat(SHAPES["Axolotl, path"]["messages"][:1])
    with pytest.raises(InputError, match="hold an image"):
        Prompter(reader.tokenizer).chat(asked)


@pytest.mark.parametrize("form", ["text only", "parts only"])
def test_a_template_that_takes_one_form_of_content_still_gets_the_image(reader, expected, form, monkeypatch):
    parts = reader.tokenizer.chat_template.replace("m['content'] is string", "false")
    monkeypatch.setattr(reader.tokenizer, "chat_template", tiny_vision.tiny.CHATML if form == "text only" else parts)
    assert_same(reader.examples([SHAPES["OpenAI"]])[0], expected)


def test_a_template_that_only_the_processor_has_is_the_models_own(reader, tmp_path):
    folder = Path(shutil.copytree(reader.recipe.model.name, tmp_path / "model"))
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": reader.tokenizer.chat_template}))
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"processor_class": "Qwen3VLProcessor"}))
    found = hub.load_tokenizer(replace(reader.recipe.model, name=str(folder)))
    assert found.chat_template == reader.tokenizer.chat_template


def test_a_formatter_says_that_it_leaves_images_out(reader, capsys):
    assert not reader.examples([{"caption": "a cat", "image": "cat.png"}], template="{{ caption }}")[0].images
    assert "not trained on ('image')" in capsys.readouterr().out


def test_memory_does_not_grow_with_the_images(reader, monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 1)
    monkeypatch.setattr(read_arrow, "_BATCH_BYTES", 1 << 20)

    def peak(count):
        # Decoders stop at a PNG's end.
        rows = [chat("a", image=picture(seed) + bytes([seed]) * (1 << 18)) for seed in range(count)]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := reader.shop.path("rows.parquet"))
        tracemalloc.start()
        try:
            assert len(reader.data(path).train.store.images) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) + (4 << 20) > peak(96)


def test_an_image_never_trains_and_is_never_cut(reader):
    """TRL 4289 and 5927. In TRL's dialect all other tokens of these rows train."""
    turns = chat({"type": "image", "path": "cat.png"}, WORDS)["messages"] * 2
    (whole,) = reader.examples([{"messages": turns}])
    assert whole.trained[1:].tolist() == (whole.ids != IMAGE_ID)[1:].tolist()
    rng = random.Random(0)
    for limit in [whole.images[1].end - 1, whole.images[1].end, *rng.sample(range(8, len(whole)), 6)]:
        (cut,) = reader.examples([{"messages": turns}], max_length=limit)
        assert len(cut) <= limit
        assert (cut.ids == IMAGE_ID).sum() == sum(image.tokens for image in cut.images)
        assert cut.images == tuple(image for image in whole.images if image.end <= limit)


def test_a_row_whose_image_passes_the_limit_is_named(reader, capsys):
    rows, short = [chat("a"), SHAPES["OpenAI"]], {"max_length": 16, "assistant_only": True}
    assert len(reader.examples(rows, **short)) == 1
    assert "rows.jsonl:2)" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"rows.jsonl:2: \d+ tokens is more than max_length 16"):
        reader.examples(rows, long_rows="fail", **short)
    packed = reader.examples(rows, long_rows="split", packing=True, **short)
    assert not any(IMAGE_ID in example.ids for example in packed)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def claiming(width, height):
    """A PNG whose header says that size."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def embedded(content):
    return chat("a", image="data:image/png;base64," + base64.b64encode(content).decode())


RED = Image.new("RGB", (8, 8), "red")
BAD = {
    "gone.png' cannot be read: No such file": chat("a", image="gone.png"),
    "is not a file": chat("a", image="."),
    "is broken": embedded(PNG[: len(PNG) // 2]),
    "in no format that tutti reads": embedded(b"<html>404</html>"),
    "not valid base64": chat("a", image=URI[:-5] + "!"),
    "several frames": embedded(saved(RED, "GIF", save_all=True, append_images=[Image.new("RGB", (8, 8), "blue")])),
    "cannot take the embedded image, of 900x2 pixels": embedded(picture(0, (900, 2))),
    "has 2 images, and its messages have places for 1": chat("<image>a", images=["cat.png"] * 2),
    "has 0 images, and its messages have places for 1": chat({"type": "image"}, WORDS),
    "has 1 images, and its messages have places for 2": chat("<image><image>", image="cat.png"),
    "in its text, and no image": chat("<image>a"),
    "their text has <image> 2 times": chat({"type": "image"}, {"type": "text", "text": "<image>"}, image="cat.png"),
    "image 2 of the field 'images' is empty": chat("a", images=["cat.png", None]),
    "must be an image's path": chat("a", image=7),
    "which a model cannot write": {"messages": [ANSWER | {"content": [{"type": "image", "path": "cat.png"}]}]},
    "holds 'videos'": chat("a", videos=["a.mp4"]),
    "part of type 'input_audio'": chat({"type": "input_audio"}),
    "'http://127.0.0.1:9/a.png' is at a web address": chat("a", image="http://me:secret@127.0.0.1:9/a.png?secret"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_image_is_named_with_its_row(reader, message):
    with pytest.raises(InputError, match=rf"rows\.jsonl:2: .*{message}"):
        reader.data([chat("a"), BAD[message]])


def test_limits_hold_before_anything_is_decoded(reader, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(InputError, match="20000x20000 pixels, and the limit is 100,000,000"):
        reader.data([embedded(claiming(20000, 20000))])
    with (reader.folder / "huge.png").open("wb") as file:
        file.truncate(1 << 34)
    with pytest.raises(InputError, match="more than 64 MiB"):
        reader.data([chat("a", image="huge.png")])
    os.remove(file.name)


def test_a_web_address_is_fetched_if_allowed(reader, expected, tmp_path):
    (tmp_path / "cat.png").write_bytes(PNG)

    def handler(*arguments):
        return http.server.SimpleHTTPRequestHandler(*arguments, directory=tmp_path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            (example,) = reader.examples([chat("the red cat", image=url + "cat.png")], image_urls=True)
            with pytest.raises(InputError, match=r"rows\.jsonl:1: .*404"):
                reader.data([chat("a", image=url + "gone.png")], image_urls=True)
        finally:
            server.shutdown()
    assert_same(example, expected)
    assert example.images[0].source == PNG


def rotated():
    image, tags = Image.new("RGB", (32, 16), "blue"), Image.Exif()
    image.paste("red", (0, 8, 16, 16))
    tags[0x0112] = 6
    return saved(image, "JPEG", exif=tags, quality=100, subsampling=0)


FILES = {
    "rotated JPEG": (rotated(), (16, 32), (255, 0, 0)),
    "transparent PNG": (saved(Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG"), (4, 4), (255, 255, 255)),
    "transparent palette": (saved(Image.new("P", (4, 4), 0), "PNG", transparency=0), (4, 4), (255, 255, 255)),
    "grey": (saved(Image.new("L", (1, 1), 90), "PNG"), (1, 1), (90, 90, 90)),
    "16-bit grey": (saved(Image.new("I;16", (4, 4), 90 << 8), "PNG"), (4, 4), (90, 90, 90)),
    "fax": (saved(Image.new("1", (8, 8), 1), "TIFF", compression="group4"), (8, 8), (255, 255, 255)),
    "CMYK": (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (8, 8), (255, 0, 0)),
    "WebP": (saved(RED, "WEBP", lossless=True), (8, 8), (255, 0, 0)),
    "a camera's two pictures": (saved(RED, "MPO", save_all=True, append_images=[RED]), (8, 8), (255, 0, 0)),
}


@pytest.mark.parametrize("kind", FILES)
def test_ordinary_files_look_as_in_a_viewer(reader, kind):
    content, size, corner = FILES[kind]
    image = decoding.decode(content, kind)
    assert (image.mode, image.size) == ("RGB", size)
    assert image.getpixel((0, 0)) == pytest.approx(corner, abs=3)
    assert reader.examples([embedded(content)])[0].images[0][2:4] == size


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_files_never_crash():
    rng, refused = random.Random(0), 0
    for content, _, _ in [*FILES.values()] * 30:
        damaged = bytearray(content[: rng.choice([len(content), rng.randrange(len(content))])])
        for _ in range(3 if damaged else 0):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            assert decoding.decode(bytes(damaged), "it").mode == "RGB"
        except InputError:
            refused += 1
    assert refused > 100


def test_pixels_count_in_the_fingerprint_and_the_cache(reader, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TUTTI_DATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TUTTI_DATA_CACHE_GIB", "1")
    rows = tmp_path / "first" / "rows.jsonl"
    rows.parent.mkdir()
    rows.write_text(json.dumps(chat("a", image="cat.png")))
    path = rows.with_name("cat.png")
    path.write_bytes(PNG)
    first = reader.data(rows)
    assert reader.data(rows).fingerprint == first.fingerprint
    assert "in the cache" in capsys.readouterr().out
    moved = reader.data(Path(shutil.copytree(rows.parent, tmp_path / "second"), rows.name))
    assert (moved.fingerprint, moved.train.store[0].images[0].source) == (
        first.fingerprint,
        f"{tmp_path}/second/cat.png",
    )
    path.write_bytes(picture(1))
    with pytest.raises(InputError, match="has changed since its row was read"):
        first.processor.arrays(first.train.store[0].images[0])
    changed = reader.data(rows)
    assert changed.fingerprint != first.fingerprint
    assert np.array_equal(changed.train.store[0].ids, first.train.store[0].ids)


def test_rows_that_differ_only_in_their_pixels_are_no_copies(reader):
    rows = [embedded(picture(seed)) for seed in (0, 1, 2, 2)]
    assert len(reader.examples(rows, deduplicate=True)) == 3


@pytest.mark.cold
def test_preview_shows_each_images_size_and_tokens(shop):
    path = tiny_vision.picture_file(shop.folder, 0)
    shown = shop.tutti("preview", shop.recipe_file(tiny_vision.model("qwen3_vl"), [tiny_vision.row([path])]))
    assert f"image 1: {path}, 20\u00d712 pixels, 15 tokens" in shown.stdout
    assert "<image>\u00d715" in shown.stdout
    assert "; 1 image" in shown.stderr


def test_a_model_without_a_tower_refuses_a_row_with_an_image(shop, llama):
    with pytest.raises(InputError, match=r"rows\.jsonl:1: .*reads no images"):
        shop.examples(llama, [{"messages": [{"role": "user", "content": "the red cat", "images": [BASE64]}, ANSWER]}])
