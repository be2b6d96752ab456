"""A checkpoint's tensors on disk. Either layout loads under any strategy and number of ranks."""

import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist

from tutti_trainer.model.parallel import first_row, local
from tutti_trainer.training import commit

warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)|TypedStorage is deprecated")
# torch.distributed.checkpoint's cost per tensor is most of what an adapter's many small ones take.
_ONE_FILE = "state.safetensors"
_ONE_FILE_BYTES = 1 << 29


def write(tensors: dict[str, torch.Tensor], draft: Path, group: Any) -> dict[str, int]:
    """Returns the files' checksums, which the ranks compute a share each."""
    if group is None and sum(tensor.nbytes for tensor in tensors.values()) <= _ONE_FILE_BYTES:
        draft.mkdir(parents=True, exist_ok=True)
        (draft / _ONE_FILE).write_bytes(safetensors.torch.save({k: v.contiguous() for k, v in tensors.items()}))
        return commit.checksums(draft, [_ONE_FILE])

    from torch.distributed import checkpoint as dcp

    def gather(value: Any) -> list[Any]:
        values = [value] * (group.size() if group else 1)
        if group:
            dist.all_gather_object(values, value, group)
        return values

    try:
        dcp.save(tensors, checkpoint_id=draft, process_group=group, no_dist=group is None)
    except dcp.CheckpointException as error:
        # It is no Exception, and hides what went wrong.
        cause: BaseException = next(iter(error.failures.values()))[0]
        raise (cause.__context__ if isinstance(cause.__context__, OSError) else cause) from None
    names = gather(sorted(file.name for file in draft.iterdir()))[0]
    shares = gather(commit.checksums(draft, names[group.rank() :: group.size()] if group else names))
    return {name: crc for share in shares for name, crc in share.items()}


def of(parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Trained weights and optimizer state, by the weights' own names."""
    tensors = {f"weights/{name}": parameter.detach() for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        tensors.update({f"{slot}/{name}": value for slot, value in optimizer.state.get(parameter, {}).items()})
    return tensors


def load(path: Path, parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer) -> None:
    from torch.distributed import checkpoint as dcp

    whole = safetensors.torch.load_file(path / _ONE_FILE) if (path / _ONE_FILE).exists() else {}
    for key in whole or dcp.FileSystemReader(path).read_metadata().state_dict_metadata:
        slot, _, name = key.partition("/")
        if slot != "weights":
            parameter = parameters[name]
            blank = torch.zeros((), device=parameter.device) if slot == "step" else torch.zeros_like(parameter)
            optimizer.state[parameter][slot] = blank
    if not whole:
        dcp.load(of(parameters, optimizer), checkpoint_id=path)
        return
    for key, tensor in of(parameters, optimizer).items():
        part, first = local(tensor), first_row(tensor)
        part.copy_(whole[key][first : first + len(part)] if part.ndim else whole[key])
