package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/serve"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/local"
)

// clusterModel finds the model where a pod can reach it: at a URI, with a run of the cluster, or after an upload.
func (s *serving) clusterModel(ctx context.Context, c *cluster.Cluster) (m serve.Model, h serve.Heritage, err error) {
	h.Surroundings = serve.Fresh(remote.Security(s.helper(), c != nil && cluster.IsOpenShift(c)))
	switch {
	case recipe.IsURI(s.subject):
		m, err = s.modelAtURI(ctx, c != nil)
	case s.isFolder():
		m, err = s.localModel(nil)
	default:
		m, err = s.modelOfRun(ctx, &h)
	}
	if err == nil {
		err = s.planUploads(&m)
	}
	return m, h, err
}

// helper describes the short-lived pod that reaches a claim.
func (s *serving) helper() *recipe.Placement {
	return &recipe.Placement{Image: s.cluster.image, Cluster: recipe.Cluster{S3Secret: s.cluster.s3Secret}}
}

// modelOfRun prefers the cluster's run to a local one of the same name.
func (s *serving) modelOfRun(ctx context.Context, h *serve.Heritage) (m serve.Model, err error) {
	r, err := s.where.open(ctx, s.subject)
	if store, homeless := openStore(); err != nil && homeless == nil && store.CheckFree(s.subject) != nil {
		return s.localModel(&where{connection: new(connection), cmd: s.cmd, on: local.Name})
	} else if err != nil && homeless == nil && store.Pointers()[s.subject].Target == target.Ray {
		return s.localModel(&where{connection: new(connection), cmd: s.cmd, on: target.Ray})
	} else if err != nil {
		return m, err
	}
	trained, status, err := finished(ctx, s.subject, r, true)
	if err != nil {
		return m, err
	}
	bundle, err := r.Bundle(ctx)
	if err == nil {
		*h, err = serve.Inherit(bundle, trained)
	}
	m = serve.OfRecipe(s.modelName(), trained)
	m.Folder, m.Base = status.ModelDir, s.withFlags(h.Base)
	return m, err
}

// modelAtURI lists the folder, and reads an adapter's config.
func (s *serving) modelAtURI(ctx context.Context, online bool) (m serve.Model, err error) {
	if !strings.HasPrefix(s.subject, "pvc://") && !job.IsBucket(s.subject) {
		return m, badUsage(errors.New("a model's URI starts with pvc:// or s3://; `tutti stage` copies one there"))
	}
	configs, err := os.MkdirTemp("", "tutti-")
	if err != nil {
		return m, err
	}
	defer os.RemoveAll(configs)
	files, err := s.listModel(ctx, configs)
	if s.cluster.dryRun && (!online && errors.Is(err, cluster.ErrNone) || errors.Is(err, stage.ErrUnreachable)) {
		stderr(s.cmd).Notice("the folder is taken for a full model, since it cannot be read: " + err.Error())
		files = []string{"config.json"}
	} else if stage.IsMistake(err) {
		return m, badUsage(err)
	} else if err != nil {
		return m, err
	}
	m, err = serve.OfListing(s.modelName(), s.subject, configs, files, s.withFlags(recipe.Model{}))
	return m, badUsage(err)
}

func (s *serving) listModel(ctx context.Context, configs string) (files []string, err error) {
	places := s.where.places(stderr(s.cmd))
	defer places.Close()
	store, err := places.Open(ctx, s.helper(), s.subject)
	if err != nil {
		return nil, err
	}
	listing, err := store.List(ctx)
	for _, file := range listing.Files {
		files = append(files, file.Name)
	}
	if err == nil && slices.ContainsFunc(files, serve.IsConfig) {
		_, err = stage.Copy(ctx, store, stage.Local(configs), stage.Options{Filter: serve.IsConfig})
	}
	return files, err
}

// planUploads puts URIs in place of this machine's folders. A full model does without a base that is not there yet.
func (s *serving) planUploads(m *serve.Model) error {
	if err := m.CheckBase(); err != nil {
		return badUsage(err)
	}
	if m.Base.Tokenizer = ""; m.Adapter == nil && filepath.IsAbs(m.Base.Name) {
		m.Base.Name = ""
	}
	for _, folder := range []*string{&m.Folder, &m.Base.Name} {
		if !filepath.IsAbs(*folder) {
			continue
		}
		// Copying never removes a file, so a changed model gets a folder of its own.
		entries, err := os.ReadDir(*folder)
		digest := sha256.New()
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(*folder, entry.Name())); err == nil && !info.IsDir() {
				fmt.Fprintln(digest, entry.Name(), info.Size(), info.ModTime().UnixNano())
			}
		}
		if err != nil {
			return err
		}
		uri := fmt.Sprintf("pvc://%s/served/%s-%x", s.cluster.claim, job.NameFrom(filepath.Base(*folder)), digest.Sum(nil)[:5])
		s.cluster.uploads, *folder = append(s.cluster.uploads, [2]string{*folder, uri}), uri
	}
	return nil
}

// upload leaves out subfolders, which hold checkpoints and logs.
func (s *serving) upload(ctx context.Context) error {
	places := s.where.places(stderr(s.cmd))
	defer places.Close()
	for _, u := range s.cluster.uploads {
		to, err := places.Open(ctx, s.helper(), u[1])
		if err == nil {
			err = remote.Copy(ctx, stderr(s.cmd), "Uploading "+u[0], stage.Local(u[0]), to, func(name string) bool { return !strings.Contains(name, "/") })
		}
		if err != nil {
			return fmt.Errorf("cannot copy %s to the claim %s (--claim names another): %w", u[0], s.cluster.claim, err)
		}
	}
	return nil
}
