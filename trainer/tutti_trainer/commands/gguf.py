"""`tutti export --format gguf`: merges and converts, and then scores llama.cpp's answers
(internal/model/gguf/convert.go).
"""

import json
import sys
from pathlib import Path
from typing import Any

import transformers

from tutti_trainer.data.images.sources import Access
from tutti_trainer.model import tuned
from tutti_trainer.model.tuned_images import processor_of
from tutti_trainer.runtime import disks
from tutti_trainer.shipping import image_proof, proof, to_gguf
from tutti_trainer.spec import config, events


@disks.exporting()
def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    recipe, scratch = config.parse(request["recipe"]), Path(request["scratch"])
    model = tuned.describe(recipe.model, recipe.output.model_dir).for_writing()
    projector, processor = request.get("projector"), processor_of(model, Access.of_rows(recipe.data.image_urls))
    conversion = to_gguf.Conversion(model, scratch, unquantised_base=request["unquantised_base"])
    architecture = conversion.write(
        Path(request["file"]), request["type"], request["name"], with_projector=bool(projector)
    )
    asked = []
    if projector:
        conversion.write_projector(Path(projector), request["projector_type"], request["name"], processor.family)
        asked = image_proof.questions(recipe, model, processor, has_rows=request["rows"]) if request["check"] else []

    chats = [proof.of_chat(model.tokenizer, messages) for messages in request["chats"]]
    rows, tool_lists = proof.of_rows(recipe) if request["rows"] else ([], [])
    with_tools = proof.with_tools(model.tokenizer, tool_lists)
    for prompt in chats + with_tools + rows:
        prompt["text"] = prompt["text"] and conversion.words.spelled(prompt["text"])
    description = {
        "architecture": architecture,
        "bos": conversion.words.bos,
        "stops": [{"id": token, "text": model.tokenizer.convert_ids_to_tokens(token)} for token in model.stops],
        "sampling": conversion.sampling,
        "chats": chats,
        "with_tools": with_tools,
        "rows": rows,
        "images": [question.described for question in asked],
        "image_tokens": processor.family.token_range if projector else None,
    }
    events.emit("ready", message=json.dumps(description))
    if answers := sys.stdin.readline():
        stored_bytes = sum(file.stat().st_size for file in scratch.glob("*.safetensors"))
        given = [
            a | {"prompt": asked[a["image_question"]].prompt} if "image_question" in a else a
            for a in json.loads(answers)
        ]
        events.emit("answer", message=json.dumps(proof.score(conversion.model, stored_bytes, given, processor)))
