// Package sweep runs a recipe once for each combination of a grid, and picks the best. Trials are ordinary runs.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"tutti.dev/tutti/internal/host/filelock"
	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/launch"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

const (
	pace = time.Second
	// maxFailedPolls is how many polls in a row may fail, as while an API server restarts.
	maxFailedPolls = 60
)

// Sweep is a `tutti sweep` command line.
type Sweep struct {
	Where   locate.Locator
	Request spec.Request
	Grid    []string
	// Name, Metric and Parallel have defaults.
	Name, Metric string
	Parallel     int
	// Show is called after each poll of the trials.
	Show func(Result)

	stores   *remote.Stores
	requests []spec.Request
	// recipes are the trials', with remote inputs as URIs, and text is that of their file.
	recipes []*recipe.Recipe
	text    []byte
	inputs  inputReader
	record  *record
	// orphans has the trials that were under way here when this command began. Their own command has gone, so they are
	// about to be suspended.
	orphans map[int]bool
	// runs has the trials that are under way, by their index.
	runs map[int]target.Run
	// evalLosses are those of the last poll. A change means that there is a new evaluation.
	evalLosses [MaxTrials]*float64
}

// Run starts the trials that have not run, resumes the suspended ones, and returns when all have ended.
func (s *Sweep) Run(ctx context.Context) (Result, error) {
	s.stores, s.runs, s.orphans = s.Where.Stores(), map[int]target.Run{}, map[int]bool{}
	defer s.stores.Close()
	destination, err := s.Where.Destination()
	if err != nil {
		return Result{}, err
	}
	s.inputs = inputReader{destination.Capabilities.Remote, map[fileVersion]string{}}
	if s.record, err = s.plan(ctx); err != nil {
		return Result{}, target.UsageError{Err: err}
	}
	// A helper pod that stayed would keep a claim attached to its node, away from the trials.
	s.stores.Close()
	if ctx.Err() != nil {
		return Result{}, errors.New("interrupted; no trial was started")
	}
	if s.Parallel == 0 && destination.Capabilities.Remote {
		// A cluster's scheduler or queue knows what fits.
		s.Parallel = MaxTrials
	}
	s.Parallel = max(1, s.Parallel)
	path := pathOf(destination.Store, s.record.Name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return Result{}, err
	}
	lock, err := filelock.Try(path + ".lock")
	if err != nil {
		return Result{}, target.UsageErrorf(
			"the sweep %s is being run by another command; wait for that, or choose another --name", s.record.Name)
	}
	defer lock.Close()
	waiting, err := s.findExisting(ctx, destination.Store, path)
	if err != nil {
		return Result{}, err
	}
	if err = s.follow(ctx, waiting, path); err == nil {
		err = s.checkInputs(ctx, s.stores)
	}
	if ctx.Err() != nil {
		err = s.interrupted(path)
	}
	return s.record.Result, err
}

// findExisting finds the trials of an earlier command, and returns those that must be started or resumed.
func (s *Sweep) findExisting(ctx context.Context, store run.Store, path string) (waiting []int, _ error) {
	earlier, err := read(path)
	if err != nil {
		return nil, err
	}
	isKnown := func(trial Trial) bool { return store.Knows(trial.Name) }
	if first := slices.IndexFunc(s.record.Trials, isKnown); first >= 0 {
		if err := s.continueFrom(earlier, s.record.Trials[first].Name); err != nil {
			return nil, err
		}
	}
	for i, trial := range s.record.Trials {
		if !store.Knows(trial.Name) {
			waiting = append(waiting, i)
			continue
		}
		r, err := s.Where.Open(ctx, trial.Name)
		if err == nil {
			s.runs[i] = r
			err = s.poll(ctx, i, true)
		}
		if err != nil && !errors.Is(err, run.ErrNotFound) {
			return nil, err
		}
		if s.record.Trials[i].State == NotStarted || wasCutShort(ctx, r) {
			delete(s.runs, i)
			waiting = append(waiting, i)
		} else if s.runs[i] != nil && r.Attached() {
			s.orphans[i] = true
		}
	}
	return waiting, jsonfile.Save(path, s.record)
}

// wasCutShort tells a trial that is suspended, or died with its machine, from one that has failed by itself.
func wasCutShort(ctx context.Context, r target.Run) bool {
	status, err := r.Status(ctx)
	isLost := status.Failure != nil && status.Failure.Reason == "SupervisorLost"
	return err == nil && (status.State == run.Suspended || isLost)
}

