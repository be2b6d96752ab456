package spec

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/dialect"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/remote"
)

// Read reads and checks a request's files, and writes nothing. Its errors are the user's mistakes.
func Read(ctx context.Context, stores *remote.Stores, request Request, target recipe.Capabilities) (Spec, error) {
	in, err := readUntilInterrupted(ctx, request.Files)
	if err != nil {
		return Spec{}, err
	}
	if len(request.ScriptArgs) > 0 && in.kind != job.KindScript {
		return Spec{}, errors.New(
			"arguments after -- are for a Python script; change a " + in.kind + " with --set KEY=VALUE")
	}
	if len(request.Volumes) > 0 && in.kind != job.KindManifest && !target.Remote {
		return Spec{}, errors.New(
			"--volume is for manifests and clusters; here a " + in.kind + " uses this machine's paths")
	}
	if len(request.Include) > 0 && in.kind != job.KindScript {
		return Spec{}, errors.New("--include is for a Python script; a " + in.kind + " names its files itself")
	}
	s := Spec{
		HubToken: request.HubToken,
		Name:     request.Name,
		Taken:    func(string) bool { return false },
		DryRun:   request.DryRun,
		request:  request,
		target:   target,
	}
	options := s.options(ctx, stores)
	switch in.kind {
	case job.KindRecipe:
		err = s.readRecipe(in.documents[0], options)
	case job.KindScript:
		err = s.readScript(in.scripts[0], options)
	default:
		err = s.readManifests(in, options)
	}
	if err == nil && request.Name != "" && (s.Manifests == nil || !target.Remote) {
		err = job.CheckName(request.Name)
	}
	if err == nil && target.Remote {
		err = s.refuseCredentials()
	}
	return s, err
}

// Reread gives a Spec for another plan, checked against the files and folders as they are now.
func (s Spec) Reread(ctx context.Context, stores *remote.Stores) (Spec, error) {
	fresh, err := Read(ctx, stores, s.request, s.target)
	fresh.Taken = s.Taken
	return fresh, err
}

func (s *Spec) options(ctx context.Context, stores *remote.Stores) recipe.Options {
	trust := remote.TrustNothing
	if s.DryRun {
		trust = remote.TrustAll
	} else if s.target.Remote {
		trust = remote.TrustPods
	}
	options := recipe.Options{
		Set:         s.request.Set,
		Flags:       s.request.Flags,
		ForTraining: !s.DryRun && !s.target.Remote,
		Target:      s.target,
		Stub:        stores.Stub(ctx, trust, s.target.Remote),
		RecallPaths: provenance.RecallPaths,
	}
	if s.target.Remote && len(s.request.Volumes) > 0 {
		volumes := recipe.Flag{Name: "volume", Key: "tutti.volumes", Values: s.request.Volumes, Pairs: true}
		options.Flags = append(slices.Clip(options.Flags), volumes)
	}
	return options
}

func (s *Spec) readRecipe(d kubejob.Document, options recipe.Options) error {
	r, err := recipe.Load(d.File, d.Node, dialect.All, options)
	if err != nil {
		return err
	}
	r.Provenance.Trial = s.request.Trial
	s.Recipe, s.Notices = r, r.Notices
	s.takePlacement(r.Placement, d.File)
	return nil
}

func (s *Spec) readScript(file string, options recipe.Options) error {
	placement, tracking, notices, err := recipe.LoadScript(options)
	if err != nil {
		return err
	}
	s.Script, s.Args, s.Tracking, s.Notices = file, s.request.ScriptArgs, tracking, notices
	s.takePlacement(placement, file)
	if s.target.Remote {
		words := slices.Clone(s.Args)
		for name, value := range placement.Env {
			words = append(words, name+"="+value)
		}
		s.Code, err = outbound.SelectCode(file, words, s.request.Include)
	}
	return err
}

// takePlacement lets the flags overrule the file.
func (s *Spec) takePlacement(p recipe.Placement, file string) {
	flags := s.request
	if flags.GPUs != nil && *flags.GPUs > 0 {
		// One rank for each GPU, whatever the file says, unless a flag says otherwise.
		p.Procs = 0
	}
	p.Nodes = cmp.Or(flags.Nodes, p.Nodes)
	p.Procs = cmp.Or(flags.Procs, p.Procs)
	p.GPUs = cmp.Or(flags.GPUs, p.GPUs)
	s.Placement = p
	stem := strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
	s.Stem = job.NameFrom(cmp.Or(p.Name, stem))
}

func (s *Spec) readManifests(in input, options recipe.Options) error {
	m, err := in.manifests(s.request)
	if err == nil && !s.target.Remote {
		err = m.MakeStandalone()
	}
	if err != nil {
		return err
	}
	s.Manifests, s.Notices = m, m.Notices
	if !s.target.Remote {
		// Only the run is numbered. The job keeps its name, because manifests spell out host names that follow from it.
		s.Stem = job.NameFrom(m.Job.Name)
		s.Folders = s.request.Volumes
		for _, flag := range s.request.Flags {
			s.Notices = append(s.Notices, "--"+flag.Name+": no effect on manifests that run here")
		}
		return nil
	}
	if s.Name != "" && s.Name != m.Job.Name {
		return errors.New("on a cluster the run has its job's name; change that with --set metadata.name=" + s.Name)
	}
	s.Name = m.Job.Name
	// The overrides were for the job.
	options.Set = nil
	s.Placement, _, err = recipe.LoadPlacement(options)
	return err
}

// ReadRecipe reads a recipe for a command that trains nothing, and fetches its remote inputs.
func ReadRecipe(ctx context.Context, stores *remote.Stores, file string, set []string) (*recipe.Recipe, error) {
	in, err := readUntilInterrupted(ctx, []string{file})
	if err != nil {
		return nil, err
	}
	if in.kind != job.KindRecipe {
		return nil, document.Problem{File: file, Message: "this is a " + in.kind + "; expected a recipe"}
	}
	options := recipe.Options{
		Set:         set,
		Stub:        stores.Stub(ctx, remote.TrustNothing, false),
		RecallPaths: provenance.RecallPaths,
	}
	r, err := recipe.Load(file, in.documents[0].Node, dialect.All, options)
	if err != nil {
		return nil, err
	}
	if trainer := backend.Of(r); !trainer.Capabilities().Rows {
		return nil, document.Problem{
			File: file,
			Message: trainer.Name() +
				" reads its data itself, and prints the first row with its labels as it starts; " +
				"run it with --set max_steps=1, and see `tutti logs`",
		}
	}
	fetch, err := PlaceInCache(ctx, stores, r)
	if err != nil {
		return nil, err
	}
	return r, FetchToCache(ctx, stores, &r.Placement, fetch)
}
