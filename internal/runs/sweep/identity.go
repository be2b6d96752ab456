package sweep

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
)

// continueFrom resumes the earlier sweep that trial belongs to. It refuses if the recipe, grid or inputs differ.
func (s *Sweep) continueFrom(earlier *record, trial string) error {
	if earlier == nil || earlier.Asked != s.record.Asked {
		return target.UsageErrorf(
			"there is already a run named %s, and not from this recipe and grid; choose another --name", trial)
	}
	s.record.ID, s.record.UnmarkedUntil = cmp.Or(earlier.ID, rand.Text()), earlier.UnmarkedUntil
	if earlier.Inputs == nil {
		return nil
	}
	if name := changedInput(earlier.Inputs, s.record.Inputs); name != "" {
		return s.changed(name)
	}
	for i, in := range earlier.Inputs {
		s.record.Inputs[i].Digest = cmp.Or(s.record.Inputs[i].Digest, in.Digest)
	}
	return nil
}

func (s *Sweep) changed(name string) error {
	return target.UsageErrorf("%s has changed since the sweep %s began, so its trials would not compare; "+
		"put it back, or choose another --name", name, s.record.Name)
}

// checkInputs refuses what has changed while this command ran. Without stores it looks only at this machine's files.
func (s *Sweep) checkInputs(ctx context.Context, stores *remote.Stores) error {
	file := s.Request.Files[0]
	if text, _ := os.ReadFile(file); !bytes.Equal(text, s.text) {
		return s.changed(file)
	}
	if name := changedInput(s.record.Inputs, s.inputs.read(ctx, s.recipes, stores)); name != "" && ctx.Err() == nil {
		return s.changed(name)
	}
	return ctx.Err()
}

// checkTrial refuses a run that only has a trial's name, and a trial that trained on other files than the sweep has.
func (s *Sweep) checkTrial(ctx context.Context, name string, r target.Run, status run.Status) error {
	if isOwn, err := s.record.hasStarted(ctx, r, status); err != nil {
		return err
	} else if !isOwn {
		return target.UsageErrorf("there is already a run named %s, which the sweep %s did not start; "+
			"remove it with `tutti delete %[1]s`, or choose another --name", name, s.record.Name)
	}
	if locate.IsRemote(status) || status.State != run.Succeeded || status.ModelGone != "" {
		return nil
	}
	// The result's record has the files as the trial read them, even if they were put back since.
	if made, _ := provenance.Read(status.ModelDir); made != nil {
		for _, read := range made.Inputs {
			if file := s.otherThan(read); file != "" {
				return target.UsageErrorf(
					"%s trained on another %s than there is now, so the trials would not compare; "+
						"put that back, remove the trial with `tutti delete %[1]s`, or choose another --name",
					name, file)
			}
		}
	}
	return nil
}

// otherThan names a file of the sweep that a trial has read with other content. A record has only a path's last part.
func (s *Sweep) otherThan(read provenance.Input) string {
	named := slices.DeleteFunc(slices.Clone(s.record.Inputs), func(in input) bool {
		return filepath.Base(in.Name) != filepath.Base(read.Name)
	})
	mayBeIt := func(in input) bool { return !filepath.IsAbs(in.Name) || in.Digest == read.SHA256 }
	if read.SHA256 == "" || len(named) == 0 || slices.ContainsFunc(named, mayBeIt) {
		return ""
	}
	return named[0].Name
}

// hasStarted tells a trial from another run that has taken its name.
func (r *record) hasStarted(ctx context.Context, found target.Run, status run.Status) (bool, error) {
	bundle, err := found.Bundle(ctx)
	if err != nil {
		return false, err
	}
	trained, err := bundle.Recipe()
	if err != nil || trained == nil {
		return false, err
	}
	mark := ""
	if trained.Provenance != nil {
		mark = trained.Provenance.Trial
	}
	return mark == r.mark(status.Name) || mark == "" && status.Created.Before(r.UnmarkedUntil), nil
}
