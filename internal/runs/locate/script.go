package locate

import (
	"context"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// Reported describes the model that a script has reported with tutti.result, as Folder does any other. It first
// fetches one that lies elsewhere.
func (l Locator) Reported(ctx context.Context, name string, r target.Run, flags FolderFlags) (*Described, error) {
	if l.Checkpoint != "" {
		return nil, target.UsageErrorf(
			"--checkpoint: %s ran a script, whose checkpoints tutti does not know; name the checkpoint's folder", name)
	}
	_, status, err := Finished(ctx, name, r)
	if err != nil {
		return nil, err
	}
	folder := status.ModelDir
	flags.Base = status.BaseModel
	if IsRemote(status) {
		if folder, err = fetchResult(ctx, r, status); err == nil {
			flags.Base, err = l.fetchBase(ctx, name, recipe.Model{Origin: status.BaseModel})
		}
		if err != nil {
			return nil, err
		}
	}
	m, err := describeFolder(name, folder, flags)
	if err == nil && m.IsAdapter && m.Recipe.Lora == nil {
		// Commands tell an adapter by this section, and read its settings from its own files.
		m.Recipe.Lora = new(recipe.Lora)
	}
	return m, err
}

// reportedModel is ModelOf for a script's run.
func (l Locator) reportedModel(ctx context.Context, name string, r target.Run, onlyBase bool) (*recipe.Recipe, error) {
	m, err := l.Reported(ctx, name, r, FolderFlags{})
	if err != nil {
		return nil, err
	}
	if onlyBase && !m.HasBase {
		return nil, NoBase(name)
	}
	return m.Recipe, nil
}

// HasReportedModel reports whether the run is a script's, and has named its model.
func HasReportedModel(status run.Status) bool {
	return status.Kind == job.KindScript && status.ModelDigest != ""
}
