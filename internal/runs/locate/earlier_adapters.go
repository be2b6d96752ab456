package locate

import (
	"context"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/migrate"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
)

// withEarlierAdapters points trained at a result that includes the adapters on top of which it was trained.
func (l Locator) withEarlierAdapters(ctx context.Context, trained *recipe.Recipe, status run.Status) error {
	if !backend.Of(trained).StacksAdapters() {
		return nil
	}
	folder, err := EvaluationDir(status)
	if err != nil {
		return err
	}
	dir, err := migrate.StackedAdapters(trained.Output.ModelDir, folder, func(draft string) error {
		request := map[string]any{"recipe": trained, "to": draft, "earlier_adapters": true}
		return pycmd.Call(ctx, l.Reporter, "merge", request)
	})
	trained.Output.ModelDir = dir
	return err
}
