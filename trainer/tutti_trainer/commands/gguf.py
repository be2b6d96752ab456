"""`tutti export --format gguf`: merges and converts, and then judges llama.cpp's answers
(internal/model/gguf/convert.go).
"""

import json
import sys
from pathlib import Path
from typing import Any

import transformers

from tutti_trainer.model import architectures, base, hub, precision, stops, tuned
from tutti_trainer.runtime import disks
from tutti_trainer.shipping import merging, proof, to_gguf
from tutti_trainer.spec import config, events


@disks.exporting()
def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    recipe, merged = config.parse(request["recipe"]), Path(request["scratch"])
    folder = recipe.output.model_dir
    own, is_adapter = tuned.in_folder(recipe.model, folder), Path(folder, "adapter_config.json").exists()
    model_config, tokenizer = hub.load_config(recipe.model if is_adapter else own), hub.load_tokenizer(own)
    generation = stops.base_generation_config(own, model_config)
    stop_tokens = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]

    if not model_config.architectures:
        skeleton = base.skeleton(own, model_config, precision.stored_dtype(model_config))
        model_config.architectures = [type(skeleton).__name__]
    model_config.save_pretrained(merged)
    to_gguf.write_vocabulary(tokenizer, recipe.model, merged)
    to_gguf.check_support(merged)
    if architectures.is_multimodal(model_config):
        events.notice("the GGUF has the text model, and not the parts that read images or sound")

    if is_adapter:
        events.phase("Merging the adapter")
        merging.merge(recipe.model, folder, merged)
        to_gguf.write_vocabulary(tokenizer, recipe.model, merged)
    else:
        for file in Path(folder).glob("model*.safetensors*"):
            (merged / file.name).symlink_to(file)
    sampling = _sampling(generation)
    # The converter copies these into the file, where a base model's repetition penalty would alter answers.
    (merged / "generation_config.json").write_text(json.dumps(sampling if generation.do_sample else {}))
    events.phase("Converting to GGUF")
    to_gguf.convert(merged, request["type"], Path(request["file"]), request["name"], tokenizer, stop_tokens)

    description = {
        "bos": tokenizer.bos_token if to_gguf.adds_bos(tokenizer) else "",
        "stops": [{"id": token, "text": tokenizer.convert_ids_to_tokens(token)} for token in stop_tokens],
        "sampling": sampling,
        "chats": [proof.of_chat(tokenizer, messages) for messages in request["chats"]],
        "rows": proof.of_rows(recipe) if request["rows"] else [],
    }
    events.emit("ready", message=json.dumps(description))
    if answers := sys.stdin.readline():
        events.emit("answer", message=json.dumps(proof.agreement(recipe, merged, json.loads(answers))))


def _sampling(generation: Any) -> dict[str, float]:
    if not generation.do_sample:
        return {"temperature": 0}
    given = {name: getattr(generation, name) for name in ("temperature", "top_k", "top_p")}
    return {name: value for name, value in given.items() if value is not None}
