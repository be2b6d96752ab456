"""Has transformers quantise a mixture's experts too, each layer's as it is read."""

from types import SimpleNamespace
from typing import Any

import torch
from transformers import BitsAndBytesConfig
from transformers.integrations.bitsandbytes import Bnb4bitQuantize
from transformers.quantizers import register_quantizer
from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer
from transformers.quantizers.quantizers_utils import get_module_from_name

from tutti_trainer.model import architectures, experts, four_bit_experts

_METHOD = "bitsandbytes_with_experts"


def include_experts(config: BitsAndBytesConfig) -> None:
    vars(config)["quant_method"] = _METHOD


def _is_of_experts(model: Any, name: str) -> bool:
    module, own_name = get_module_from_name(model, name)
    return architectures.is_experts(module) and own_name in architectures.expert_matrices(module)


class _Quantise(Bnb4bitQuantize):
    def convert(
        self, input_dict: dict[str, Any], full_layer_name: str | None = None, model: Any = None, **options: Any
    ) -> dict[str, torch.Tensor]:
        config = self.hf_quantizer.quantization_config
        settings = SimpleNamespace(quant_type=config.bnb_4bit_quant_type, double_quant=config.bnb_4bit_use_double_quant)
        linear = {name: value for name, value in input_dict.items() if not _is_of_experts(model, name)}
        result: dict[str, torch.Tensor] = super().convert(linear, full_layer_name, model, **options)
        for name in input_dict.keys() - linear.keys():
            matrices = input_dict[name][0] if isinstance(input_dict[name], list) else input_dict[name]
            module, own_name = get_module_from_name(model, name)
            # transformers does not check the shape of what it quantises.
            if matrices.shape != (expected := getattr(module, own_name).shape):
                raise ValueError(f"{name} has the shape {list(matrices.shape)}, and not {list(expected)}")
            packing = four_bit_experts.packing_of(matrices, matrices.dtype, settings)
            vars(module).setdefault("packings", {})[own_name] = packing
            result[name] = torch.nn.Parameter(packing.rows(matrices, matrices.device), requires_grad=False)
        return result


@register_quantizer(_METHOD)
class _Quantizer(Bnb4BitHfQuantizer):
    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return _is_of_experts(model, param_name) or super().param_needs_quantization(model, param_name, **options)

    def get_quantize_ops(self) -> _Quantise:
        return _Quantise(self)

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        experts.install(model)
        return super()._process_model_after_weight_loading(model, **options)
