package backend

import (
	"context"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// builtIn is tutti's own trainer.
type builtIn struct{ recipe *recipe.Recipe }

func (builtIn) Name() string         { return "tutti's own trainer" }
func (builtIn) Command() string      { return "train" }
func (builtIn) Inputs() Inputs       { return Inputs{} }
func (builtIn) StacksAdapters() bool { return false }
func (b builtIn) Settings() any      { return b.recipe }

func (b builtIn) Capabilities() Capabilities {
	return Capabilities{
		Rows: true, Metrics: true, MemoryEstimate: true, CheckpointAsModel: true, Resize: true,
		CheckpointOnOneNode: !b.recipe.IsSharded(),
	}
}

func (b builtIn) Needs(int) Needs {
	return Needs{
		Environment: trainer.Own, Unused: b.recipe.Data.UnusedPackages(),
		Packages: b.recipe.Packages(), GPUPackages: trainer.GPUPackages(),
	}
}

func (b builtIn) Python(ctx context.Context, from pyenv.Interpreters) (string, error) {
	return from.Training(ctx, b.recipe.Packages()...)
}
