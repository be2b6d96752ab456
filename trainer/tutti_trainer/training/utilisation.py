"""How much of a GPU's memory and of its peak rate a run uses."""

import torch

from tutti_trainer.kernels.batch import Batch
from tutti_trainer.model import architectures, four_bit, four_bit_experts
from tutti_trainer.parallel.world import World
from tutti_trainer.planning.cards import peak_rate
from tutti_trainer.training.prepared_model import PreparedModel


class Utilisation:
    """Counts the products that the model needs, as is usual for MFU: not recomputation, padding or a shared prefix."""

    def __init__(self, prepared: PreparedModel, world: World) -> None:
        self._world, config = world, prepared.model.config.get_text_config()
        self._peak = peak_rate(world.device_name()) if prepared.formats.compute == torch.bfloat16 else None
        head = set(prepared.model.get_output_embeddings().modules())
        text_model = architectures.text_model(prepared.model)
        active = getattr(config, "num_experts_per_tok", 0) or getattr(config, "top_k_experts", 0) or 0
        # An expert's adapter is as idle as the expert.
        shares = {m: active / m.down_proj.shape[0] for m in text_model.modules() if architectures.is_experts(m)}
        for wrapper in text_model.modules():
            if hasattr(wrapper, "parameter_name") and wrapper.get_base_layer() in shares:
                shares |= dict.fromkeys(
                    [*wrapper.lora_A.values(), *wrapper.lora_B.values()], active / wrapper.num_experts
                )
        self._per_token = self._per_trained_token = 0.0
        packed = four_bit_experts.of(text_model)
        for module in {*text_model.modules(), *head}:
            for parameter in () if isinstance(module, torch.nn.Embedding) else module.parameters(recurse=False):
                count = float(parameter.numel() if parameter.ndim > 1 else 0)
                if four_bit.is_packed(module) and parameter is module.weight:
                    count = module.in_features * module.out_features
                elif parameter in packed:
                    count = len(parameter) * packed[parameter].numbers
                count *= shares.get(module, 1)
                # A frozen matrix takes a product in each pass, and a trained one a third for its gradient.
                operations = 2 * count * (3 if parameter.requires_grad else 2)
                if module in head:
                    self._per_trained_token += operations
                else:
                    self._per_token += operations
        # Six products, of which the causal mask leaves half. Windows are too narrow to matter.
        attending = (m for m in text_model.modules() if type(m).__name__.endswith("Attention"))
        widths = sum(getattr(m, "head_dim", 0) for m in attending if not getattr(m, "sliding_window", None))
        self._per_pair = 6.0 * widths * getattr(config, "num_attention_heads", 0)

    def operations(self, batch: Batch) -> float:
        tokens, pairs = min(batch.ids.numel(), sum(batch.lengths)), sum(length**2 for length in batch.lengths)
        return self._per_token * tokens + self._per_trained_token * len(batch.targets) + self._per_pair * pairs

    def capacity(self) -> dict[str, int]:
        if self._world.device.type != "cuda":
            return {}
        return {"gpu_memory_total_bytes": torch.cuda.get_device_properties(self._world.device).total_memory}

    def figures(self, operations: float, seconds: float) -> dict[str, float]:
        if self._world.device.type != "cuda":
            return {}
        memory: dict[str, float] = {"gpu_memory_bytes": self._world.peak_memory()}
        return {**memory, "mfu": operations / seconds / self._peak} if self._peak else memory
