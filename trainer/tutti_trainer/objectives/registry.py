"""The objectives, by the names that recipes give them."""

from tutti_trainer.data.row_formats import ROW_FORMATS as ROW_FORMATS
from tutti_trainer.model import classifier
from tutti_trainer.objectives import dpo, grpo, heads, kto, orpo, sft, user_loss
from tutti_trainer.objectives.distill.choice import Distill
from tutti_trainer.objectives.objective import Context, Objective
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError

OBJECTIVES: dict[str, type[Objective]] = {
    "sft": sft.Sft,
    "dpo": dpo.Dpo,
    "kto": kto.Kto,
    "orpo": orpo.Orpo,
    "grpo": grpo.Grpo,
    "distill": Distill,
    "reward": heads.RewardModelling,
    "classify": heads.Classify,
}


def create(context: Context, *, continues_adapter: bool, best_metric: str) -> Objective:
    name, model = context.settings.name, context.rows.model
    is_classifier = classifier.is_classifier(context.model_config)
    if not OBJECTIVES[name].has_head and (
        is_classifier or (model.adapter and classifier.is_adapter_of_one(model.adapter))
    ):
        message = (
            f"{model.name if is_classifier else model.adapter} scores texts, and {name.upper()} trains one to write"
        )
        raise InputError(message, "Name a language model, or set tutti.objective to reward or classify.")
    objective = (user_loss.UserLoss if context.train.loss else OBJECTIVES[name]).create(context)
    if objective.uses_reference and continues_adapter:
        events.notice("the reference is the model with the adapter that this run starts from, and not its base")
    if not objective.may_report(best := best_metric.removeprefix("eval_").removesuffix("+general")):
        hint = f"Name one of {', '.join(('loss', *objective.metrics))}."
        raise InputError(f"metric_for_best_model: {name.upper()} has no {best}", hint)
    return objective
