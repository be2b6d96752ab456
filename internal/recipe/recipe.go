// Package recipe turns the files of TRL, fms-hf-tuning and LLaMA-Factory into one typed, validated Recipe.
package recipe

import "cmp"

// Format is the version of the JSON that the trainer reads (trainer/tutti_trainer/spec/config.py).
const Format = 1

// The dialects. The first two share their keys and tutti's trainer, and differ in defaults.
const (
	TRL          = "trl"
	FMS          = "fms"
	LlamaFactory = "llamafactory"
)

// Recipe has every default filled in and every path absolute.
type Recipe struct {
	Format    int       `json:"format"`
	Dialect   string    `json:"dialect"`
	Model     Model     `json:"model"`
	Lora      *Lora     `json:"lora"`
	Data      Data      `json:"data"`
	Optimizer Optimizer `json:"optimizer"`
	Train     Train     `json:"train"`
	FSDP      *FSDP     `json:"fsdp"`
	Log       Cadence   `json:"log"`
	Eval      Cadence   `json:"eval"`
	Save      Cadence   `json:"save"`
	Output    Output    `json:"output"`
	// Kernels is nil when LLaMA-Factory trains, and in runs that were stored before it existed.
	Kernels *Kernels `json:"kernels,omitempty"`
	// Scoring is nil without held-out rows, when LLaMA-Factory trains, and in runs that were stored before it existed.
	Scoring *Scoring `json:"scoring,omitempty"`
	// Objective is nil if it can only be SFT.
	Objective *Objective `json:"objective,omitempty"`
	// Tracking is nil without trackers.
	Tracking *Tracking `json:"tracking,omitempty"`
	// Hub is nil unless the result is to be pushed.
	Hub *Hub `json:"hub,omitempty"`
	// Provenance is nil in runs that were stored before it existed.
	Provenance *Provenance `json:"provenance,omitempty"`
	// LlamaFactory is set when LLaMA-Factory trains. It then stands for the sections from Data to Save.
	LlamaFactory *LlamaFactorySettings `json:"factory,omitempty"`

	// Placement and Notices are for the launcher, not the trainer.
	Placement Placement `json:"-"`
	Notices   []string  `json:"-"`
}

// Model names the base model. Bits is 4 or 8 for a quantised one, and otherwise 0.
type Model struct {
	Name            string `json:"name"`
	Revision        string `json:"revision"`
	Tokenizer       string `json:"tokenizer"`
	Dtype           string `json:"dtype"`
	Attention       string `json:"attention"`
	TrustRemoteCode bool   `json:"trust_remote_code"`
	ChatTemplate    string `json:"chat_template"`
	EOSToken        string `json:"eos_token"`
	PadToken        string `json:"pad_token"`
	Bits            int    `json:"bits"`
	QuantType       string `json:"quant_type"`
	DoubleQuant     bool   `json:"double_quant"`
	// Adapter is one that exists for this base, and goes on training.
	Adapter string `json:"adapter,omitempty"`
	// Origin is what the user called a model that was copied to Name.
	Origin string `json:"origin,omitempty"`
	// SystemPrompt and ChatTemplateKwargs are defaults that the trainer builds into the chat template.
	SystemPrompt       string         `json:"system_prompt,omitempty"`
	ChatTemplateKwargs map[string]any `json:"chat_template_kwargs,omitempty"`
}

// Lora describes the adapter. No Targets means peft's choice for the architecture.
type Lora struct {
	R             int      `json:"r"`
	Alpha         float64  `json:"alpha"`
	Dropout       float64  `json:"dropout"`
	Targets       []string `json:"targets"`
	ModulesToSave []string `json:"modules_to_save"`
	Bias          string   `json:"bias"`
	Init          string   `json:"init"`
	RSLora        bool     `json:"rslora"`
	Dora          bool     `json:"dora"`
	// Parameters names weights that belong to no linear layer, such as those of experts.
	Parameters []string `json:"parameters,omitempty"`
}

// Source is local files, one split of a Hub data set, or a mixture of such sources.
type Source struct {
	Files  []string `json:"files,omitempty"`
	Hub    string   `json:"hub,omitempty"`
	Subset string   `json:"subset,omitempty"`
	Split  string   `json:"split,omitempty"`
	// Revision is the commit to which a record pins a Hub data set.
	Revision string `json:"revision,omitempty"`

	Mixture []Source `json:"mixture,omitempty"`
	// The rest is for the sources of a mixture. A Fraction of 0 takes all rows.
	Name     string   `json:"name,omitempty"`
	Fraction float64  `json:"fraction,omitempty"`
	Columns  []string `json:"columns,omitempty"`
	HubDir   string   `json:"hub_dir,omitempty"`
	HubFiles []string `json:"hub_files,omitempty"`
}

// Data says what to read and which tokens train. A limit of 0 is no limit; a nil choice is the dialect's default.
type Data struct {
	Train Source  `json:"train"`
	Eval  *Source `json:"eval"`
	// Holdout takes rows from Train to evaluate on: a count, or below 1 a share.
	Holdout           float64 `json:"holdout"`
	MaxTrainRows      int     `json:"max_train_rows"`
	MaxEvalRows       int     `json:"max_eval_rows"`
	TextField         string  `json:"text_field"`
	Template          string  `json:"template"`
	ResponseMarker    string  `json:"response_marker"`
	InstructionMarker string  `json:"instruction_marker"`
	AssistantOnly     *bool   `json:"assistant_only"`
	CompletionOnly    *bool   `json:"completion_only"`
	AddBOS            bool    `json:"add_bos"`
	MaxLength         int     `json:"max_length"`
	LongRows          string  `json:"long_rows"`
	Packing           bool    `json:"packing"`
	Shuffle           bool    `json:"shuffle"`
	DropLast          bool    `json:"drop_last"`
	Seed              int     `json:"seed"`
	// DefaultLength is set where the recipe has no max_length. It is the size of a pack, and what an estimate assumes
	// of rows that it has not read. It cuts nothing.
	DefaultLength int `json:"default_length,omitempty"`
	// HoldoutCopiesTogether keeps the copies of a row on one side. Stored runs without it held out other rows.
	HoldoutCopiesTogether bool `json:"holdout_copies_together,omitempty"`
}

