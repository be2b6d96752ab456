package ray

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/gang"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
)

const (
	// ownOutput is within the agent's folder on its node (trainer/tutti_trainer/on_ray/replica.py).
	ownOutput    = "output"
	startTimeout = 10 * time.Second
	share        = "set output_dir to a folder that all nodes mount"
)

// Submission is a run that is ready to be sent.
type Submission struct {
	record
	Notices []string

	target *Target
	places *remote.Places
	order  target.Order
	parcel parcel
	fetch  []job.Transfer
	upload *job.Transfer
}

// Plan works out a run. It sends nothing.
func (t *Target) Plan(ctx context.Context, places *remote.Places, order target.Order) (*Submission, error) {
	if order.Manifests != nil {
		return nil, target.Mistake{Err: job.ErrManifestOnRay}
	}
	p := order.Placement
	s := &Submission{Notices: order.Notices, target: t, places: places, order: order, parcel: parcel{inputs: map[string]string{}, placed: map[string]string{}}}
	s.Created = time.Now().UTC()
	s.Plan = job.RayPlan{UID: strings.ToLower(rand.Text()[:12]), Python: p.Python, StartSeconds: cmp.Or(p.StartTimeout, startTimeout).Seconds(), Env: map[string]string{}}
	if maps.Copy(s.Plan.Env, p.Env); p.PackageIndex != "" {
		s.Plan.Env["PIP_INDEX_URL"] = p.PackageIndex
	}
	name, err := s.chooseName(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.build(ctx, name); err != nil {
		return nil, target.Mistake{Err: err}
	}
	needs := &gang.Container(s.Bundle.Job, v1.Master).Resources
	needs.Requests = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(cmp.Or(p.CPU, "0")), corev1.ResourceMemory: resource.MustParse(cmp.Or(p.Memory, "0")),
	}
	s.shape()
	usesS3 := job.UsesS3(s.fetch, s.upload)
	if usesS3 {
		s.Notices = append(s.Notices, "the nodes reach S3 with credentials of their own, since Ray would show yours to all its users")
	}
	return s, s.Bundle.EditAgent(func(a *job.Agent) {
		a.Equip(order.Recipe, p, usesS3)
		a.Fetch, a.Upload, a.Code = s.fetch, s.upload, job.Relocate(a.Code)
	})
}

func (s *Submission) chooseName(ctx context.Context) (name string, err error) {
	taken := func(name string) bool {
		if s.order.DryRun || err != nil {
			return false
		}
		_, unknown := s.target.client.job(ctx, name)
		if !errors.Is(unknown, errAbsent) {
			err = unknown
		}
		return unknown == nil
	}
	if name = s.order.Name; name == "" {
		name = run.Unused(s.order.Stem, func(name string) bool { return s.order.Taken(name) || taken(name) })
	} else if taken(name) {
		err = s.target.nameInUse(name)
	}
	return name, err
}

func (t *Target) nameInUse(name string) error {
	return target.Mistakef("%w %s on the Ray cluster; choose another name, or remove it with `tutti delete %[2]s --on ray`", run.ErrExists, name)
}

func (s *Submission) build(ctx context.Context, name string) error {
	var bundle *job.Bundle
	args, err := s.order.PlaceArguments(func(given, absolute string) (string, error) {
		if !s.order.Placement.IsShared(absolute) {
			s.Notices = append(s.Notices, given+" travels with the job, and the script is given its path there")
		}
		return s.place(ctx, absolute)
	})
	if r := s.order.Recipe; err == nil && r == nil {
		bundle, err = job.FromCode(name, s.order.Script, args, s.order.Placement)
	} else if err == nil {
		if err = errors.Join(s.placeInputs(ctx, r), s.placeOutput(ctx, r)); err == nil {
			r.Placement = s.order.Placement
			bundle, err = job.FromRecipe(name, r)
		}
	}
	if err == nil {
		s.Bundle = *bundle
	}
	return err
}

func (s *Submission) place(ctx context.Context, name string) (string, error) {
	if s.order.Placement.IsShared(name) {
		return name, nil
	}
	return s.parcel.add(ctx, name)
}

