package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/check"
	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

// startRetries bounds how often a run may lose its name or its output folder to another that starts at the same time.
const startRetries = 20

// submission is a run that has not started.
type submission struct {
	target *Target
	stores *remote.Stores
	spec   spec.Spec

	name   string
	record run.Record
	fetch  []job.Transfer
	// secrets go into the supervisor's environment, which the run inherits and no file records.
	secrets map[string]string
}

// Plan implements target.Target.
func (t *Target) Plan(ctx context.Context, stores *remote.Stores, what spec.Spec) (*target.Plan, error) {
	s, err := t.newSubmission(ctx, stores, what)
	if err != nil {
		return nil, target.UsageError{Err: err}
	}
	return &target.Plan{
		Name:         s.name,
		Bundle:       bundleOf(s.record),
		Placement:    s.spec.Placement,
		Notices:      s.spec.Notices,
		DeviceMemory: check.ThisMachine,
		Print: func() (target.Printout, error) {
			return target.Manifests(bundleOf(s.record).Objects()), nil
		},
		Fetch: func(ctx context.Context) error {
			return spec.FetchToCache(ctx, stores, &s.spec.Placement, s.fetch)
		},
		Submit: s.submit,
	}, nil
}

func (t *Target) newSubmission(ctx context.Context, stores *remote.Stores, what spec.Spec) (*submission, error) {
	workDir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	s := &submission{
		target: t, stores: stores, spec: what, record: run.Record{WorkDir: workDir}, secrets: map[string]string{},
	}
	if err := s.chooseName(); err != nil {
		return nil, err
	}
	switch {
	case what.Recipe != nil:
		err = s.takeRecipe(ctx)
	case what.Manifests != nil:
		err = s.takeManifests()
	default:
		err = s.takeScript()
	}
	if err != nil || what.DryRun {
		return s, err
	}
	return s, s.checkThisMachine()
}

func (s *submission) submit(ctx context.Context) (target.Run, error) {
	env, err := s.target.setUp(ctx, s.record)
	if err != nil {
		return nil, err
	}
	// Setting up can take minutes, in which names get taken and output gets written, so look again.
	for retries := startRetries; ; retries-- {
		fresh, err := s.again(ctx)
		if err != nil {
			return nil, target.UsageError{Err: err}
		}
		r, err := s.target.start(fresh.name, fresh.record, env.with(fresh.secrets))
		if !errors.Is(err, run.ErrExists) && !errors.Is(err, errOutputInUse) {
			return r, err
		}
		if retries == 0 {
			return nil, target.UsageError{Err: err}
		}
	}
}

func (s *submission) again(ctx context.Context) (*submission, error) {
	what, err := s.spec.Reread(ctx, s.stores)
	if err != nil {
		return nil, err
	}
	return s.target.newSubmission(ctx, s.stores, what)
}

func (s *submission) notice(messages ...string) { s.spec.Notices = append(s.spec.Notices, messages...) }

// chooseName takes a given name as it is, and numbers one that was only derived until it is free.
func (s *submission) chooseName() error {
	store := s.target.Store
	s.name = s.spec.Name
	if s.name == "" {
		s.name = run.Unused(s.spec.Stem, func(name string) bool { return s.spec.Taken(name) || store.Knows(name) })
		return nil
	}
	if s.spec.DryRun {
		return nil
	}
	return store.CheckFree(s.name)
}

func (s *submission) take(b *kubejob.Bundle) {
	s.record.Kind, s.record.Job, s.record.ConfigMaps = b.Kind, b.Job, b.ConfigMaps
}

// bundleOf shares its objects with the record.
func bundleOf(r run.Record) *kubejob.Bundle {
	return &kubejob.Bundle{Kind: r.Kind, Job: r.Job, ConfigMaps: r.ConfigMaps}
}

func (s *submission) takeRecipe(ctx context.Context) (err error) {
	r := s.spec.Recipe
	s.fetch, err = spec.PlaceInCache(ctx, s.stores, r)
	if err != nil {
		return err
	}
	s.placeOutput(r)
	if err := s.checkUpload(ctx, r.Output.Overwrite); err != nil {
		return err
	}
	shareGPUs(&s.spec.Placement, machine.Detect())
	r.Placement = s.spec.Placement
	j, err := job.FromRecipe(s.name, r)
	if err != nil {
		return err
	}
	s.take(kubejob.From(j))
	return nil
}

