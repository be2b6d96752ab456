package serve

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/model/modelcar"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
)

// withOthers adds the further adapters, each as find would serve it alone.
func (c Config) withOthers(m Model, find func(Config) (Model, error)) (Model, error) {
	for _, subject := range c.Others {
		alone := c
		alone.Subject, alone.Name = subject, ""
		other, err := find(alone)
		if err != nil {
			return m, err
		}
		if err := m.add(other); err != nil {
			return m, target.UsageError{Err: err}
		}
	}
	return m, nil
}

// localModel looks at the model's files, and first fetches those of a run that is elsewhere.
func (c Config) localModel(ctx context.Context, source locate.Locator) (Model, error) {
	if locate.KindOf(c.Subject) == locate.KindURI {
		return Model{}, target.UsageErrorf(
			"serve %s with --on k8s, or first copy it here, as `tutti stage` does from a bucket", c.Subject)
	}
	flags := locate.FolderFlags{TrustRemoteCode: c.TrustRemoteCode}
	err := source.CheckNames([]string{c.Subject}, flags, locate.KindRun, locate.KindFolder, locate.KindHub)
	if err != nil {
		return Model{}, err
	}
	folder, base, err := c.folderAndBase(ctx, source, flags)
	if err != nil {
		return Model{}, err
	}
	m, err := OfFolder(c.ModelName(), folder, c.withFlags(base))
	return m, target.AsUsageError(err)
}

// folderAndBase gives no base for a whole model that is no run's.
func (c Config) folderAndBase(
	ctx context.Context, source locate.Locator, flags locate.FolderFlags,
) (folder string, base recipe.Model, err error) {
	if c.isRun() {
		r, err := source.Model(ctx, c.Subject, true)
		if err != nil {
			return "", base, locate.ExplainUnknown(err)
		}
		return r.Output.ModelDir, r.Model, nil
	}
	m, err := source.Folder(ctx, c.Subject, flags)
	if err != nil {
		return "", base, err
	}
	if m.IsAdapter {
		base = m.Recipe.Model
	}
	return m.Recipe.Output.ModelDir, base, nil
}

// clusterModel finds the model at a URI, with a run of the cluster, or on this machine.
func (c Config) clusterModel(ctx context.Context, there *cluster.Cluster) (m Model, h Inherited, err error) {
	h.PodSettings = DefaultPod(remote.Security(c.helper(), there != nil && cluster.IsOpenShift(there)))
	switch {
	case c.Where.Checkpoint != "":
		err = target.UsageErrorf(
			"--checkpoint works only on this machine; serve the folder of `tutti export --checkpoint`")
	case modelcar.IsURI(c.Subject):
		m, err = c.modelInImage(ctx)
	case locate.KindOf(c.Subject) == locate.KindURI:
		m, err = c.modelAtURI(ctx, there != nil)
	case !c.isRun():
		m, err = c.localModel(ctx, c.Where)
	default:
		m, err = c.modelOfRun(ctx, &h)
	}
	return m, h, err
}

// helper describes the short-lived pod that reaches a claim.
func (c Config) helper() *recipe.Placement {
	return &recipe.Placement{Image: c.Cluster.Image, Cluster: recipe.Cluster{S3Secret: c.Cluster.S3Secret}}
}

// modelOfRun prefers the cluster's run to another of the same name.
func (c Config) modelOfRun(ctx context.Context, h *Inherited) (Model, error) {
	r, err := c.Where.Open(ctx, c.Subject)
	if err != nil {
		elsewhere, known := c.Where.Elsewhere(c.Subject)
		if !known {
			return Model{}, err
		}
		return c.localModel(ctx, elsewhere)
	}
	trained, status, err := locate.Finished(ctx, c.Subject, r)
	if err != nil {
		return Model{}, err
	}
	if locate.HasReportedModel(status) {
		// Only its files say what it is.
		return c.localModel(ctx, c.Where)
	}
	if trained.Objective.HasHead() {
		return Model{}, target.AsUsageError(writesNothing(c.Subject))
	}
	bundle, err := r.Bundle(ctx)
	if err == nil {
		*h, err = Inherit(bundle, trained)
	}
	if err == nil && !c.Cluster.DryRun {
		err = c.Where.CheckModel(ctx, h.helper(c.Cluster.S3Secret), status)
	}
	m := OfRecipe(c.ModelName(), trained)
	m.Folder, m.Base = status.ModelDir, c.withFlags(h.Base)
	if err == nil && !c.Cluster.DryRun && m.Adapter != nil && c.Engine != Transformers && recipe.IsURI(m.Folder) {
		err = c.readSavedAdapter(ctx, h.helper(c.Cluster.S3Secret), &m)
	}
	return m, err
}

