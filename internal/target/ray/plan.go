package ray

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

const (
	// These are within the agent's folder on its node (trainer/tutti_trainer/runtime/ray/replica.py). A script runs
	// there, and may have an "output" of its own.
	ownOutput    = "output"
	scriptOutput = "tutti-output"

	startTimeout = 10 * time.Second
	share        = "set output_dir to a folder that all nodes mount"
)

// submission is a run that is ready to be sent.
type submission struct {
	record

	target     *Target
	stores     *remote.Stores
	spec       spec.Spec
	workingDir workingDir
	fetch      []job.Transfer
	upload     *job.Transfer
}

// Plan implements target.Target.
func (t *Target) Plan(ctx context.Context, stores *remote.Stores, what spec.Spec) (*target.Plan, error) {
	if what.Manifests != nil {
		return nil, target.UsageError{Err: job.ErrManifestOnRay}
	}
	s := &submission{
		record:     record{Created: time.Now().UTC(), Plan: newRayPlan(what.Placement)},
		target:     t,
		stores:     stores,
		spec:       what,
		workingDir: workingDir{inputs: map[string]string{}, placed: map[input]string{}, kept: map[string][]byte{}},
	}
	name, err := s.chooseName(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.build(ctx, name); err != nil {
		return nil, target.UsageError{Err: err}
	}
	if err := s.configureAgent(); err != nil {
		return nil, err
	}
	return &target.Plan{
		Name:      name,
		Bundle:    kubejob.From(s.Job),
		Placement: what.Placement,
		Notices:   append(s.spec.Notices, s.workingDir.sent.Notices()...),
		Print:     s.print,
		Submit:    s.submit,
	}, nil
}

func newRayPlan(p recipe.Placement) job.RayPlan {
	env := map[string]string{}
	maps.Copy(env, p.Env)
	if p.PackageIndex != "" {
		env["PIP_INDEX_URL"] = p.PackageIndex
		// pip would pass over such an index, and then blame the requirements.
		if index, err := url.Parse(p.PackageIndex); err == nil && index.Scheme == "http" {
			env["PIP_TRUSTED_HOST"] = index.Host
		}
	}
	return job.RayPlan{
		UID:          strings.ToLower(rand.Text()[:12]),
		Python:       p.Python,
		StartSeconds: cmp.Or(p.StartTimeout, startTimeout).Seconds(),
		Env:          env,
	}
}

func (s *submission) notice(message string) { s.spec.Notices = append(s.spec.Notices, message) }

// configureAgent tells the driver what a node needs, and the agent what to install, fetch and upload.
func (s *submission) configureAgent() error {
	p := s.spec.Placement
	cpu, memory := resource.MustParse(cmp.Or(p.CPU, "0")), resource.MustParse(cmp.Or(p.Memory, "0"))
	s.Job.Resources.MilliCPU, s.Job.Resources.Memory = cpu.MilliValue(), memory.Value()
	s.shape()
	usesS3 := job.UsesS3(s.fetch, s.upload)
	if usesS3 {
		s.notice("the nodes reach S3 with keys of their own, since Ray would show yours to all its users; " +
			"for EC2's instance profiles, add --env AWS_EC2_METADATA_DISABLED=false")
	}
	return s.Job.EditAgent(func(a *job.Agent) {
		a.SetRequirements(s.spec.Recipe, p, usesS3)
		a.Fetch, a.Upload, a.Code = s.fetch, s.upload, job.Relocate(a.Code)
	})
}

func (s *submission) chooseName(ctx context.Context) (name string, err error) {
	taken := func(name string) bool {
		if s.spec.DryRun || err != nil {
			return false
		}
		_, unknown := s.target.client.job(ctx, name)
		if !errors.Is(unknown, errAbsent) {
			err = unknown
		}
		return unknown == nil
	}
	name = s.spec.Name
	if name == "" {
		name = run.Unused(s.spec.Stem, func(name string) bool { return s.spec.Taken(name) || taken(name) })
	} else if taken(name) {
		err = s.target.nameInUse(name)
	}
	return name, err
}

func (t *Target) nameInUse(name string) error {
	return target.UsageErrorf(
		"%w %s on the Ray cluster; choose another name, or remove it with `tutti delete %[2]s --on ray`",
		run.ErrExists, name)
}

func (s *submission) build(ctx context.Context, name string) (err error) {
	build := s.buildRecipe
	if s.spec.Auxiliary != nil {
		build = s.buildAuxiliary
	} else if s.spec.Recipe == nil {
		build = s.buildScript
	}
	s.Job, err = build(ctx, name)
	return err
}

func (s *submission) buildScript(ctx context.Context, name string) (*job.Job, error) {
	s.workingDir.sent.AddCode(s.spec.Code)
	return s.spec.ScriptJob(name, scriptOutput, s.spec.Placement, func(given, absolute string) (string, error) {
		if !s.spec.Placement.IsShared(absolute) {
			s.notice(given + " is uploaded with the job, and the script is given its path there")
		}
		return s.planOpaque(ctx, absolute)
	})
}

func (s *submission) buildRecipe(ctx context.Context, name string) (*job.Job, error) {
	r := s.spec.Recipe
	fetch, err := spec.PlaceInputs(ctx, s.stores, r, s.layout())
	s.fetch = fetch
	if err := errors.Join(err, s.placeOutput(ctx, r)); err != nil {
		return nil, err
	}
	r.Placement = s.spec.Placement
	j, err := job.FromRecipe(name, r)
	if err != nil {
		return nil, err
	}
	return j, j.KeepPlacement(r.Placement)
}

func (s *submission) planUpload(ctx context.Context, name string, purpose outbound.Purpose) (string, error) {
	if s.spec.Placement.IsShared(name) {
		return name, nil
	}
	needed, err := outbound.Select(ctx, name, purpose)
	if err != nil {
		return "", err
	}
	return s.workingDir.add(needed)
}

func (s *submission) planCopy(_ context.Context, needed outbound.Upload) (string, error) {
	if s.spec.Placement.IsShared(needed.From) {
		return needed.From, nil
	}
	return s.workingDir.add(needed)
}

func (s *submission) layout() spec.Layout {
	return spec.Layout{Mounted: onSharedFolder, Upload: s.planUpload, Send: s.planCopy}
}

// planOpaque is for what a script is given.
func (s *submission) planOpaque(ctx context.Context, name string) (string, error) {
	return s.planUpload(ctx, name, outbound.Opaque)
}

// onSharedFolder knows that a remote input which is no URI lies in one of tutti.shared.
func onSharedFolder(name string) (string, error) {
	if recipe.IsURI(name) {
		return "", refuseClaim(name)
	}
	return name, nil
}

func refuseClaim(uri string) error {
	if strings.HasPrefix(uri, "pvc://") {
		return fmt.Errorf("%s: an existing Ray cluster cannot mount a claim; "+
			"give the path at which its nodes have it, and list that in tutti.shared", uri)
	}
	return nil
}

// placeOutput takes an absolute path for one on the nodes. Without one, the output is on the first node's own disk.
func (s *submission) placeOutput(ctx context.Context, r *recipe.Recipe) error {
	o, asked := &r.Output, r.Output
	if err := cmp.Or(refuseClaim(asked.Dir), refuseClaim(asked.ModelDir)); err != nil {
		return err
	}
	for _, name := range slices.Compact([]string{asked.Dir, asked.ModelDir}) {
		if name != "" && !recipe.IsURI(name) && !path.IsAbs(name) && s.spec.Placement.Nodes == 1 {
			s.notice(name + " is no absolute path, so tutti chooses a folder on the node; " +
				"`tutti pull` fetches the model")
		}
	}
	o.Dir = ownOutput
	if path.IsAbs(asked.Dir) {
		o.Dir, s.OutputDir = path.Clean(asked.Dir), path.Clean(asked.Dir)
	}
	o.ModelDir, s.ModelDir = o.Dir, s.OutputDir
	if path.IsAbs(asked.ModelDir) {
		o.ModelDir, s.ModelDir = path.Clean(asked.ModelDir), path.Clean(asked.ModelDir)
	}
	if job.IsBucket(asked.ModelDir) {
		s.upload, s.ModelDir = &job.Transfer{URI: asked.ModelDir, From: o.ModelDir}, asked.ModelDir
		if s.OutputDir == "" {
			s.OutputDir = strings.TrimSuffix(asked.ModelDir, "/")
			o.Mirror = s.OutputDir + "/.checkpoints-" + s.Plan.UID
		}
		if err := s.spec.CheckBucket(ctx, s.stores, asked); err != nil {
			return err
		}
	}
	return s.guardOutput(r, s.spec.Placement.Nodes)
}

// guardOutput refuses a number of nodes on which the output would be lost, and tells the driver what to check.
func (r *record) guardOutput(trained *recipe.Recipe, nodes int) error {
	o := trained.Output
	r.Plan.OnNode, r.Plan.Shared = nodes == 1 && o.Mirror == "", nil
	switch {
	case nodes == 1:
	case o.Mirror != "" && !backend.Of(trained).Capabilities().CheckpointOnOneNode:
		return errors.New("each node writes its own part of these checkpoints, so S3 alone will not do; " +
			share + ", and save_model_dir to S3")
	case o.Mirror == "" && o.Dir == ownOutput:
		return fmt.Errorf("the output of %d nodes would be lost on their own disks; "+
			"%s, as an absolute path, or to s3://BUCKET/PATH", nodes, share)
	default:
		folders := slices.Compact([]string{o.Dir, o.ModelDir})
		r.Plan.Shared = slices.DeleteFunc(folders, func(name string) bool { return name == ownOutput })
	}
	return nil
}

// print gives the request that submit would make.
func (s *submission) print() (target.Printout, error) {
	request, err := s.request("")
	return target.Printout{Documents: []any{request}, JSON: request}, err
}

func (s *submission) submit(ctx context.Context) (_ target.Run, err error) {
	files := s.workingDir.kept
	for name, from := range s.workingDir.inputs {
		if files[name], err = os.ReadFile(from); err != nil {
			return nil, err
		}
	}
	return &handle{Target: s.target, name: s.Job.Name}, s.target.launch(ctx, s.record, files)
}
