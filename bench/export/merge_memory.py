"""Measures the peak memory of `tutti export --merge`, on weights in the shape of Llama 3.1 8B.

With all 32 layers it writes 16 GB into --folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peft
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models

TRAINER = Path(__file__).parents[2] / "trainer"
SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
# The kernel's own count, which unlike getrusage leaves out what the parent had when it forked.
MERGE = """
import json, sys
from pathlib import Path
from tutti_trainer.spec.config import Model
from tutti_trainer.shipping import merging
merging.merge(Model(**json.loads(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def write_zeros(tensors: dict[str, torch.Tensor], file: Path) -> None:
    """A sparse file, which takes no room. The memory of a merge does not depend on the numbers."""
    header, size = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [size, size + 2 * tensor.numel()]}
        size += 2 * tensor.numel()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(file, 8 + len(text) + size)


def write_base_and_adapter(folder: Path, layers: int, head: bool) -> None:
    config = transformers.LlamaConfig(num_hidden_layers=layers, dtype=torch.bfloat16, **SHAPE)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    config.save_pretrained(folder / "base")
    write_zeros(model.state_dict(), folder / "base/model.safetensors")

    settings = peft.LoraConfig(r=16, target_modules="all-linear", modules_to_save=["lm_head"] if head else None)
    adapted = peft.get_peft_model(model, settings)
    shapes = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    settings.save_pretrained(folder / "adapter")
    tensors = {name: torch.full(tensor.shape, 0.01) for name, tensor in shapes.items()}
    save_file(tensors, folder / "adapter/adapter_model.safetensors")
    words = Tokenizer(models.WordLevel({"a": 0, "b": 1}))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="a").save_pretrained(folder / "adapter")


def measure(folder: Path) -> str:
    texts = dict.fromkeys(("tokenizer", "dtype", "attention", "chat_template", "eos_token", "pad_token"), "")
    base = {"name": str(folder / "base"), "revision": "main", "bits": 0, "quant_type": "", **texts}
    base |= {"trust_remote_code": False, "double_quant": False}
    command = [sys.executable, "-c", MERGE, json.dumps(base), str(folder / "adapter"), str(folder / "merged")]
    started = time.perf_counter()
    peak = int(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(TRAINER)})) << 10
    size = sum(file.stat().st_size for file in (folder / "merged").glob("*.safetensors"))
    return f"{size / (1 << 30):>12.1f}{peak / (1 << 30):>12.2f}{time.perf_counter() - started:>10.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--head", action="store_true", help="the adapter has a trained output head too")
    parser.add_argument("--folder", help="where the models are written (default: the temporary folder)")
    args = parser.parse_args()
    print(f"{'layers':>6}{'model GiB':>12}{'peak GiB':>12}{'seconds':>10}")
    for layers in args.layers:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            write_base_and_adapter(Path(folder), layers, args.head)
            print(f"{layers:>6}{measure(Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
