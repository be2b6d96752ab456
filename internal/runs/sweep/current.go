package sweep

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// Deleted is the state of a trial whose run is gone.
const Deleted run.State = "Deleted"

// Opener finds a run by its name.
type Opener func(name string) (target.Run, error)

// Of returns the sweep of this machine that a run is a trial of, or nil. Trials may have been resumed or deleted since
// its command last saw them, so each is looked at again.
func Of(ctx context.Context, store run.Store, trial string, open Opener) (_ *Result, err error) {
	entries, _ := os.ReadDir(filepath.Dir(pathOf(store, "any")))
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if !isRecord {
			continue
		}
		r, unreadable := read(pathOf(store, name))
		err = errors.Join(err, unreadable)
		if r == nil || !slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Name == trial }) {
			continue
		}
		for i := range r.Trials {
			if err := r.refresh(ctx, &r.Trials[i], open); err != nil {
				return nil, err
			}
		}
		r.Best = best(r.Result)
		return &r.Result, nil
	}
	return nil, err
}

func (r *record) refresh(ctx context.Context, trial *Trial, open Opener) error {
	if trial.State == NotStarted {
		return nil
	}
	var status run.Status
	isOwn := false
	found, err := open(trial.Name)
	if err == nil {
		status, err = found.Status(ctx)
	}
	if err == nil {
		isOwn, err = r.hasStarted(ctx, found, status)
	}
	switch {
	case err != nil && !errors.Is(err, run.ErrNotFound):
		return err
	case !isOwn:
		// One that could not start has never had a run.
		if trial.State != run.Failed || trial.Step > 0 {
			trial.State, trial.Value, trial.Failure = Deleted, nil, ""
		}
		return nil
	case status.State == trial.State:
		return nil
	}
	trial.State, trial.Step, trial.TotalSteps, trial.Failure = status.State, status.Step, status.TotalSteps, ""
	if status.Failure != nil {
		trial.Failure = status.Failure.String()
	}
	events, err := found.Events(ctx)
	trial.Value = valueOf(run.Metrics(events), r.Metric, status.Summary.BestStep)
	return err
}
