"""The objective `distill`, by the kind of its teacher."""

from tutti_trainer.objectives.distill.from_answers import FromAnswers
from tutti_trainer.objectives.distill.from_weights import FromWeights
from tutti_trainer.objectives.objective import Context, Objective


class Distill(Objective):
    @classmethod
    def create(cls, context: Context) -> Objective:
        assert context.settings.teacher
        return FromAnswers(context) if context.settings.teacher.address else FromWeights(context)
