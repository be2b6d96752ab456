"""The models that a request of `tutti eval` or `tutti predict` names, and what answers for each."""

from typing import Any

from tutti_trainer.data.labeller import RowFormats
from tutti_trainer.evaluation import teacher
from tutti_trainer.evaluation.answerer import Answerer, LocalModel
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.endpoint import EndpointError
from tutti_trainer.evaluation.llamafactory_model import LlamaFactoryCandidate
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.evaluation.served_model import ServedModel
from tutti_trainer.evaluation.tool_user import ToolUser
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import ExplainedError, InputError


def _has_tools(candidate: Candidate) -> bool:
    sampling = candidate.recipe.objective.sampling
    return bool(sampling and sampling.toolset)


def candidates_of(request: dict[str, Any], formats: RowFormats) -> list[Candidate]:
    return [
        (LlamaFactoryCandidate if run.get("backend_python") else Candidate)(run, formats) for run in request["runs"]
    ]


class Lineup:
    def __init__(self, request: dict[str, Any], candidates: list[Candidate], pool: RankPool) -> None:
        self.candidates = candidates
        # It decides the rows and the metrics.
        at = request.get("lead", 0)
        self.lead = self.candidates[at]
        self._pool, self._is_scored = pool, "metrics" in request and not request["metrics"]
        self._check_tools()
        self.named: list[Answerer] = [
            ServedModel(candidate, lambda: self.named[at], reuse=request["reuse_answers"])
            if candidate.endpoint
            else self._local(candidate)
            for candidate in self.candidates
        ]
        tuned = next((candidate for candidate in (self.lead, *self.candidates) if candidate.has_base), None)
        self.base = self._local(tuned, base=True) if tuned else None
        self.teacher: Answerer | None = None
        self._at = at

    def add_teacher(self, request: dict[str, Any], formats: RowFormats) -> None:
        """The lead's, if it has one. The others are still worth asking without it."""
        own = teacher.candidate(self.lead, request["runs"][self._at], formats)
        if not own or (own.endpoint and request["tasks"]) or own.name in [model.name for model in self.named]:
            return
        try:
            if own.endpoint:
                self.teacher = ServedModel(own, lambda: self.named[self._at], reuse=True)
            else:
                self.teacher = LocalModel(own, self._pool)
            self.candidates.append(own)
        except (EndpointError, InputError) as error:
            self.drop_teacher(error)

    def drop_teacher(self, error: ExplainedError) -> None:
        if self.teacher:
            self.candidates.remove(self.teacher.candidate)
        self.teacher = None
        events.notice(f"the teacher is left out: {error.message}")

    def _local(self, candidate: Candidate, *, base: bool = False) -> LocalModel:
        if _has_tools(self.lead):
            return ToolUser(candidate, self._pool, self.lead, scored=self._is_scored, base=base)
        return LocalModel(candidate, self._pool, base=base)

    def _check_tools(self) -> None:
        """All models get the lead's tools or none, so that they are asked alike."""
        for candidate in self.candidates:
            if _has_tools(self.lead) and not candidate.has_labeller:
                message = f"{candidate.name} cannot be given the tools of {self.lead.name}"
                raise InputError(message, "Name models that tutti itself loads: runs, folders or Hub ids.")
            if _has_tools(candidate) and not _has_tools(self.lead):
                events.notice(f"{candidate.name} is asked without its tools; name it first for all models to get them")

    @property
    def answerers(self) -> list[Answerer]:
        return [model for model in (self.base, self.teacher, *self.named) if model]
