// Package submit turns the files and flags of `tutti run` into a checked record that is ready to start.
package submit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/internal/recipe"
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
	// DryRun skips the checks that concern only this machine.
	DryRun bool
}

// Prepared is a run that has not started.
type Prepared struct {
	Name    string
	Record  run.Record
	Notices []string

	// place finds the line of a field of the job.
	place func(path, message string) document.Problem
}

// Prepare reads and checks everything, and writes nothing. Its errors are the user's mistakes.
func Prepare(store run.Store, request Request) (*Prepared, error) {
	in, err := readFiles(request.Files)
	if err != nil {
		return nil, err
	}
	if len(request.ScriptArgs) > 0 && in.kind != job.KindScript {
		return nil, errors.New("arguments after -- are for a Python script; change a " + in.kind + " with --set KEY=VALUE")
	}
	if len(request.Volumes) > 0 && in.kind != job.KindManifest {
		return nil, errors.New("--volume is for manifests; a " + in.kind + " uses this machine's paths")
	}
	p := &Prepared{place: func(_, message string) document.Problem {
		return document.Problem{File: request.Files[0], Message: message}
	}}
	if p.Record.WorkDir, err = os.Getwd(); err != nil {
		return nil, err
	}
	switch in.kind {
	case job.KindRecipe:
		err = p.fromRecipe(store, request, in.documents[0])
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
	return problems.Err()
}

// name takes a chosen name as it is, and numbers one that was only derived until it is free.
func (p *Prepared) name(store run.Store, request Request, derived string) error {
	if request.Name == "" {
		p.Name = store.FreeName(job.NameFrom(derived))
		return nil
	}
	p.Name = request.Name
	if err := job.CheckName(p.Name); err != nil || request.DryRun {
		return err
	}
	return store.CheckFree(p.Name)
}

func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }

func (request Request) place(placement *recipe.Placement) {
	if request.GPUs != nil && *request.GPUs > 0 {
		// One rank for each GPU, whatever the file says, unless a flag says otherwise.
		placement.Procs = 0
	}
	placement.Nodes, placement.Procs = cmp.Or(request.Nodes, placement.Nodes), cmp.Or(request.Procs, placement.Procs)
	placement.GPUs = cmp.Or(request.GPUs, placement.GPUs)
	local.Place(placement, machine.Detect())
}

func (p *Prepared) fromRecipe(store run.Store, request Request, d job.Document) error {
	r, err := recipe.Load(d.File, d.Node, recipe.Options{Set: request.Set, ForTraining: !request.DryRun})
	if err != nil {
		return err
	}
	if err := p.name(store, request, cmp.Or(r.Placement.Name, stem(d.File))); err != nil {
		return err
	}
	if p.Record.OwnsOutput = r.Output.Dir == ""; p.Record.OwnsOutput {
		r.SetOutputDir(store.OutputDir(p.Name))
	}
	request.place(&r.Placement)
	bundle, err := job.FromRecipe(p.Name, r)
	if err == nil {
		p.Record.Bundle, p.Notices = *bundle, r.Notices
	}
	return err
}

func (p *Prepared) fromScript(store run.Store, request Request, file string) error {
	placement, err := recipe.LoadPlacement(request.Set)
	if err != nil {
		return err
	}
	if err := p.name(store, request, cmp.Or(placement.Name, stem(file))); err != nil {
		return err
	}
	request.place(&placement)
	bundle, err := job.FromScript(p.Name, file, request.ScriptArgs, placement)
	if err != nil {
		return err
	}
	p.Record.Bundle = *bundle
	p.Record.Script, err = filepath.Abs(file)
	return err
}

func (p *Prepared) fromManifests(store run.Store, request Request, in input) error {
	m, err := job.FromManifests(in.documents, request.Set)
	if err == nil && len(in.scripts) > 0 {
		err = m.AddScripts(in.scripts)
	}
	if err != nil {
		return err
	}
	// The job keeps its own name, because manifests spell out the host names that follow from it.
	if err := p.name(store, request, m.Job.Name); err != nil {
		return err
	}
	m.Resize(request.Nodes, request.Procs, request.GPUs)
	// Credentials travel in the environment, which the run inherits and no file records.
	secrets := m.LiftSecrets()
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
