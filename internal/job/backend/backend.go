// Package backend has the programs that can train a recipe. A new one is a file here and a line in registry.
package backend

import (
	"context"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// registry has a function for each backend but the built-in one. It returns nil for a recipe that is not its own.
var registry = []func(*recipe.Recipe) Backend{
	newLlamaFactory,
}

// Of returns the backend that trains r.
func Of(r *recipe.Recipe) Backend {
	for _, open := range registry {
		if b := open(r); b != nil {
			return b
		}
	}
	return builtIn{r}
}

// Backend is a training program, with the recipe that it trains.
type Backend interface {
	// Name is for messages.
	Name() string
	// Command is the one in trainer/tutti_trainer/commands that each rank runs.
	Command() string
	Capabilities() Capabilities
	// Needs says what a node with that many GPUs must have.
	Needs(gpus int) Needs
	// Python finds or builds an interpreter on this machine.
	Python(ctx context.Context, from pyenv.Interpreters) (string, error)
	Inputs() Inputs
	// Settings is the part of the recipe that the backend goes by, to be shown to the user.
	Settings() any
	// StacksAdapters reports whether the adapter that trains may lie on top of others.
	StacksAdapters() bool
}

// Capabilities says which of tutti's features work with a backend.
type Capabilities struct {
	// Rows says that tutti reads the rows and renders the prompts, so it can check, show and evaluate them.
	Rows bool
	// Metrics says that held-out rows are scored as Recipe.Scoring says, and not only by their loss.
	Metrics bool
	// MemoryEstimate says that tutti's model of memory describes the backend.
	MemoryEstimate bool
	// CheckpointAsModel says that tutti can make a model of a checkpoint.
	CheckpointAsModel bool
	// Resize says that a checkpoint resumes on another number of ranks.
	Resize bool
	// CheckpointOnOneNode says that the first node writes the whole of a checkpoint.
	CheckpointOnOneNode bool
}

// Needs is the software that a backend needs for its recipe.
type Needs struct {
	Environment trainer.Environment
	// Unused marks the environment's packages that the run will not import.
	Unused map[string]bool
	// Packages are needed besides the environment's. GPUPackages only add speed.
	Packages, GPUPackages []string
	// Images is the prefix of the backend's own rows in the table of default images, or empty.
	Images string
	// Compiler is the program that DeepSpeed will call, or empty.
	Compiler  string
	DeepSpeed bool
	// External says that the agent supervises a training loop other than tutti's.
	External bool
}

// Inputs describes what a backend reads beyond the recipe's common sections.
type Inputs struct {
	// Data and Media point to those of Recipe.EachInput's paths that hold rows, and images or sound.
	Data, Media []*string
	// HubDatasets has Hub ids, and may have blanks.
	HubDatasets []string
	// WhyHubToken is a reason to need the Hub's token even if all repositories are public, or empty.
	WhyHubToken string
	// Inlined is the content of the files that the recipe holds in place of their names.
	Inlined []any
}
