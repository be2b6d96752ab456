// Package submit turns the files and flags of `tutti run` into a checked record that is ready to start.
package submit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target/local"
)

// Request is a `tutti run` command line. Zero values leave the choice to the files.
type Request struct {
	Files, ScriptArgs []string
	Name              string
	Nodes, Procs      int
	GPUs              *int
	Set, Volumes      []string
	Flags             []recipe.Flag
	// DryRun skips the checks that concern only this machine, or need the cluster.
	DryRun bool
}

// Prepared is a local run that has not started.
type Prepared struct {
	Name      string
	Record    run.Record
	Notices   []string
	Placement recipe.Placement
	// Inputs are to be fetched into the cache first.
	Inputs []remote.Input
	// place finds the line of a field of the job.
	place func(path, message string) document.Problem
}

func (request Request) read() (input, error) {
	in, err := readFiles(request.Files)
	if err == nil && len(request.ScriptArgs) > 0 && in.kind != job.KindScript {
		err = errors.New("arguments after -- are for a Python script; change a " + in.kind + " with --set KEY=VALUE")
	}
	return in, err
}

// Prepare reads and checks everything for a local run, and writes nothing. Its errors are the user's mistakes.
func Prepare(ctx context.Context, store run.Store, places *remote.Places, request Request) (*Prepared, error) {
	in, err := request.read()
	if err != nil {
		return nil, err
	}
	if len(request.Volumes) > 0 && in.kind != job.KindManifest {
		return nil, errors.New("--volume is for manifests and clusters; here a " + in.kind + " uses this machine's paths")
	}
	p := &Prepared{place: func(_, message string) document.Problem {
		return document.Problem{File: request.Files[0], Message: message}
	}}
	if p.Record.WorkDir, err = os.Getwd(); err != nil {
		return nil, err
	}
	switch in.kind {
	case job.KindRecipe:
		err = p.fromRecipe(ctx, store, places, request, in.documents[0])
	case job.KindScript:
		err = p.fromScript(store, request, in.scripts[0])
	default:
		err = p.fromManifests(store, request, in)
	}
	if err != nil || request.DryRun {
		return p, err
	}
	return p, p.checkHere(store)
}

func (p *Prepared) checkHere(store run.Store) error {
	cache, _ := machine.Cache()
	notices, faults := local.Check(store, p.Record, cmp.Or(os.Getenv(pyenv.EnvPython), cache))
	p.Notices = append(p.Notices, notices...)
	var problems document.Problems
	for _, fault := range faults {
		problems = append(problems, p.place(fault.Path, fault.Message))
	}
	if agent, _ := p.Record.Agent(); agent.Compiler != "" {
		if _, err := exec.LookPath(cmp.Or(os.Getenv("CXX"), agent.Compiler)); err != nil {
			problems = append(problems, p.place("", "deepspeed: it compiles its operators, and there is no C++ compiler; install g++, or name one in CXX"))
		}
	}
	return problems.Err()
}

// name takes a chosen name as it is, and numbers one that was only derived until it is free.
func (p *Prepared) name(store run.Store, request Request, derived string) error {
	if request.Name == "" {
		p.Name = run.Unused(job.NameFrom(derived), store.Knows)
		return nil
	}
	p.Name = request.Name
	if err := job.CheckName(p.Name); err != nil || request.DryRun {
		return err
	}
	return store.CheckFree(p.Name)
}

func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }

// widen lets the flags overrule the file.
func (request Request) widen(placement *recipe.Placement) {
	if request.GPUs != nil && *request.GPUs > 0 {
		// One rank for each GPU, whatever the file says, unless a flag says otherwise.
		placement.Procs = 0
	}
	placement.Nodes, placement.Procs = cmp.Or(request.Nodes, placement.Nodes), cmp.Or(request.Procs, placement.Procs)
	placement.GPUs = cmp.Or(request.GPUs, placement.GPUs)
}

func (p *Prepared) fromRecipe(ctx context.Context, store run.Store, places *remote.Places, request Request, d job.Document) error {
	trust := remote.TrustNothing
	if request.DryRun {
		trust = remote.TrustAll
	}
	options := recipe.Options{Set: request.Set, Flags: request.Flags, ForTraining: !request.DryRun, StandIn: places.StandIn(ctx, trust, false)}
	r, err := recipe.Load(d.File, d.Node, options)
	if err != nil {
		return err
	}
	if err := p.name(store, request, cmp.Or(r.Placement.Name, stem(d.File))); err != nil {
		return err
	}
	if p.Inputs, err = inCache(places, r); err != nil {
		return err
	}
	if err := p.placeOutput(ctx, store, places, r, request.DryRun); err != nil {
		return err
	}
	request.widen(&r.Placement)
	local.Place(&r.Placement, machine.Detect())
	p.Placement = r.Placement
	bundle, err := job.FromRecipe(p.Name, r)
	if err == nil {
		p.Record.Bundle, p.Notices = *bundle, r.Notices
	}
	return err
}

