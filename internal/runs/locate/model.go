package locate

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/migrate"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// Finished returns the recipe and the status of a run that has made its model. A script's run has no recipe.
func Finished(ctx context.Context, name string, r target.Run) (*recipe.Recipe, run.Status, error) {
	trained, status, err := recipeOf(ctx, name, r)
	switch {
	case err != nil:
	case !status.State.Stopped():
		err = fmt.Errorf("%s has no model yet; wait for it with `tutti wait %[1]s`", name)
	case status.State != run.Succeeded:
		err = fmt.Errorf("%s has no model, because its state is %s; see `tutti status %[1]s`", name, status.State)
	case !IsRemote(status):
		err = checkLocalModel(status)
	}
	return trained, status, err
}

func recipeOf(ctx context.Context, name string, r target.Run) (*recipe.Recipe, run.Status, error) {
	status, err := r.Status(ctx)
	if err != nil {
		return nil, status, err
	}
	bundle, err := r.Bundle(ctx)
	if err != nil {
		return nil, status, err
	}
	trained, err := bundle.Recipe()
	if err == nil && trained == nil && !HasReportedModel(status) {
		err = target.UsageErrorf("%s ran no recipe, so tutti knows of no model; "+
			"a script names its own with tutti.result(FOLDER), and `tutti stage` copies any files", name)
	}
	migrate.Quantisation(trained)
	return trained, status, err
}

// Model returns a run's recipe with the paths of this machine, and first fetches what lies elsewhere.
// Without needsResult the run need not have succeeded, and then only its base model is there.
func (l Locator) Model(ctx context.Context, name string, needsResult bool) (*recipe.Recipe, error) {
	r, err := l.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return l.ModelOf(ctx, name, r, needsResult)
}

// ModelOf is Model for a run that is already open.
func (l Locator) ModelOf(ctx context.Context, name string, r target.Run, needsResult bool) (*recipe.Recipe, error) {
	if status, err := r.Status(ctx); err != nil {
		return nil, err
	} else if HasReportedModel(status) {
		return l.reportedModel(ctx, name, r, !needsResult)
	}
	if l.Checkpoint != "" && needsResult {
		return l.checkpointModel(ctx, name, r)
	}
	read := recipeOf
	if needsResult {
		read = Finished
	}
	trained, status, err := read(ctx, name, r)
	if err == nil && IsRemote(status) {
		err = l.fetch(ctx, name, r, status, trained)
	}
	if err == nil && status.State == run.Succeeded {
		pinBase(trained)
	}
	if err == nil && needsResult {
		err = l.withEarlierAdapters(ctx, trained, status)
	}
	return trained, err
}

// pinBase keeps to the commit that the run trained on, wherever the Hub's branch has gone since.
func pinBase(trained *recipe.Recipe) {
	record, _ := provenance.Read(trained.Output.ModelDir)
	if record != nil && record.Base.Name == trained.Model.Name && record.Base.Commit != "" {
		trained.Model.Revision = record.Base.Commit
	}
}

// fetch brings the base model and any result of a run on a cluster here, and puts their paths into trained.
func (l Locator) fetch(
	ctx context.Context, name string, r target.Run, status run.Status, trained *recipe.Recipe,
) (err error) {
	if err = l.localise(ctx, name, trained); err != nil || status.State != run.Succeeded {
		return err
	}
	dir, err := fetchResult(ctx, r, status)
	trained.Output.ModelDir, trained.Model.Tokenizer = dir, dir
	return err
}

func fetchResult(ctx context.Context, r target.Run, status run.Status) (string, error) {
	dir, err := cacheOf("pulled", status)
	if err != nil || recipe.HoldsModel(dir) {
		return dir, err
	}
	return dir, resultdir.Into(dir, func(draft string) error { return Pull(ctx, r, status, draft) })
}

func cacheOf(kind string, status run.Status) (string, error) {
	cache, err := machine.Cache()
	return filepath.Join(cache, kind,
		fmt.Sprintf("%s-%s-%d", status.Namespace, status.Name, status.Created.Unix())), err
}

// EvaluationDir returns the folder for a run's answers and unpacked checkpoints: for a remote run, in the cache.
func EvaluationDir(status run.Status) (string, error) {
	if IsRemote(status) {
		return cacheOf("evaluations", status)
	}
	store, err := Store()
	return store.EvaluationDir(status.Name), err
}

// localise gives a cluster's recipe the base model and the user's code as this machine has them.
func (l Locator) localise(ctx context.Context, name string, trained *recipe.Recipe) (err error) {
	if trained.Provenance != nil {
		trained.RecallCode(provenance.RecallPaths(trained.Provenance.PathsID))
	}
	trained.Model.Name, err = l.fetchBase(ctx, name, trained.Model)
	return err
}

// fetchBase returns where on this machine the base model of a run on a cluster is.
func (l Locator) fetchBase(ctx context.Context, name string, model recipe.Model) (string, error) {
	if !recipe.IsURI(model.Origin) {
		return cmp.Or(model.Origin, model.Name), nil
	}
	stores := l.Stores()
	defer stores.Close()
	stores.Connect = func() (*cluster.Cluster, error) { return l.ClusterOf(name) }
	path, err := stores.Fetch(ctx, new(recipe.Placement), model.Origin)
	if err != nil {
		return "", fmt.Errorf("cannot fetch the base model: %w", err)
	}
	return path, nil
}

// Elsewhere returns a locator for a run of that name outside Kubernetes, if this machine knows of one.
func (l Locator) Elsewhere(name string) (Locator, bool) {
	store, err := Store()
	if err != nil {
		return Locator{}, false
	}
	on := providerOf(store.Pointers()[name]).Name
	if store.CheckFree(name) != nil {
		on = Local
	}
	return Locator{On: on, Reporter: l.Reporter}, on != Kubernetes
}

// OnKubernetes reports whether --on itself says k8s. Serving asks, because its other flags may be about the run.
func (l Locator) OnKubernetes() bool { return l.On == Kubernetes }
