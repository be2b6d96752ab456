package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/export"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/local"
)

// finished returns the recipe and the status of a run that has made its model.
func finished(ctx context.Context, name string, r target.Run, needsModel bool) (*recipe.Recipe, run.Status, error) {
	status, err := r.Status(ctx)
	if err != nil {
		return nil, status, err
	}
	bundle, err := r.Bundle(ctx)
	if err != nil {
		return nil, status, err
	}
	trained, err := bundle.Recipe()
	switch {
	case err != nil:
	case trained == nil:
		err = badUsage(fmt.Errorf("%s ran no recipe, so tutti knows of no model; `tutti stage` copies any files", name))
	case !needsModel:
	case !status.State.AtRest():
		err = fmt.Errorf("%s has no model yet; wait for it with `tutti wait %[1]s`", name)
	case status.State != run.Succeeded:
		err = fmt.Errorf("%s has no model, because its state is %s; see `tutti status %[1]s`", name, status.State)
	case status.Target == local.Name && !recipe.HoldsModel(trained.Output.ModelDir):
		err = fmt.Errorf("the model of %s is no longer in %s; move it back", name, trained.Output.ModelDir)
	}
	return trained, status, err
}

// model returns a run's recipe with the paths of this machine, and first fetches what lies elsewhere.
func (w *where) model(cmd *cobra.Command, name string, needsModel bool) (*recipe.Recipe, error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	r, err := w.open(ctx, name)
	if err != nil {
		return nil, err
	}
	trained, status, err := finished(ctx, name, r, needsModel)
	if err != nil || status.Target == local.Name {
		return trained, err
	}
	if trained.Model.Name, err = w.bringBase(ctx, name, trained.Model); err != nil || status.State != run.Succeeded {
		return trained, err
	}
	cache, err := machine.Cache()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "pulled", fmt.Sprintf("%s-%s-%d", status.Namespace, name, status.Created.Unix()))
	trained.Output.ModelDir, trained.Model.Tokenizer = dir, dir
	if recipe.HoldsModel(dir) {
		return trained, nil
	}
	return trained, export.Into(dir, func(draft string) error { return r.Pull(ctx, draft) })
}

// bringBase returns where on this machine the base model of a run on a cluster is.
func (w *where) bringBase(ctx context.Context, name string, model recipe.Model) (string, error) {
	if !recipe.IsURI(model.Origin) {
		return cmp.Or(model.Origin, model.Name), nil
	}
	places := w.places(stderr(w.cmd))
	defer places.Close()
	places.Connect = func() (*cluster.Cluster, error) { return w.clusterOf(name) }
	cache, err := machine.Cache()
	if err != nil {
		return "", err
	}
	path, err := places.Fetch(ctx, new(recipe.Placement), cache, remote.InputAt(model.Origin))
	if err != nil {
		return "", fmt.Errorf("cannot fetch the base model: %w", err)
	}
	return path, nil
}