// PackLength is the most tokens in a pack, unless one row has more.
func (d *Data) PackLength() int { return cmp.Or(d.MaxLength, d.DefaultLength) }

// Optimizer covers the schedule too. Warmup is a number of steps, or below 1 a share of the run.
type Optimizer struct {
	Name           string         `json:"name"`
	LearningRate   float64        `json:"learning_rate"`
	WeightDecay    float64        `json:"weight_decay"`
	Beta1          float64        `json:"beta1"`
	Beta2          float64        `json:"beta2"`
	Epsilon        float64        `json:"epsilon"`
	MaxGradNorm    float64        `json:"max_grad_norm"`
	Schedule       string         `json:"schedule"`
	ScheduleKwargs map[string]any `json:"schedule_kwargs"`
	Warmup         float64        `json:"warmup"`
}

// Train sizes the run. A nil choice is left to the trainer, which knows the device.
type Train struct {
	Epochs         float64 `json:"epochs"`
	MaxSteps       int     `json:"max_steps"`
	BatchSize      int     `json:"batch_size"`
	EvalBatchSize  int     `json:"eval_batch_size"`
	Accumulation   int     `json:"accumulation"`
	BF16           *bool   `json:"bf16"`
	TF32           *bool   `json:"tf32"`
	Recompute      *bool   `json:"recompute"`
	NeftuneAlpha   float64 `json:"neftune_alpha"`
	Seed           int     `json:"seed"`
	UseCPU         bool    `json:"use_cpu"`
	Backend        string  `json:"backend"`
	TimeoutSeconds int     `json:"timeout_seconds"`
	ShrinkOnOOM    bool    `json:"shrink_on_oom"`
	// RouterLoss weighs the auxiliary loss of a mixture of experts.
	RouterLoss *float64 `json:"router_loss,omitempty"`
	// ModelRouterLoss takes the model's own weight where RouterLoss is nil, even if its config leaves the loss off.
	ModelRouterLoss bool `json:"model_router_loss,omitempty"`
}

// Kernels says how a step is computed, which never changes what is learned. MicroBatchTokens of 0 goes by free memory.
type Kernels struct {
	Fused            bool `json:"fused"`
	SharedPrefixes   bool `json:"shared_prefixes"`
	CUDAGraphs       bool `json:"cuda_graphs"`
	MicroBatchTokens int  `json:"micro_batch_tokens"`
	// MaxGPUMemory is in bytes, and 0 for the whole card.
	MaxGPUMemory int64 `json:"max_gpu_memory,omitempty"`
}

// FSDP says how to shard. Without Reshard, weights stay gathered from the forward to the backward pass.
type FSDP struct {
	Hybrid  bool `json:"hybrid"`
	Reshard bool `json:"reshard"`
	Offload bool `json:"offload"`
}

// Cadence says when something recurs: "no", "epoch" or "steps". Steps below 1 is a share of the run.
type Cadence struct {
	Strategy string  `json:"strategy"`
	Steps    float64 `json:"steps"`
}

// Values of Output.Resume besides "" and a checkpoint's path.
const (
	// ResumeLatest needs a checkpoint.
	ResumeLatest = "latest"
	// ResumeAuto uses one if there is one.
	ResumeAuto = "auto"
)

// SaveWhenCheap is the default of Output.SaveEvery.
const SaveWhenCheap = -1

// Output says where results go. Dir is empty until a run gives it one.
type Output struct {
	Dir       string `json:"dir"`
	ModelDir  string `json:"model_dir"`
	Resume    string `json:"resume"`
	Overwrite bool   `json:"overwrite"`
	// ResumeByDefault says that Resume is the dialect's default, which does not go on past a finished model.
	ResumeByDefault bool `json:"resume_by_default,omitempty"`
	KeepCheckpoints int  `json:"keep_checkpoints"`
	// SaveEvery is the seconds between interim checkpoints: 0 for none, and SaveWhenCheap to let the trainer choose.
	SaveEvery    float64 `json:"save_every"`
	LogFirstStep bool    `json:"log_first_step"`
	EvalOnStart  bool    `json:"eval_on_start"`
	LogLevel     string  `json:"log_level"`
	SamplePrompt string  `json:"sample_prompt"`
	// Mirror is where in S3 the latest checkpoint is kept, for nodes that share no folder.
	Mirror string `json:"mirror,omitempty"`
}

// EachInput calls see with each path or Hub id that the trainer reads, and lets it change them.
func (r *Recipe) EachInput(see func(path *string)) {
	paths := []*string{&r.Model.Name, &r.Model.Tokenizer, &r.Model.Adapter}
	if r.Output.Resume != ResumeAuto && r.Output.Resume != ResumeLatest {
		paths = append(paths, &r.Output.Resume)
	}
	for _, source := range r.Data.Sources() {
		for i := range source.Files {
			paths = append(paths, &source.Files[i])
		}
	}
	for i := range r.Objective.Rewards() {
		reward := &r.Objective.Sampling.Rewards[i]
		paths = append(paths, &reward.Model, &reward.File)
	}
	if r.LlamaFactory != nil {
		paths = append(paths, r.LlamaFactory.paths()...)
	}
	for _, path := range paths {
		if *path != "" {
			see(path)
		}
	}
}