// inCache points the recipe at where its remote inputs will be, and lists them.
func inCache(places *remote.Places, r *recipe.Recipe) (inputs []remote.Input, err error) {
	places.Restore(r, func(in remote.Input, inside string) string {
		var cache string
		if cache, err = machine.Cache(); !slices.Contains(inputs, in) {
			inputs = append(inputs, in)
		}
		return filepath.Join(cache, in.Folder, inside)
	})
	return inputs, err
}

// placeOutput gives a folder of tutti's own to a run whose output has no name, or is to be uploaded.
func (p *Prepared) placeOutput(ctx context.Context, store run.Store, places *remote.Places, r *recipe.Recipe, dryRun bool) error {
	o := &r.Output
	if recipe.IsURI(o.Dir) {
		r.Notices, o.Dir = append(r.Notices, "checkpoints stay on this machine; only the finished model is uploaded"), ""
	}
	if recipe.IsURI(o.ModelDir) {
		p.Record.Upload, o.ModelDir = &run.Upload{URI: o.ModelDir, S3Secret: r.Placement.S3Secret, Image: r.Placement.Image}, ""
	}
	if p.Record.OwnsOutput = o.Dir == ""; p.Record.OwnsOutput {
		o.Dir = store.OutputDir(p.Name)
	}
	r.SetOutputDir(o.Dir)
	upload := p.Record.Upload
	if upload == nil || dryRun {
		return nil
	}
	if upload.S3Secret != "" || strings.HasPrefix(upload.URI, "pvc://") {
		c, err := places.Connect()
		if err != nil {
			return err
		}
		upload.Cluster = c.Address
		// The supervisor inherits it, and no file records it.
		os.Setenv(cluster.EnvToken, c.Address.Token)
	}
	return places.CheckOutput(ctx, &r.Placement, upload.URI, o.Overwrite)
}

func (p *Prepared) fromScript(store run.Store, request Request, file string) error {
	placement, notices, err := recipe.LoadPlacement(recipe.Options{Set: request.Set, Flags: request.Flags})
	if err != nil {
		return err
	}
	if err := p.name(store, request, cmp.Or(placement.Name, stem(file))); err != nil {
		return err
	}
	request.widen(&placement)
	local.Place(&placement, machine.Detect())
	p.Notices = notices
	bundle, err := job.FromScript(p.Name, file, request.ScriptArgs, placement)
	if err != nil {
		return err
	}
	p.Record.Bundle = *bundle
	p.Record.Script, err = filepath.Abs(file)
	return err
}

func (p *Prepared) fromManifests(store run.Store, request Request, in input) error {
	m, err := in.manifests(request)
	if err != nil {
		return err
	}
	for _, flag := range request.Flags {
		m.Notices = append(m.Notices, "--"+flag.Name+": no effect on manifests that run here")
	}
	// The job keeps its own name, because manifests spell out the host names that follow from it.
	if err := p.name(store, request, m.Job.Name); err != nil {
		return err
	}
	// Credentials travel in the environment, which the run inherits and no file records.
	secrets := m.LiftSecrets(job.LiftedSecret)
	for name, value := range secrets {
		os.Setenv(name, value)
	}
	if request.DryRun && len(secrets) > 0 {
		m.Notices = append(m.Notices, "credentials in the job are printed as references to the Secret "+job.LiftedSecret)
	}
	p.Record.Bundle, p.Notices, p.place = m.Bundle, m.Notices, m.Problem
	return p.mapVolumes(request.Volumes, m.VolumeNames())
}

func (p *Prepared) mapVolumes(mappings, known []string) error {
	p.Record.Folders = map[string]string{}
	for _, mapping := range mappings {
		name, folder, ok := strings.Cut(mapping, "=")
		if !ok {
			return fmt.Errorf("--volume %s: expected NAME=DIR", mapping)
		}
		if !slices.Contains(known, name) {
			return fmt.Errorf("--volume %s: the job has no such claim or volume; it has %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
		if info, err := os.Stat(folder); err != nil || !info.IsDir() {
			return fmt.Errorf("--volume %s: %s is not a folder", name, folder)
		}
		p.Record.Folders[name], _ = filepath.Abs(folder)
	}
	return nil
}
