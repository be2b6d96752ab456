"""Checks what a job will need of its image and its node, so that it fails at once and with the remedy."""

import ctypes
import os
import resource
import shutil
from pathlib import Path

from tutti_trainer.runtime.agent import packages
from tutti_trainer.runtime.agent.spec import Place, Spec
from tutti_trainer.spec.errors import ExplainedError

# Container runtimes allow 64 KiB or 8 MiB by default, and NCCL pins more than that for one peer.
_LEAST_LOCKED_BYTES = 16 << 20
_CAP_IPC_LOCK = 14
_IMAGES = "`tutti cluster images` lists one"


def check_image(spec: Spec) -> None:
    """These need no device, so the pod that prepares a run finds them out before any GPU is held."""
    if spec.compiler and not shutil.which(os.environ.get("CXX") or spec.compiler):
        message = "DeepSpeed compiles its operators, and this node has no C++ compiler"
        raise ExplainedError("MissingCompiler", message, "Use an image that has g++, or name a compiler in CXX.")
    if spec.deepspeed and spec.needs_gpu and not _is_rocm() and not _has_nvcc():
        message = "DeepSpeed cannot be imported on an NVIDIA GPU without nvcc, and this node has none"
        hint = f"Use an image with CUDA's compiler ({_IMAGES} for deepspeed), or set CUDA_HOME."
        raise ExplainedError("MissingCompiler", message, hint)
    if _uses_rdma(spec):
        try:
            ctypes.CDLL("libibverbs.so.1")
        except OSError:
            message = "the job asked for RDMA, and the image lacks libibverbs, which NCCL loads for it"
            hint = f"Add libibverbs1 and ibverbs-providers to the image, or use another: {_IMAGES} for rdma."
            raise ExplainedError("NoRDMA", message, hint) from None


def check_node(spec: Spec, place: Place) -> None:
    if not _uses_rdma(spec) or place.nodes == 1:
        return
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
    if most != resource.RLIM_INFINITY and most < _LEAST_LOCKED_BYTES and not _may_lock_any_amount():
        message = f"the job asked for RDMA, and this pod may lock only {most >> 10} KiB of memory"
        hint = (
            'An administrator must lift the limit on the nodes: default_ulimits = ["memlock=-1:-1"] for CRI-O, '
            "which `tutti cluster apply` sets, or LimitMEMLOCK=infinity for containerd."
        )
        raise ExplainedError("LockedMemory", message, hint)


def _uses_rdma(spec: Spec) -> bool:
    return spec.needs_gpu and os.environ.get("NCCL_NET") == "IB"


def _is_rocm() -> bool:
    return "rocm" in packages.version("torch") or Path("/opt/rocm").exists()


def _has_nvcc() -> bool:
    """Looks where torch.utils.cpp_extension does."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return Path(home, "bin", "nvcc").exists()
    return bool(shutil.which("nvcc")) or Path("/usr/local/cuda/bin/nvcc").exists()


def _may_lock_any_amount() -> bool:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(fields["CapEff"], 16) >> _CAP_IPC_LOCK & 1)