// placeOutput gives a folder of tutti's own to a run whose output has no name, or is to be uploaded.
func (s *submission) placeOutput(r *recipe.Recipe) {
	o := &r.Output
	if recipe.IsURI(o.Dir) {
		s.notice("checkpoints stay on this machine; only the finished model is uploaded")
		o.Dir = ""
	}
	if recipe.IsURI(o.ModelDir) {
		s.record.Upload = &run.Upload{URI: o.ModelDir, S3Secret: r.Placement.S3Secret, Image: r.Placement.Image}
		o.ModelDir = ""
	}
	if o.Dir == "" {
		s.record.OwnsOutput = true
		o.Dir = s.target.Store.OutputDir(s.name)
	}
	r.SetOutputDir(o.Dir)
}

// checkUpload tries the model's destination, and tells the supervisor how to reach the cluster that it needs for it.
func (s *submission) checkUpload(ctx context.Context, overwrite bool) error {
	upload := s.record.Upload
	if upload == nil || s.spec.DryRun {
		return nil
	}
	if upload.S3Secret != "" || strings.HasPrefix(upload.URI, "pvc://") {
		c, err := s.stores.Connect()
		if err != nil {
			return err
		}
		upload.Cluster = c.Address
		s.secrets[cluster.EnvToken] = c.Address.Token
	}
	return s.stores.CheckOutput(ctx, &s.spec.Placement, upload.URI, overwrite)
}

func (s *submission) takeScript() error {
	shareGPUs(&s.spec.Placement, machine.Detect())
	j, err := job.FromScript(s.name, s.spec.Script, s.spec.Args, s.spec.Placement)
	if err != nil {
		return err
	}
	s.take(kubejob.From(j))
	s.record.Packages, s.record.Tracking = s.spec.Placement.Packages, s.spec.Tracking
	if len(s.record.Packages) > 0 && os.Getenv(pyenv.EnvPython) != "" {
		s.notice("tutti.packages: nothing is installed, because " + pyenv.EnvPython + " names the interpreter")
	}
	s.record.Script, err = filepath.Abs(s.spec.Script)
	return err
}

func (s *submission) takeManifests() error {
	m := s.spec.Manifests
	maps.Copy(s.secrets, m.LiftSecrets(kubejob.LiftedSecret))
	if s.spec.DryRun && len(s.secrets) > 0 {
		s.notice("credentials in the job are printed as references to the Secret " + kubejob.LiftedSecret)
	}
	s.take(&m.Bundle)
	return s.mapVolumes(m.VolumeNames())
}

func (s *submission) mapVolumes(known []string) error {
	s.record.Folders = map[string]string{}
	for _, mapping := range s.spec.Folders {
		name, folder, ok := strings.Cut(mapping, "=")
		if !ok {
			return fmt.Errorf("--volume %s: expected NAME=DIR", mapping)
		}
		if !slices.Contains(known, name) {
			has := cmp.Or(strings.Join(known, ", "), "none")
			return fmt.Errorf("--volume %s: the job has no such claim or volume; it has %s", name, has)
		}
		info, err := os.Stat(folder)
		if err != nil || !info.IsDir() {
			return fmt.Errorf("--volume %s: %s is not a folder", name, folder)
		}
		s.record.Folders[name], _ = filepath.Abs(folder)
	}
	return nil
}

func (s *submission) checkThisMachine() error {
	// The interpreter is not built yet, but it will be in the cache.
	cache, _ := machine.Cache()
	env := environment{python: cmp.Or(os.Getenv(pyenv.EnvPython), cache), variables: s.secrets}
	notices, faults := checkRecord(s.target.Store, s.record, env)
	s.notice(notices...)
	var problems document.Problems
	for _, f := range faults {
		problems = append(problems, s.problem(f.path, f.message))
	}
	agent, _ := bundleOf(s.record).Describe().Agent()
	if agent.Compiler != "" {
		if _, err := exec.LookPath(cmp.Or(os.Getenv("CXX"), agent.Compiler)); err != nil {
			problems = append(problems, s.problem("",
				"deepspeed: it compiles its operators, and there is no C++ compiler; install g++, or name one in CXX"))
		}
	}
	return problems.Err()
}

// problem has the line of the job's field, if the user wrote the job.
func (s *submission) problem(path, message string) document.Problem {
	if s.spec.Manifests != nil {
		return s.spec.Manifests.Problem(path, message)
	}
	return document.Problem{File: s.spec.File(), Message: message}
}
