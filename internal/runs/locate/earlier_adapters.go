package locate

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
)

// withEarlierAdapters is for a result of an earlier release that lacks the adapters on top of which LLaMA-Factory
// trained it. It points trained at a copy that has them, as today's results do.
func (l Locator) withEarlierAdapters(ctx context.Context, trained *recipe.Recipe, status run.Status) error {
	if !backend.Of(trained).StacksAdapters() {
		return nil
	}
	result := trained.Output.ModelDir
	if record, err := provenance.Read(result); err != nil || record != nil && record.IncludedAdapters != nil {
		return err
	}
	folder, err := Belongings(status)
	if err != nil {
		return err
	}
	dir := filepath.Join(folder, "models", "with-earlier-adapters")
	if !recipe.HoldsModel(dir) {
		err = resultdir.Into(dir, func(draft string) error {
			marker, err := os.ReadFile(filepath.Join(result, recipe.CompleteMarker))
			if err != nil {
				return err
			}
			python, err := pyenv.Interpreters{Log: l.Reporter.Log()}.Trainer(ctx)
			if err != nil {
				return err
			}
			err = os.WriteFile(filepath.Join(draft, recipe.CompleteMarker), marker, 0o666)
			if err = errors.Join(err, resultdir.Copy(result, draft)); err != nil {
				return err
			}
			request := map[string]any{"recipe": trained, "to": draft, "earlier_adapters": true}
			return pycmd.Run(ctx, python, "merge", request, l.Reporter.Notice, func(run.Event) {})
		})
	}
	trained.Output.ModelDir = dir
	return err
}
