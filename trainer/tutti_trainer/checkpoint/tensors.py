"""A checkpoint's tensors on disk. Either layout loads under any strategy and number of ranks."""

import json
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from tutti_trainer.checkpoint import commit, migrations
from tutti_trainer.kernels import adam8
from tutti_trainer.parallel import wire
from tutti_trainer.parallel.strategies import first_row, local
from tutti_trainer.spec.errors import InputError

warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)|TypedStorage is deprecated")
# torch.distributed.checkpoint's cost per tensor is most of what an adapter's many small ones take.
_ONE_FILE = "state.safetensors"
_ONE_FILE_BYTES = 1 << 29
_DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.uint8: "U8"}


def write(tensors: dict[str, torch.Tensor], draft: Path, group: Any) -> dict[str, int]:
    """Returns the files' checksums, which the ranks compute a share each."""
    if group is None and sum(tensor.nbytes for tensor in tensors.values()) <= _ONE_FILE_BYTES:
        draft.mkdir(parents=True, exist_ok=True)
        _write_one_file(tensors, draft / _ONE_FILE)
        return commit.checksums(draft, [_ONE_FILE])

    from torch.distributed import checkpoint as dcp

    def gather(value: Any) -> list[Any]:
        return wire.gather(value, group) if group else [value]

    # Copying ahead synchronises a CUDA stream, which in a new thread opens a context on GPU 0 for every rank.
    writer = dcp.FileSystemWriter(draft, per_thread_copy_ahead=0)
    try:
        dcp.save(tensors, storage_writer=writer, process_group=group, no_dist=group is None)
    except dcp.CheckpointException as error:
        # It is no Exception, and hides what went wrong.
        cause: BaseException = next(iter(error.failures.values()))[0]
        raise (cause.__context__ if isinstance(cause.__context__, OSError) else cause) from None
    names = gather(sorted(file.name for file in draft.iterdir()))[0]
    shares = gather(commit.checksums(draft, names[group.rank() :: group.size()] if group else names))
    return {name: crc for share in shares for name, crc in share.items()}


def _write_one_file(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """The library's writers take several times as long, and the faster one hides a full disk."""
    # Readers want each tensor aligned, so the wider numbers go first.
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
    index, end = {}, 0
    for name, tensor in ordered.items():
        start, end = end, end + tensor.nbytes
        index[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(tensor.reshape(-1).view(torch.uint8).numpy().data for tensor in ordered.values())


def of(parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Trained weights and optimizer state, by the weights' own names."""
    tensors = {f"weights/{name}": parameter.detach() for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        tensors.update({f"{slot}/{name}": value for slot, value in optimizer.state.get(parameter, {}).items()})
    return tensors


def load(path: Path, parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> None:
    whole, stored = _open(path, parameters)
    for key in stored:
        slot, _, name = key.partition("/")
        if slot != "weights":
            optimizer.state[parameters[name]][slot] = _blank(slot, parameters[name])
    _fill(path, whole, {stored[key]: tensor for key, tensor in of(parameters, optimizer).items()}, alone=False)


def _blank(slot: str, parameter: torch.nn.Parameter) -> torch.Tensor:
    if slot in adam8.SLOTS:
        return adam8.blank(slot, parameter)
    return torch.zeros((), device=parameter.device) if slot == "step" else torch.zeros_like(parameter)


def load_weights(path: Path, parameters: dict[str, torch.nn.Parameter], *, alone: bool) -> None:
    """`alone` says that the other ranks take no part."""
    whole, stored = _open(path, parameters)
    wanted = {stored[f"weights/{name}"]: parameter.detach() for name, parameter in parameters.items()}
    _fill(path, whole, wanted, alone=alone)


def _open(path: Path, parameters: dict[str, torch.nn.Parameter]) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors, if they are in one file, and the stored keys."""
    from torch.distributed import checkpoint as dcp

    whole = safetensors.torch.load_file(path / _ONE_FILE) if (path / _ONE_FILE).exists() else {}
    keys = list(whole or dcp.FileSystemReader(path).read_metadata().state_dict_metadata)
    return whole, _stored_keys(path, keys, parameters)


def _fill(path: Path, whole: dict[str, torch.Tensor], wanted: dict[str, torch.Tensor], *, alone: bool) -> None:
    from torch.distributed import checkpoint as dcp

    if not whole:
        dcp.load(wanted, checkpoint_id=path, no_dist=alone)
        return
    for key, tensor in wanted.items():
        part, first = local(tensor), first_row(tensor)
        part.copy_(whole[key][first : first + len(part)] if part.ndim else whole[key])


def _stored_keys(path: Path, keys: list[str], parameters: dict[str, torch.nn.Parameter]) -> dict[str, str]:
    """From the keys of `of` to the checkpoint's."""
    stored, odd = {}, []
    for key in keys:
        slot, _, name = key.partition("/")
        name = migrations.weight_name(name, parameters)
        if name in parameters:
            stored[f"{slot}/{name}"] = key
        elif slot != "weights":
            # Without optimizer state it never had a gradient, like an adapter on a vision tower, and can go.
            odd.append(name)
    if odd := odd + [name for name in parameters if f"weights/{name}" not in stored]:
        hint = "Name the layers that it trained with lora_target_modules and lora_target_parameters, or start afresh."
        raise InputError(f"cannot resume from {path}, as only one of it and this run trains {min(odd)}", hint)
    return stored
