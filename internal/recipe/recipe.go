// Package recipe turns a file of any Dialect into one typed, validated Recipe.
package recipe

import (
	"cmp"

	"tutti.dev/tutti/internal/recipe/keys"
)

// What the users of a resolved recipe need of the table of keys.
const (
	MaxNodes = keys.MaxNodes
	MaxProcs = keys.MaxProcs

	SFT  = keys.SFT
	DPO  = keys.DPO
	KTO  = keys.KTO
	ORPO = keys.ORPO
	GRPO = keys.GRPO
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
	// Layout is nil when LLaMA-Factory trains, and in runs that were stored before it existed.
	Layout *Layout `json:"layout,omitempty"`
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
	// UntrustedPreprocess is the function that Recorded has taken out of Data.
	UntrustedPreprocess *Function `json:"-"`
	// UntrustedToolset is what it has taken out of the objective.
	UntrustedToolset *Toolset `json:"-"`
}

// PackLength is the most tokens in a pack, unless one row has more.
func (d *Data) PackLength() int { return cmp.Or(d.MaxLength, d.DefaultLength) }

// Values of Output.Resume besides "" and a checkpoint's path.
const (
	// ResumeLatest needs a checkpoint.
	ResumeLatest = "latest"
	// ResumeAuto uses one if there is one.
	ResumeAuto = "auto"
)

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
	if r.Objective != nil && r.Objective.Teacher != nil {
		paths = append(paths, &r.Objective.Teacher.Name)
	}
	for _, h := range r.hooks() {
		paths = append(paths, &h.File)
	}
	if r.Train.Retain != nil {
		paths = append(paths, &r.Train.Retain.File)
	}
	paths = append(append(paths, r.LlamaFactory.paths()...), &r.Data.MediaDir)
	for _, path := range paths {
		if *path != "" {
			see(path)
		}
	}
}