// readSavedAdapter adds what a run's recipe does not tell, such as which tokens' embeddings have trained.
func (c Config) readSavedAdapter(ctx context.Context, helper *recipe.Placement, m *Model) error {
	configs, err := scratch.Temp()
	if err != nil {
		return err
	}
	defer configs.Remove()
	stores := c.Where.Stores()
	defer stores.Close()
	store, err := stores.Open(ctx, helper, m.Folder)
	if err == nil {
		_, err = stage.Copy(ctx, store, stage.Local(configs.Path), stage.Options{Filter: IsConfig})
	}
	if errors.Is(err, stage.ErrUnreachable) {
		// The pod looks again before it starts vLLM.
		return nil
	} else if err != nil {
		return err
	}
	return m.readAdapter(filepath.Join(configs.Path, adapterConfig))
}

// modelAtURI lists the folder, and reads an adapter's config.
func (c Config) modelAtURI(ctx context.Context, online bool) (Model, error) {
	if !strings.HasPrefix(c.Subject, "pvc://") && !job.IsBucket(c.Subject) {
		return Model{},
			target.UsageErrorf("a model's URI starts with pvc://, s3:// or oci://; `tutti stage` copies one there")
	}
	configs, err := scratch.Temp()
	if err != nil {
		return Model{}, err
	}
	defer configs.Remove()
	files, err := c.listModel(ctx, configs.Path)
	switch {
	case c.Cluster.DryRun && (!online && errors.Is(err, cluster.ErrNone) || errors.Is(err, stage.ErrUnreachable)):
		c.Where.Reporter.Notice("the folder is taken for a full model, since it cannot be read: " + err.Error())
		files = []string{"config.json"}
	case stage.IsUsageError(err):
		return Model{}, target.UsageError{Err: err}
	case err != nil:
		return Model{}, err
	}
	m, err := OfListing(c.ModelName(), c.Subject, configs.Path, files, c.withFlags(recipe.Model{}))
	return m, target.AsUsageError(err)
}

func (c Config) listModel(ctx context.Context, configs string) (files []string, err error) {
	stores := c.Where.Stores()
	defer stores.Close()
	store, err := stores.Open(ctx, c.helper(), c.Subject)
	if err != nil {
		return nil, err
	}
	listing, err := store.List(ctx)
	for _, file := range listing.Files {
		files = append(files, file.Name)
	}
	if err == nil && slices.ContainsFunc(files, IsConfig) {
		_, err = stage.Copy(ctx, store, stage.Local(configs), stage.Options{Filter: IsConfig})
	}
	return files, err
}

// modelInImage goes by the image's manifest. Only the nodes need to reach its registry.
func (c Config) modelInImage(ctx context.Context) (Model, error) {
	configs, err := scratch.Temp()
	if err != nil {
		return Model{}, err
	}
	defer configs.Remove()
	contents, err := modelcar.Inspect(ctx, c.Subject, configs.Path, IsConfig)
	if errors.Is(err, modelcar.ErrNoImage) {
		return Model{}, target.UsageError{Err: err}
	}
	if err != nil || len(contents.Files) == 0 {
		why := cmp.Or(err, errors.New("its layers do not name their files"))
		c.Where.Reporter.Notice("the image is taken for a full model, since it cannot be listed: " + why.Error())
		contents.Files = []string{"config.json"}
	}
	m, err := OfListing(c.ModelName(), cmp.Or(contents.URI, c.Subject), configs.Path, contents.Files,
		c.withFlags(recipe.Model{}))
	return m, target.AsUsageError(err)
}
