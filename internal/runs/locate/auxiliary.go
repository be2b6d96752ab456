package locate

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

const auxiliaryRemovalTimeout = 4 * time.Minute

// Auxiliary is a job beside runs on a cluster. It starts with the first run's placement: its queue, image and GPUs.
type Auxiliary struct {
	spec.Auxiliary
	Placement recipe.Placement
	// Statuses are those of the runs.
	Statuses []run.Status
	// Reads lists data files that the runs did not read, for the packages that their formats need.
	Reads []string

	locator Locator
	first   found
}

// Beside prepares an auxiliary job for runs' models, or for their checkpoints. It returns nil unless all are on one
// cluster and have kept their placement.
func (l Locator) Beside(ctx context.Context, names ...string) (*Auxiliary, error) {
	e := &Auxiliary{locator: l}
	for i, name := range names {
		f, err := l.find(ctx, name)
		if err != nil || f.there == nil {
			return nil, err
		}
		bundle, err := f.run.Bundle(ctx)
		if err != nil {
			return nil, err
		}
		placement, err := bundle.Describe().Placement()
		if err != nil || placement == nil {
			return nil, err
		}
		if i == 0 {
			e.first, e.Placement = f, *placement
		} else if !samePlace(f.place, e.first.place) || !e.mount(placement.Volumes) {
			return nil, nil
		}
		if err := e.add(ctx, name, f.run); err != nil {
			return nil, err
		}
	}
	return e, nil
}

// mount adds claims, and reports false if one job cannot have them all at their paths.
func (e *Auxiliary) mount(volumes map[string]string) bool {
	for claim, at := range volumes {
		own, mounted := e.Placement.Volumes[claim]
		if own != at && (mounted || slices.Contains(slices.Collect(maps.Values(e.Placement.Volumes)), at)) {
			return false
		}
		e.Placement.Volumes[claim] = at
	}
	return true
}

func (e *Auxiliary) add(ctx context.Context, name string, r target.Run) error {
	read, events := Finished, r.NotableEvents
	if e.locator.Checkpoint != "" {
		read, events = recipeOf, r.Events
	}
	trained, status, err := read(ctx, name, r)
	if err != nil {
		return err
	}
	history, err := events(ctx)
	if err != nil {
		return err
	}
	own := spec.AuxiliaryRun{Name: name, Recipe: trained, Data: run.DataOf(history)}
	// A run whose reports never arrived cannot say which model is its own.
	if status.TotalSteps > 0 {
		own.ModelDigest = &status.ModelDigest
	}
	if e.locator.Checkpoint != "" {
		own.Checkpoints = run.CheckpointsOf(history)
		own.Steps, err = wantedSteps(e.locator.Checkpoint, name, run.Metrics(history), trained)
	}
	e.Runs, e.Statuses = append(e.Runs, own), append(e.Statuses, status)
	return err
}

// Run submits the job, waits for it, unpacks what it sends back into dir, and removes it.
func (e *Auxiliary) Run(ctx context.Context, dir string) error {
	meter := e.locator.Reporter.Meter()
	defer meter.Clear()
	name, r, err := e.submit(ctx)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), auxiliaryRemovalTimeout)
		defer cancel()
		if _, err := r.Delete(ctx, true); err != nil {
			e.locator.Reporter.Notice(fmt.Sprintf("cannot remove the job %s: %v", name, err))
		}
	}()
	e.locator.Reporter.Notice(fmt.Sprintf("this runs as the job %s, where %s ran", name, e.Runs[0].Name))
	shown := map[string]bool{}
	status, err := target.Watch(ctx, r, func(status run.Status) error {
		notable, err := r.NotableEvents(ctx)
		for _, event := range notable {
			if event.Kind == run.EventNotice && !shown[event.Message] {
				shown[event.Message] = true
				meter.Clear()
				e.locator.Reporter.Notice(event.Message)
			}
		}
		if !status.State.Stopped() {
			meter.Show(status, time.Now())
		}
		return err
	})
	if err != nil {
		return err
	}
	if status.State != run.Succeeded {
		cause := cmp.Or(status.Failure, &run.Failure{Message: "the job " + name + " was suspended"})
		return errors.New(strings.TrimSpace(cause.String() + "\n" + cause.Hint))
	}
	events, err := r.Events(ctx)
	if err == nil {
		err = resultdir.Untar(sentIn(events), dir)
	}
	if err != nil {
		return fmt.Errorf("cannot read the result of the job %s: %w", name, err)
	}
	return nil
}

func (e *Auxiliary) submit(ctx context.Context) (string, target.Run, error) {
	first := e.Runs[0]
	stores := e.locator.Stores()
	defer stores.Close()
	stores.Connect = sync.OnceValues(func() (*cluster.Cluster, error) {
		return e.locator.connectTo(e.first.place.Cluster)
	})
	plan, err := e.first.there.Plan(ctx, stores, spec.Spec{
		Stem: job.NameFrom(first.Name + "-" + e.Command), Taken: e.first.store.Knows,
		Recipe: e.needs(), Auxiliary: &e.Auxiliary, Placement: e.Placement,
	})
	if err != nil {
		return "", nil, err
	}
	for _, notice := range plan.Notices {
		e.locator.Reporter.Notice(notice)
	}
	r, err := plan.Submit(ctx)
	return plan.Name, r, err
}

// needs is the recipe by which the target chooses the image and the packages.
func (e *Auxiliary) needs() *recipe.Recipe {
	needs := *e.Runs[0].Recipe
	needs.Tracking = nil
	if len(e.Reads) > 0 {
		needs.Data.Eval = &recipe.Source{Files: e.Reads}
		needs.Data.Images = needs.Data.Images || slices.ContainsFunc(e.Reads, recipe.NamesImages)
	}
	// Each run answers on its own quantised base, which takes bitsandbytes.
	for _, own := range e.Runs {
		needs.Model.Bits = cmp.Or(needs.Model.Bits, own.Recipe.Model.Bits)
	}
	return &needs
}

// sentIn joins the parts of an archive. After a restart they begin again.
func sentIn(events []run.Event) io.Reader {
	var parts []io.Reader
	for _, event := range events {
		if event.Kind == run.EventSent && event.Step <= len(parts) {
			parts = append(parts[:event.Step], strings.NewReader(event.Message))
		}
	}
	return base64.NewDecoder(base64.StdEncoding, io.MultiReader(parts...))
}
