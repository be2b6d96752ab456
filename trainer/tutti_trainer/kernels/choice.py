"""The one place where kernels are chosen. On a GPU, a fused one runs only once it has agreed with plain PyTorch."""

from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AttentionInterface

from tutti_trainer.kernels import (
    attention,
    cudnn_attention,
    delta_rule,
    dropout,
    flash,
    fp8,
    gating,
    head,
    joint,
    layers,
    layers_cpu,
    lora,
    lora_cpu,
    pairs,
    races,
    recurrent,
    rounding,
    simulation,
)
from tutti_trainer.kernels.checks import Checks
from tutti_trainer.kernels.scorer import Choice
from tutti_trainer.kernels.startup_checks import StartupChecks
from tutti_trainer.model import architectures, experts, four_bit, four_bit_experts
from tutti_trainer.model.precision import Precision
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Kernels

PLAIN = "pytorch"
# transformers would take a name with "flash" in it for one of its own.
_PER_EXAMPLE, _ALL_EXAMPLES, _LONG_EXAMPLES = "tutti_per_example", "tutti_all_examples", "tutti_long_examples"
AttentionInterface.register(_PER_EXAMPLE, attention.per_example)
AttentionInterface.register(_ALL_EXAMPLES, flash.all_examples)
AttentionInterface.register(_LONG_EXAMPLES, cudnn_attention.long_examples)


def install(
    model: Any,
    settings: Kernels,
    formats: Precision,
    world: World,
    *,
    eager: bool,
    in_fp8: bool,
    summed: bool,
    temperature: float,
    sharded: bool,
) -> Choice:
    """Changes the forward passes of `model`, which has its adapter and is not yet sharded.

    `eager` keeps transformers' own attention and head. `summed` and `temperature` are the objective's. `sharded` says
    that FSDP rounds all weights as it gathers them.
    """
    if in_fp8:
        _refuse_unsuited_fp8(world)
    config = model.config
    known = architectures.is_known(config) and not eager
    if known:
        # With USE_HUB_KERNELS=1, transformers would undo the forward passes below at each change to or from training.
        model.set_use_kernels(False)
    flat = known and architectures.is_unpadded(config)
    # Dividing the states and the cap divides the capped logits.
    cap = architectures.cap(config) / temperature if known else 0
    own_head = head.Head(config.get_text_config().vocab_size, cap, summed) if known else None
    choice = Choice(
        on_gpu=simulation.is_gpu(world.device),
        flat=flat,
        share=flat and settings.shared_prefixes,
        recurrent=flat and recurrent.install(model),
        head=own_head,
        temperature=temperature,
        decoding_graphs=settings.cuda_graphs,
        names={"attention": PLAIN if flat else "transformers", "head": PLAIN if known else "transformers"},
    )
    if flat:
        architectures.text_model(model).set_attn_implementation(_PER_EXAMPLE)
    else:
        parts = "attention" if known else "attention and head"
        events.notice(f"{config.model_type} trains through transformers' own {parts}, with padding")
        recurrent.keep_adapters_in_use(model)
    if known:
        experts.install(model)
        if not choice.on_gpu:
            layers_cpu.install(architectures.text_model(model))
    if choice.on_gpu:
        chooser = _GpuChooser(model, choice, formats, world, fused=settings.fused, sharded=sharded)
        chooser.choose(in_fp8=in_fp8, summed=summed)
    elif any(hasattr(module, "lora_dropout") for module in model.modules()):
        choice.names["lora"] = PLAIN if lora_cpu.install(model) else "peft"
    return choice


def _refuse_unsuited_fp8(world: World) -> None:
    cause = fp8.obstacle(world.device) if simulation.is_gpu(world.device) else "needs a GPU, from Ada or Hopper on"
    if cause := next(filter(None, world.gather(cause)), ""):
        raise fp8.refusal(cause)


def obstacle(device: torch.device) -> str:
    """Why no fused kernel can run on the device, if none can."""
    if device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) < (8, 0):
        return f"{torch.cuda.get_device_name(device)} is older than Ampere"
    return ""


def _per_example(module: Any, _: None, *states: Any, **options: Any) -> Any:
    return attention.per_example(module, *states, **options)


