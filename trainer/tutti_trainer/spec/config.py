"""The resolved recipe. Go has validated it and filled in every default (internal/recipe)."""

from dataclasses import dataclass, field
from typing import Any

from tutti_trainer.spec.errors import InputError

FORMAT = 1
SFT = "sft"


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    revision: str
    tokenizer: str
    dtype: str
    attention: str
    trust_remote_code: bool
    chat_template: str
    eos_token: str
    pad_token: str
    bits: int
    quant_type: str
    double_quant: bool
    # What the user called a model that was copied to `name`.
    origin: str = ""
    # One that exists for this base, and goes on training.
    adapter: str = ""
    # Defaults that are built into the chat template.
    system_prompt: str = ""
    chat_template_kwargs: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Lora:
    r: int
    alpha: float
    dropout: float
    targets: list[str] | None
    modules_to_save: list[str] | None
    bias: str
    init: str
    rslora: bool
    dora: bool
    parameters: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """Local files, one split of a Hub data set, or a mixture of such sources."""

    files: list[str] | None = None
    hub: str = ""
    subset: str = ""
    split: str = ""
    mixture: "list[Source] | None" = None
    # The rest is for the sources of a mixture. A fraction of 0 takes all rows.
    name: str = ""
    fraction: float = 0
    columns: list[str] | None = None
    hub_dir: str = ""
    hub_files: list[str] | None = None
    # A record pins a Hub data set to its commit.
    revision: str = ""


@dataclass(frozen=True, kw_only=True)
class Data:
    train: Source
    eval: Source | None
    holdout: float
    max_train_rows: int
    max_eval_rows: int
    text_field: str
    template: str
    response_marker: str
    instruction_marker: str
    assistant_only: bool | None
    completion_only: bool | None
    add_bos: bool
    max_length: int
    long_rows: str
    packing: bool
    shuffle: bool
    drop_last: bool
    seed: int
    # Set where the recipe has no max_length. It sizes packs, and cuts nothing.
    default_length: int = 0
    # Stored runs without it held out other rows, which `tutti eval` must find again.
    holdout_copies_together: bool = False

    @property
    def pack_length(self) -> int:
        return self.max_length or self.default_length


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: str
    learning_rate: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    max_grad_norm: float
    schedule: str
    schedule_kwargs: dict[str, Any] | None
    warmup: float


@dataclass(frozen=True, kw_only=True)
class Train:
    epochs: float
    max_steps: int
    batch_size: int
    eval_batch_size: int
    accumulation: int
    bf16: bool | None
    tf32: bool | None
    recompute: bool | None
    neftune_alpha: float
    seed: int
    use_cpu: bool
    backend: str
    timeout_seconds: int
    shrink_on_oom: bool
    router_loss: float | None = None
    # Without a router_loss, the model's own applies even if its config leaves that loss off.
    model_router_loss: bool = False


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """How a step is computed. LLaMA-Factory's recipes have no such section."""

    fused: bool = True
    shared_prefixes: bool = True
    cuda_graphs: bool = False
    # 0 leaves the choice to the trainer.
    micro_batch_tokens: int = 0
    # In bytes. 0 is the whole card.
    max_gpu_memory: int = 0


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What is made of the held-out rows besides their loss. Runs that were stored before it existed have none."""

    compare: bool = False
    metrics: list[str] | None = None
    # As in the events, such as eval_loss. Empty if nothing asks which step was the best.
    best_metric: str = ""
    greater_is_better: bool = False
    load_best: bool = False
    # Evaluations without a gain above the threshold, after which training stops. 0 never stops it.
    patience: int = 0
    threshold: float = 0


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """An objective that the keys allow, with the settings whose defaults depend on it."""

    name: str
    learning_rate: float
    shuffle: bool


@dataclass(frozen=True, kw_only=True)
class Reward:
    """A model, a `function` in a file or a module, or with none of these a built-in one."""

    name: str
    weight: float
    model: str = ""
    file: str = ""
    module: str = ""
    function: str = ""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """GRPO's settings. A round has `batch` completions, or with 0 those of `steps` steps."""

    rewards: list[Reward]
    generations: int
    eval_generations: int
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    iterations: int
    steps: int
    batch: int
    epsilon: float
    epsilon_high: float
    scale: str
    level: str
    mask_truncated: bool
    bias_correction: bool