func (s *Sweep) follow(ctx context.Context, waiting []int, path string) error {
	var saved []Trial
	for failures := 0; ctx.Err() == nil; {
		if len(waiting) > 0 && len(s.runs) < s.Parallel {
			if err := s.checkInputs(ctx, nil); err != nil {
				return err
			}
			s.start(ctx, waiting[0])
			waiting = waiting[1:]
			s.Show(s.record.Result)
			continue
		}
		var err error
		for i, r := range s.runs {
			err = errors.Join(err, s.poll(ctx, i, false))
			if s.orphans[i] && s.runs[i] == nil && wasCutShort(ctx, r) {
				waiting = slices.Insert(waiting, 0, i)
				delete(s.orphans, i)
			}
		}
		if _, isFinal := errors.AsType[target.UsageError](err); isFinal {
			return err
		}
		if failures++; err == nil {
			failures = 0
		} else if failures >= maxFailedPolls {
			return fmt.Errorf("%w\nThe trials go on, and the same command follows them again", err)
		}
		s.record.Best = best(s.record.Result)
		s.Show(s.record.Result)
		if !reflect.DeepEqual(saved, s.record.Trials) {
			saved = slices.Clone(s.record.Trials)
			if err := jsonfile.Save(path, s.record); err != nil {
				return err
			}
		}
		if len(waiting)+len(s.runs) == 0 {
			return nil
		}
		_ = target.Pause(ctx, pace)
	}
	return ctx.Err()
}

// start gives up on this trial alone if it cannot start. The next command tries it again.
func (s *Sweep) start(ctx context.Context, i int) {
	trial := &s.record.Trials[i]
	var r target.Run
	var err error
	if trial.State == NotStarted {
		s.requests[i].Trial = s.record.mark(trial.Name)
		r, err = launch.Start(ctx, s.Where, s.requests[i])
	} else if r, err = s.Where.Open(ctx, trial.Name); err == nil {
		err = r.Resume(ctx, 0, 0)
	}
	switch {
	case err == nil:
		s.runs[i], trial.State, trial.Failure = r, run.Starting, ""
	case ctx.Err() == nil:
		trial.State, trial.Failure = run.Failed, err.Error()
	}
}

// poll brings a trial up to date, and stops following one that has stopped.
// The first and the last poll check that the run is this sweep's, since a name can be reused at any time.
func (s *Sweep) poll(ctx context.Context, i int, isFirst bool) error {
	trial, r := &s.record.Trials[i], s.runs[i]
	status, err := r.Status(ctx)
	if errors.Is(err, run.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		trial.State, trial.Failure = run.Failed, "its run was deleted"
		delete(s.runs, i)
		return nil
	} else if err != nil {
		return err
	}
	if isFirst || status.State.Stopped() {
		if err := s.checkTrial(ctx, trial.Name, r, status); err != nil {
			return err
		}
	}
	// On a cluster the events take a pod to read, so they are read only when there is a new evaluation.
	if s.record.Metric == recipe.EvalLoss && !status.State.Stopped() {
		trial.Value = status.HeldOutLoss()
	} else if status.State.Stopped() || !reflect.DeepEqual(status.EvalLoss, s.evalLosses[i]) {
		events, err := r.Events(ctx)
		if err != nil && status.State == run.Succeeded {
			return err
		}
		trial.Value, s.evalLosses[i] = valueOf(run.Metrics(events), s.record.Metric,
			status.Summary.BestStep), status.EvalLoss
	}
	trial.State, trial.Step, trial.TotalSteps = status.State, status.Step, status.TotalSteps
	trial.ModelGone = status.ModelGone
	if status.Failure != nil {
		trial.Failure = status.Failure.String()
	}
	if status.State.Stopped() {
		delete(s.runs, i)
	}
	return nil
}

// valueOf returns a metric at the step whose weights the model has: bestStep, or without one the last evaluation.
func valueOf(history run.History, metric string, bestStep int) *float64 {
	for _, m := range slices.Backward(history) {
		if m.EvalLoss != nil && (bestStep == 0 || m.Step == bestStep) {
			return m.Value(metric)
		}
	}
	return nil
}

// Suspended names a trial that somebody has suspended, or is empty.
func (r Result) Suspended() string {
	if at := slices.IndexFunc(r.Trials, func(t Trial) bool { return t.State == run.Suspended }); at >= 0 {
		return r.Trials[at].Name
	}
	return ""
}

// best takes the first trial in a tie, and none while a suspended trial may yet be better.
func best(r Result) (name string) {
	if r.Suspended() != "" {
		return ""
	}
	sign, top := 1.0, 0.0
	if r.Metric == recipe.EvalLoss || r.LowerIsBetter {
		sign = -1
	}
	for _, trial := range r.Trials {
		if trial.State == run.Succeeded && trial.Value != nil && (name == "" || sign**trial.Value > top) {
			name, top = trial.Name, sign**trial.Value
		}
	}
	return name
}

// interrupted lets the trials that belong to this process save, so that the next command finds them stopped.
func (s *Sweep) interrupted(path string) error {
	ctx, fate := context.Background(), "the trials on the cluster go on"
	for _, r := range s.runs {
		if r.Attached() {
			_ = r.Stop(ctx, run.Suspend)
		}
	}
	for i, r := range s.runs {
		if r.Attached() {
			fate = "the trials under way are suspended"
			_, _ = target.Watch(ctx, r, func(run.Status) error { return nil })
			_ = s.poll(ctx, i, false)
		}
	}
	return errors.Join(fmt.Errorf("interrupted; %s, and the same command continues the sweep", fate),
		jsonfile.Save(path, s.record))
}
