package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/rand"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target/kube/workload"
	"tutti.dev/tutti/internal/target/spec"
)

// upload is a file or folder of this machine, and its path in the pods.
type upload struct {
	outbound.Upload
	to string
}

// placeRecipe gives every path of the recipe its place in the pods.
func (s *Submission) placeRecipe(ctx context.Context, r *recipe.Recipe) error {
	fetch, err := spec.PlaceInputs(ctx, s.stores, r, spec.Layout{
		Mounted: func(uri string) (string, error) { return s.onClaim(uri), nil },
		Cache:   s.storage.root,
		Upload:  s.planUpload,
		Send:    s.planCopy,
	})
	s.fetch = fetch
	return errors.Join(err, s.placeOutput(ctx, r))
}

// onClaim mounts the claim of a pvc:// URI, and returns the path in the pods. For other URIs it returns "".
func (s *Submission) onClaim(uri string) string {
	claim, inside, err := stage.ParseClaim(uri)
	if err != nil {
		return ""
	}
	s.mounts[claim] = cmp.Or(s.mounts[claim], podspec.ClaimFolder(claim))
	return path.Join(s.mounts[claim], inside)
}

func (s *Submission) planUpload(ctx context.Context, from string, purpose outbound.Purpose) (string, error) {
	needed, err := outbound.Select(ctx, from, purpose)
	if err != nil {
		return "", err
	}
	return s.planCopy(ctx, needed)
}

// planCopy names the copy after its content, so that no later run, from any machine, uploads it again.
func (s *Submission) planCopy(ctx context.Context, needed outbound.Upload) (_ string, err error) {
	from, digest := needed.From, sha256.New()
	if needed.Single {
		err = hashFile(digest, from)
	}
	s.hubUse = cmp.Or(s.hubUse, needed.HubUse)
	for _, name := range needed.Files {
		info, missing := os.Stat(filepath.Join(from, name))
		if err = cmp.Or(err, missing, ctx.Err()); err != nil {
			break
		}
		fmt.Fprintln(digest, name, info.Size())
		err = hashFile(digest, filepath.Join(from, name))
	}
	to := fmt.Sprintf("%s/uploads/%x/%s", s.storage.root, digest.Sum(nil)[:10], filepath.Base(from))
	if !slices.ContainsFunc(s.uploads, func(u upload) bool { return u.to == to }) {
		s.uploads = append(s.uploads, upload{needed, to})
		s.sent.AddUpload(needed)
	}
	return to, err
}

// planOpaque is for what a script is given.
func (s *Submission) planOpaque(ctx context.Context, from string) (string, error) {
	return s.planUpload(ctx, from, outbound.Opaque)
}

func hashFile(into io.Writer, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(into, file)
	return err
}

// scriptJob gives a script a folder of its own, and uploads the files and model folders that its arguments name.
func (s *Submission) scriptJob(ctx context.Context) (*job.Job, error) {
	output := s.ownOutput()
	s.notes[annotationOutput], s.notes[annotationOwnsOutput] = claimURI(s.mounts, output), "true"
	return s.spec.ScriptJob(s.name, output, *s.placement, func(given, absolute string) (string, error) {
		if s.placement.URIOf(given) != "" {
			return given, nil
		}
		s.notice(given + " is uploaded, and the script is given its path in the pods")
		return s.planOpaque(ctx, absolute)
	})
}

// placeOutput keeps folders that are on a claim. Others become tutti's own on shared storage.
func (s *Submission) placeOutput(ctx context.Context, r *recipe.Recipe) error {
	o, own := &r.Output, s.ownOutput()
	if job.IsBucket(o.ModelDir) {
		s.upload = &job.Transfer{URI: o.ModelDir}
		if err := s.spec.CheckBucket(ctx, s.stores, *o); err != nil {
			return err
		}
	}
	place := func(name, otherwise string) string {
		if s.placement.URIOf(name) != "" {
			return path.Clean(name)
		}
		return cmp.Or(s.onClaim(name), otherwise)
	}
	asked := *o
	o.Dir = place(asked.Dir, own)
	o.ModelDir = place(asked.ModelDir, o.Dir)
	s.notes[annotationOutput], s.notes[annotationModel] = claimURI(s.mounts, o.Dir), claimURI(s.mounts, o.ModelDir)
	for _, name := range slices.Compact([]string{asked.Dir, asked.ModelDir}) {
		if strings.HasPrefix(name, "pvc://") && s.onClaim(name) == "" {
			_, _, err := stage.ParseClaim(name)
			return err
		} else if name != "" && !recipe.IsURI(name) && place(name, "") == "" {
			s.notice(fmt.Sprintf("%s is on none of tutti.volumes, so the output goes to %s; `tutti pull` fetches it",
				name, s.notes[annotationOutput]))
		}
	}
	if s.upload != nil {
		s.upload.From, s.notes[annotationModel] = o.ModelDir, s.upload.URI
	}
	if o.Dir == own {
		s.notes[annotationOwnsOutput] = "true"
	}
	return nil
}

// ownOutput outlives the run, so a later one of the same name needs another.
func (s *Submission) ownOutput() string {
	return s.storage.root + "/outputs/" + s.name + "-" + rand.String(5)
}

// claimURI turns a path of the pods into a pvc:// URI, or "".
func claimURI(mounts map[string]string, name string) string {
	return recipe.Cluster{Volumes: mounts}.URIOf(name)
}

// mountsOf returns where a job's Master has its claims.
func mountsOf(j *v1.PyTorchJob) map[string]string {
	return podspec.Claims(&workload.Templates(j)[0].Spec)
}
