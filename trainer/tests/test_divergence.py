"""The chunked divergence, against TRL's on whole logits."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from trl.experimental.gkd import GKDTrainer

from tutti_trainer.kernels.divergence import States, divergence
from tutti_trainer.spec import limits

WORDS = 50


@pytest.fixture(autouse=True)
def _three_rows_at_once(monkeypatch):
    monkeypatch.setitem(limits.CHUNK_LOGITS, "cpu", 3 * 4 * WORDS)


def sides(rows, *, bias=False, cap=0.0, size=2.0):
    """The heads are padded unlike, and the states have different widths."""
    torch.manual_seed(0)
    student = States((size * torch.randn(rows, 4)).requires_grad_(), nn.Linear(4, WORDS + 2, bias=bias), 0.7, cap)
    return student, States(size * torch.randn(rows, 6), nn.Linear(6, WORDS + 6, bias=False), 1.3, 2 * cap)


def whole_logits(side):
    logits = side.head(side.hidden)[:, :WORDS] / side.divisor
    return side.cap * (logits / side.cap).tanh() if side.cap else logits


@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("options", [{}, {"bias": True, "cap": 2.0}, {"cap": 2.0}, {"size": 100.0}])
def test_values_and_gradients_are_trls(beta, options):
    student, teacher = sides(10, **options)
    own, taught = whole_logits(student), whole_logits(teacher).detach()
    each = GKDTrainer.generalized_jsd_loss(own, taught, beta=beta, reduction="none").sum(1)
    found = divergence(student, teacher, beta, WORDS)
    close = {"rtol": 1e-4, "atol": 1e-4 * options.get("size", 1)}
    torch.testing.assert_close(found.each, each, **close)
    torch.testing.assert_close(found.entropy, torch.distributions.Categorical(logits=own).entropy(), **close)
    inputs = [student.hidden, *student.head.parameters()]
    expected = torch.autograd.grad(0.5 * each.sum(), inputs)
    (0.5 * found.total).backward()
    torch.testing.assert_close([given.grad for given in inputs], list(expected), **close)
    assert teacher.head.weight.grad is None


@pytest.mark.parametrize("bias", [False, True])
def test_no_positions_give_a_zero_with_a_gradient(bias):
    student, teacher = sides(0, bias=bias)
    found = divergence(student, teacher, 0.5, WORDS)
    found.total.backward()
    assert (found.total.item(), len(found.each), student.head.weight.grad.abs().sum().item()) == (0, 0, 0)


@pytest.mark.parametrize("bias", [False, True])
def test_no_tensor_has_the_logits_of_more_than_a_chunk(bias):
    class Watch(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    student, teacher = sides(40, bias=bias)
    with Watch() as watch:
        divergence(student, teacher, 0.5, WORDS).total.backward()
    assert 3 * WORDS <= watch.largest <= teacher.head.weight.numel() < 40 * WORDS / 4


def test_autocast_rounds_only_the_products():
    student, teacher = sides(10)
    with torch.autocast("cpu", torch.bfloat16):
        found = divergence(student, teacher, 1, WORDS)
    assert found.each.dtype == torch.float32
    torch.testing.assert_close(found.each, divergence(student, teacher, 1, WORDS).each, rtol=0.03, atol=0.01)
