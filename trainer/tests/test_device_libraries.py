"""What the trainer asks of PyTorch where its defaults go wrong on some GPUs."""

import datetime

import pytest
import torch
import torch.distributed as dist
from torch.distributed import checkpoint as dcp

import tiny
from tutti_trainer.checkpoint import tensors
from tutti_trainer.checkpoint.saver import Saver
from tutti_trainer.model import tuned
from tutti_trainer.parallel import strategies
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import config

ROWS = tiny.pairs(4)


@pytest.mark.parametrize("purpose", ["training", "answering"])
def test_attention_stays_off_cudnn(shop, llama, purpose):
    torch.backends.cuda.enable_cudnn_sdp(True)
    if purpose == "training":
        shop.prepare_model(llama, ROWS)
    else:
        tuned.describe(config.parse(shop.resolve(llama, ROWS)).model).load(torch.float32, torch.device("cpu"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_writing_a_large_checkpoint_touches_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_ONE_FILE_BYTES", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(dcp.filesystem, "_OverlappingCpuLoader", lambda *_, **__: pytest.fail("it opens a stream"))
    assert tensors.write({"weights/a": torch.ones(3)}, tmp_path / "draft", None)


@pytest.mark.cpu
def test_experts_train_on_rocm_without_a_grouped_product(shop, models, monkeypatch):
    expected = shop.train(models("qwen3_moe"), ROWS, max_steps=2).losses
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.0+rocm6.4"))
    for owner, name in ((torch, "_grouped_mm"), (torch.nn.functional, "grouped_mm")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("ROCm has no such kernel"), raising=False)
    assert shop.train(models("qwen3_moe"), ROWS, max_steps=2).losses == pytest.approx(expected, rel=1e-5)


def test_subgroups_have_the_runs_timeout(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    hours = datetime.timedelta(hours=3)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1, timeout=hours)
    try:
        world = World(0, 1, 0, 1, torch.device("cpu"), hours)
        saver = Saver(None, dict, world, every=0, sharded=True, step=0)
        mesh = strategies.device_mesh(world, 1, world.device)
        groups = [saver._group, *mesh.get_all_groups(), world.subgroup(), world.subgroup(world.mesh.neighbours(1))]
        assert [group._get_backend(world.device).options._timeout for group in groups] == [hours] * 4
    finally:
        dist.destroy_process_group()
