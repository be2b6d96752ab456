"""How rows become examples, for each objective by its name. It is here so that `preview` need not import PyTorch."""

from tutti_trainer.data.labeller import Labeller
from tutti_trainer.data.lessons import Lessons
from tutti_trainer.data.post_training import Labels, Pairs, Prompts
from tutti_trainer.data.scored_texts import Classes, RankedPairs

ROW_FORMATS: dict[str, type[Labeller]] = {
    "sft": Labeller,
    "dpo": Pairs,
    "kto": Labels,
    "orpo": Pairs,
    "grpo": Prompts,
    "distill": Lessons,
    "reward": RankedPairs,
    "classify": Classes,
}