@dataclass(frozen=True, kw_only=True)
class Objective:
    """Without candidates it is SFT. Among several the rows decide: see data/objective.py."""

    candidates: list[Candidate] | None = None
    beta: float = 0
    loss_types: list[str] | None = None
    loss_weights: list[float] | None = None
    label_smoothing: float = 0
    desirable_weight: float = 1
    undesirable_weight: float = 1
    disable_dropout: bool = False
    sampling: Sampling | None = None

    def names(self) -> list[str]:
        return [candidate.name for candidate in self.candidates or []] or [SFT]

    @property
    def name(self) -> str:
        return self.names()[0]


@dataclass(frozen=True, kw_only=True)
class Fsdp:
    hybrid: bool
    reshard: bool
    offload: bool


@dataclass(frozen=True, kw_only=True)
class Cadence:
    """When something recurs. `steps` below 1 is a share of the whole run."""

    strategy: str
    steps: float


@dataclass(frozen=True, kw_only=True)
class Output:
    dir: str
    model_dir: str
    resume: str
    overwrite: bool
    keep_checkpoints: int
    # Seconds between interim checkpoints: 0 for none, and below 0 for as often as is cheap.
    save_every: float
    log_first_step: bool
    eval_on_start: bool
    log_level: str
    sample_prompt: str
    # Where in S3 the latest checkpoint is kept, for nodes that share no folder.
    mirror: str = ""
    # `resume` is the dialect's default, which does not go on past a finished model.
    resume_by_default: bool = False


@dataclass(frozen=True, kw_only=True)
class Hub:
    """Where a result is pushed to."""

    repo: str
    private: bool
    overwrite: bool


@dataclass(frozen=True, kw_only=True)
class Recipe:
    dialect: str
    model: Model
    lora: Lora | None
    data: Data
    optimizer: Optimizer
    train: Train
    kernels: Kernels
    scoring: Scoring
    objective: Objective
    fsdp: Fsdp | None
    log: Cadence
    eval: Cadence
    save: Cadence
    output: Output
    hub: Hub | None = None
    # The JSON itself, for the result's record.
    resolved: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)


def _source(raw: dict[str, Any]) -> Source:
    return Source(**{**raw, "mixture": [_source(part) for part in raw.get("mixture", [])] or None})


def _objective(raw: dict[str, Any]) -> Objective:
    candidates = [Candidate(**candidate) for candidate in raw.get("candidates", [])]
    if sampling := raw.get("sampling"):
        sampling = Sampling(**{**sampling, "rewards": [Reward(**reward) for reward in sampling["rewards"]]})
    return Objective(**{**raw, "candidates": candidates, "sampling": sampling})


def parse(raw: dict[str, Any]) -> Recipe:
    if raw.get("format") != FORMAT:
        raise InputError(f"the resolved recipe has format {raw.get('format')}, not {FORMAT}", "Upgrade tutti.")
    data = raw["data"]
    sources = {"train": _source(data["train"]), "eval": _source(data["eval"]) if data["eval"] else None}
    return Recipe(
        dialect=raw["dialect"],
        model=Model(**raw["model"]),
        lora=Lora(**raw["lora"]) if raw["lora"] else None,
        data=Data(**{**data, **sources}),
        optimizer=Optimizer(**raw["optimizer"]),
        train=Train(**raw["train"]),
        kernels=Kernels(**raw.get("kernels", {})),
        scoring=Scoring(**raw.get("scoring", {})),
        objective=_objective(raw.get("objective", {})),
        fsdp=Fsdp(**raw["fsdp"]) if raw["fsdp"] else None,
        log=Cadence(**raw["log"]),
        eval=Cadence(**raw["eval"]),
        save=Cadence(**raw["save"]),
        output=Output(**raw["output"]),
        hub=Hub(**raw["hub"]) if raw.get("hub") else None,
        resolved=raw,
    )