class _GpuChooser:
    """Triton and Liger are imported inside the checks, where their absence is one more cause of failure."""

    def __init__(
        self, model: Any, choice: Choice, formats: Precision, world: World, *, fused: bool, sharded: bool
    ) -> None:
        self._model, self._choice, self._fused, self._device = model, choice, fused, world.device
        self._world, self._text = world, architectures.text_model(model)
        self._config, self._dtype = model.config.get_text_config(), formats.compute
        self._sharded = sharded
        self._checks = Checks(world.device, formats.compute, sharded=sharded)
        self._startup = StartupChecks(world, obstacle(world.device))

    def choose(self, *, in_fp8: bool, summed: bool) -> None:
        events.phase("Checking the GPU's kernels")
        # Other objectives than SFT learn from small differences of log-probabilities, which FP8's rounding would drown.
        self._lora(self._fp8(rounds_forward=summed) if in_fp8 else None)
        self._four_bit()
        if self._choice.flat:
            self._attention()
        if self._choice.head:
            self._head(self._choice.head)
        if architectures.is_known(self._model.config):
            self._norms()
            self._rotary()
            self._gating()
        self._linear_attention()
        self._optimizer()
        self._startup.report()

    def _passes(self, part: str, name: str, check: Callable[[], object]) -> bool:
        passed = self._fused and self._startup.passes(part, check)
        self._choice.names[part] = name if passed else PLAIN
        return passed

    def _wins(self, part: str, check: Callable[[], bool]) -> bool:
        """`check` raises if the new way is wrong, and says whether it is faster. All ranks must find it so."""
        verdicts: list[bool] = []
        return self._startup.passes(part, lambda: verdicts.append(check())) and all(self._world.gather(verdicts[0]))

    def _liger(self) -> Any:
        from tutti_trainer.kernels import liger

        if self._device.type == "cpu":
            simulation.complete_interpreter()
        return liger

    def _heads(self, modules: Iterable[Any]) -> list[tuple[tuple[int, int], int]]:
        """Each kind of attention among `modules`: the numbers of query and key heads, and their width."""
        queries = self._config.num_attention_heads
        attending = (module for module in modules if type(module).__name__.endswith("Attention"))
        return sorted({((queries, queries // getattr(m, "num_key_value_groups", 1)), m.head_dim) for m in attending})

    def _attention(self) -> None:
        def check(*, share: bool) -> None:
            if self._device.type == "cpu":
                simulation.supply_flash_attention()
            elif self._dtype != torch.bfloat16:
                raise ValueError("FlashAttention needs bf16")
            if getattr(self._config, "attention_dropout", 0) or getattr(self._config, "attn_pdrop", 0):
                raise ValueError("the model drops attention weights at random, which cannot be checked")
            for heads, width in narrow:
                self._checks.attention(flash.all_examples, heads, width, share=share, sinks=sinks)

        def check_later(name: str) -> None:
            torch.nn.attention.activate_flash_attention_impl(name)
            for share in {False, choice.share}:
                check(share=share)
            # It takes over PyTorch's ordinary attention too, which decoding uses.
            for heads, width in narrow:
                module = SimpleNamespace(num_key_value_groups=heads[0] // heads[1])
                self._checks.attention(partial(_per_example, module), heads, width, share=False)

        choice, kinds = self._choice, self._heads(self._text.modules())
        narrow = [kind for kind in kinds if kind[1] <= flash.WIDEST_HEAD]
        sinks = any(hasattr(module, "sinks") for module in self._text.modules())
        if not self._passes("attention", "flash", partial(check, share=False)):
            return
        self._text.set_attn_implementation(_ALL_EXAMPLES)
        choice.replayable = narrow == kinds
        # Some builds align the causal mask at an example's start.
        choice.share = choice.share and self._startup.passes("shared prefixes", partial(check, share=True))
        # Ranks check together, so all must have it.
        if len(names := set(self._world.gather(flash.later_release(self._device)))) == 1 and (name := names.pop()):
            if self._startup.passes(f"{name} attention", partial(check_later, name)):
                choice.names["attention"] = name
            elif torch.nn.attention.current_flash_attention_impl():
                torch.nn.attention.restore_flash_attention_impl()
        if not sinks:
            self._cudnn([kind for kind in kinds if kind[1] <= cudnn_attention.WIDEST_HEAD])

    def _cudnn(self, kinds: list[tuple[tuple[int, int], int]]) -> None:
        def check() -> bool:
            for kind in kinds:
                self._checks.attention(cudnn_attention.where_it_can, *kind, share=False)
            return races.attention_wins(cudnn_attention.where_it_can, flash.all_examples, *kinds[0], self._device)

        available = kinds and all(self._world.gather(cudnn_attention.is_available(self._device)))
        if available and self._wins("cuDNN attention", check):
            self._text.set_attn_implementation(_LONG_EXAMPLES)
            self._choice.names["long attention"] = "cudnn"

    def _head(self, plain: head.Head) -> None:
        def kernel() -> head.CrossEntropy:
            from tutti_trainer.kernels import head_triton

            return head_triton.cross_entropy

        layer = self._model.get_output_embeddings()
        if head.is_matrix(layer) and self._passes(
            "head", "triton", lambda: self._checks.head(kernel(), plain.vocabulary, plain.cap)
        ):
            self._choice.head = head.Head(plain.vocabulary, plain.cap, plain.summed, kernel())

    def _fp8(self, *, rounds_forward: bool) -> fp8.Products:
        """The user has asked for other arithmetic, so a failure stops the run."""
        if not (suited := fp8.suited(self._text)):
            raise fp8.refusal(f"it needs linear layers whose widths are multiples of {fp8.MULTIPLE}, and finds none")

        def check(cast: fp8.Cast) -> None:
            for widths in sorted({(layer.in_features, layer.out_features) for layer in suited}):
                self._checks.fp8(fp8.Products(cast), widths)

        def kernel() -> fp8.Cast:
            from tutti_trainer.kernels import fp8_triton

            if self._device.type == "cpu":
                simulation.mend_interpreter()
            return fp8_triton.cast

        if cause := self._startup.failure("fp8 products", partial(check, fp8.plain_cast)):
            raise fp8.refusal(f"its products fail their check: {cause}")
        cast = kernel() if self._passes("fp8", "triton", lambda: check(kernel())) else fp8.plain_cast
        products = fp8.Products(cast, rounds_forward=rounds_forward)
        fp8.install(suited, products)
        return products

    def _lora(self, in_fp8: fp8.Products | None) -> None:
        adapted = [module for module in self._model.modules() if hasattr(module, "lora_dropout")]
        plain = list(filter(lora.is_plain, adapted))
        if adapted:
            self._choice.names["lora"] = PLAIN if plain else "peft"
        suited = set(fp8.suited(self._text))
        for number, layer in enumerate(plain):
            layer.forward = lora.Forward(layer, number, self._choice.keys, self._device)
            layer.forward.in_fp8 = in_fp8 if layer.base_layer in suited else None
        if architectures.is_known(self._model.config):
            self._join(joint.groups(self._text, plain))
        apart = [layer for layer in plain if not layer.forward.group]
        shapes = {((m.in_features, m.out_features), m.r[m.active_adapters[0]], lora.rate_of(m)) for m in apart}
        dropping = sorted(shape for shape in shapes if shape[2])

        def kernels() -> dropout.Products:
            from tutti_trainer.kernels import dropout_triton

            return dropout_triton.TritonProducts()

        def check() -> None:
            for shape in dropping:
                self._checks.lora(kernels(), *shape)

        # Without dropout there is nothing to fuse into the products.
        if dropping and self._passes("lora", "triton", check):
            for layer in apart:
                layer.forward.products = kernels()

    def _join(self, groups: list[list[Any]]) -> None:
        def kernels() -> joint.Products:
            from tutti_trainer.kernels import joint_triton

            if self._device.type == "cpu":
                simulation.mend_interpreter()
            return joint_triton.TritonJointProducts()

        def check() -> None:
            # A dictionary keeps the order, and so the check's random numbers, the same at each start.
            kinds = ((joint.kind_of(group[0]), tuple(layer.out_features for layer in group)) for group in groups)
            for kind, widths in dict.fromkeys(kinds):
                self._checks.joint(kernels(), kind, widths)

        if groups and self._fused and self._startup.passes("joint lora", check):
            self._choice.names["lora"] = "joint"
            for group in groups:
                shared = joint.Group(group, kernels(), self._choice.keys)
                for layer in group:
                    layer.forward.group = shared
            self._pair(groups)

    def _pair(self, groups: list[list[Any]]) -> None:
        # A norm keeps its input for the backward pass, and would keep v with k.
        normed = {getattr(module, "k_proj", None) for module in self._text.modules() if hasattr(module, "k_norm")}
        alike: dict[tuple[int, int], list[list[Any]]] = {}
        for group in groups:
            kind, widths = joint.kind_of(group[0]), tuple(layer.out_features for layer in group)
            # FSDP gathers each dense matrix into memory of its own.
            can_move = kind.packed or (not self._sharded and group[-1].base_layer.weight.dtype == self._dtype)
            rounded = kind.in_fp8 and kind.in_fp8.rounds_forward
            if pairs.ends_in_pair(widths) and can_move and not rounded and normed.isdisjoint(group):
                alike.setdefault((widths[-1], kind.inputs), []).append(group)

        def check(shape: tuple[int, int]) -> bool:
            self._checks.pair(shape)
            return races.paired_products_win(shape, self._dtype, self._device)

        chosen = [group for shape, own in alike.items() if self._wins("pairs", partial(check, shape)) for group in own]
        for group in chosen:
            group[0].forward.group.paired, self._choice.names["frozen products"] = True, "paired"
        dense = [group[-2:] for group in chosen if not joint.kind_of(group[0]).packed]
        pairs.move_together(([layer.base_layer.weight for layer in pair] for pair in dense), self._device)

    def _optimizer(self) -> None:
        def kernel() -> rounding.Update:
            from tutti_trainer.kernels import rounding_triton

            return rounding_triton.update

        narrow = any(weight.requires_grad and weight.dtype == torch.bfloat16 for weight in self._model.parameters())
        if narrow and self._passes("optimizer", "triton", lambda: self._checks.update(kernel())):
            self._choice.update = kernel()

    def _four_bit(self) -> None:
        packed = [m for m in self._model.modules() if four_bit.is_packed(m) or four_bit_experts.packings(m)]

        def kernel() -> four_bit.Expand:
            from tutti_trainer.kernels import four_bit_triton

            return four_bit_triton.expand

        if packed and self._passes("4-bit", "triton", lambda: self._checks.four_bit(kernel())):
            for layer in packed:
                layer.expand_with = kernel()

    def _norms(self) -> None:
        kinds = {(type(m), m.weight.shape, m.weight.dtype): m for m in layers.norms(self._text)}

        def check() -> None:
            for module in kinds.values():
                self._checks.norm(self._liger().norm, module)

        if kinds and self._passes("norm", "liger", check):
            layers.replace_norms(self._text, self._liger().norm)

    def _rotary(self) -> None:
        rotating = layers.rotating(self._text)

        def check() -> None:
            share = (self._config.rope_parameters or {}).get("partial_rotary_factor", 1.0)
            own = layers.own_rotation(rotating[0])
            for heads, width in self._heads(rotating):
                self._checks.rotary(self._liger().rotate, own, heads, width, int(width * share))

        if rotating and self._passes("rotary", "liger", check):
            layers.replace_rotation(self._text, self._liger().rotate)

    def _gating(self) -> None:
        kinds = {(gating.activation_of(m), m.intermediate_size): m for m in layers.gated_mlps(self._text)}

        def check() -> None:
            for (activation, width), module in kinds.items():
                self._checks.gating(self._liger().gating(activation), module.act_fn, width)

        if kinds:
            fused = self._passes("mlp", "liger", check)
            layers.replace_gating(self._text, self._liger().gating if fused else gating.plain)

    def _linear_attention(self) -> None:
        def check(layer: Any) -> None:
            self._checks.delta_rule(delta_rule.fused(layer), delta_rule.plain(layer), layer)

        for layer in delta_rule.layers(self._text)[:1]:
            if not self._passes("linear attention", "fla", partial(check, layer)):
                delta_rule.use_plain(layer)
