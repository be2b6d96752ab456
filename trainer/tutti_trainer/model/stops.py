"""Makes sure that the model can stop, and that whoever serves it knows on which tokens."""

from typing import Any

import torch
from transformers import GenerationConfig

from tutti_trainer.distributed.parallel import whole
from tutti_trainer.distributed.world import World
from tutti_trainer.model.learner import Learner
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Model

_ALIKE_ROWS = 3
_ROWS_AT_ONCE = 4096


def generation_config(spec: Model, model: Any, tokenizer: Any, terminators: list[str]) -> Any:
    """The base model's sampling defaults, with the tokens that ended answers in training as stop tokens."""
    try:
        config = GenerationConfig.from_pretrained(spec.name, revision=spec.revision)
        config.validate(strict=True)
    except (OSError, ValueError):
        config = GenerationConfig.from_model_config(model.config)
    own = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    stops = [*tokenizer.convert_tokens_to_ids(terminators), tokenizer.eos_token_id, *own]
    config.eos_token_id = [token for token in dict.fromkeys(stops) if token is not None]
    config.pad_token_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    # Otherwise transformers rebuilds it from the model's config and forgets the stop tokens.
    config._from_model_config = False
    return config


def warn_if_untrained(learner: Learner, tokenizer: Any, terminators: list[str], world: World) -> None:
    """Base models often give all their unused chat tokens one head row, which a frozen head cannot tell apart."""
    head = learner.model.get_output_embeddings()
    if type(head) is not torch.nn.Linear or head.weight.requires_grad:
        return
    weight = whole(head.weight, world.device)
    for token in terminators:
        row = weight[tokenizer.convert_tokens_to_ids(token)].float()
        alike = sum(int(((part - row).norm(dim=1) <= 0.02 * row.norm()).sum()) for part in weight.split(_ROWS_AT_ONCE))
        if alike > _ALIKE_ROWS:
            events.notice(
                f"the base model cannot tell the stop token {token} from {alike - 1} other tokens, so answers may "
                "end in junk; set lora_modules_to_save: [lm_head], or start from an instruction-tuned model"
            )