func (s *Submission) placeInputs(ctx context.Context, r *recipe.Recipe) (err error) {
	s.places.Restore(r, func(in remote.Input, inside string) string {
		if !recipe.IsURI(in.URI) {
			return path.Join(in.URI, inside)
		}
		if transfer := (job.Transfer{URI: in.URI, To: in.Folder}); !slices.Contains(s.fetch, transfer) {
			s.fetch, err = append(s.fetch, transfer), cmp.Or(err, refuseClaim(in.URI))
		}
		return path.Join(in.Folder, inside)
	})
	if filepath.IsAbs(r.Model.Name) {
		r.Model.Origin = r.Model.Name
	}
	r.EachInput(func(at *string) {
		if filepath.IsAbs(*at) && err == nil {
			*at, err = s.place(ctx, *at)
		}
	})
	return err
}

func refuseClaim(uri string) error {
	if strings.HasPrefix(uri, "pvc://") {
		return fmt.Errorf("%s: an existing Ray cluster cannot mount a claim; give the path at which its nodes have it, and list that in tutti.shared", uri)
	}
	return nil
}

// placeOutput takes an absolute path for one on the nodes. Without one, the output is on the first node's own disk.
func (s *Submission) placeOutput(ctx context.Context, r *recipe.Recipe) error {
	o, asked := &r.Output, r.Output
	if err := cmp.Or(refuseClaim(asked.Dir), refuseClaim(asked.ModelDir)); err != nil {
		return err
	}
	for _, name := range slices.Compact([]string{asked.Dir, asked.ModelDir}) {
		if name != "" && !recipe.IsURI(name) && !path.IsAbs(name) && s.order.Placement.Nodes == 1 {
			s.Notices = append(s.Notices, name+" is no absolute path, so tutti chooses a folder on the node; `tutti pull` fetches the model")
		}
	}
	if o.Dir = ownOutput; path.IsAbs(asked.Dir) {
		o.Dir, s.OutputDir = path.Clean(asked.Dir), path.Clean(asked.Dir)
	}
	if o.ModelDir, s.ModelDir = o.Dir, s.OutputDir; path.IsAbs(asked.ModelDir) {
		o.ModelDir, s.ModelDir = path.Clean(asked.ModelDir), path.Clean(asked.ModelDir)
	}
	if job.IsBucket(asked.ModelDir) {
		s.upload, s.ModelDir = &job.Transfer{URI: asked.ModelDir, From: o.ModelDir}, asked.ModelDir
		if s.OutputDir == "" {
			s.OutputDir = strings.TrimSuffix(asked.ModelDir, "/")
			o.Mirror = s.OutputDir + "/.checkpoints-" + s.Plan.UID
		}
		if !s.order.DryRun {
			if err := s.places.CheckOutput(ctx, &s.order.Placement, asked.ModelDir, o.Overwrite); err != nil && !errors.Is(err, stage.ErrUnreachable) {
				return err
			}
		}
	}
	return s.guardOutput(r, s.order.Placement.Nodes)
}

// guardOutput refuses a number of nodes on which the output would be lost, and tells the driver what to check.
func (r *record) guardOutput(trained *recipe.Recipe, nodes int) error {
	o := trained.Output
	r.Plan.OnNode, r.Plan.Shared = nodes == 1 && o.Mirror == "", nil
	switch {
	case nodes == 1:
	case o.Mirror != "" && (trained.FSDP != nil || trained.Factory != nil):
		return errors.New("each node writes its own part of these checkpoints, so S3 alone will not do; " + share + ", and save_model_dir to S3")
	case o.Mirror == "" && o.Dir == ownOutput:
		return fmt.Errorf("the output of %d nodes would be lost on their own disks; %s, as an absolute path, or to s3://BUCKET/PATH", nodes, share)
	default:
		r.Plan.Shared = slices.DeleteFunc(slices.Compact([]string{o.Dir, o.ModelDir}), func(name string) bool { return name == ownOutput })
	}
	return nil
}

// Printable is the request that Submit would make.
func (s *Submission) Printable() (any, error) { return s.request("") }

// Submit starts the run.
func (s *Submission) Submit(ctx context.Context) (_ target.Run, err error) {
	files := map[string][]byte{}
	for name, from := range s.parcel.inputs {
		if files[name], err = os.ReadFile(from); err != nil {
			return nil, err
		}
	}
	return &handle{Target: s.target, name: s.Bundle.Job.Name}, s.target.launch(ctx, s.record, files)
}
