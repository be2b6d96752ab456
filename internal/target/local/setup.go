package local

import (
	"context"
	"maps"
	"os"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/record/run"
)

// environment is what one run's supervisor gets besides this process's own variables.
type environment struct {
	python    string
	variables map[string]string
}

func (e environment) with(variables map[string]string) environment {
	all := map[string]string{}
	maps.Copy(all, e.variables)
	maps.Copy(all, variables)
	return environment{python: e.python, variables: all}
}

func (e environment) lookup(name string) (string, bool) {
	value, ok := e.variables[name]
	if ok {
		return value, true
	}
	return os.LookupEnv(name)
}

// environ is for exec.Cmd, which takes the later of two entries with one name.
func (e environment) environ() []string {
	all := os.Environ()
	for name, value := range e.variables {
		all = append(all, name+"="+value)
	}
	return all
}

// setUp finds or builds a job's interpreter, and that of its trackers.
func (t *Target) setUp(ctx context.Context, record run.Record) (environment, error) {
	r, err := bundleOf(record).Recipe()
	if err != nil {
		return environment{}, err
	}
	interpreters := pyenv.Interpreters{Log: t.Reporter.Log()}
	python, tracking := "", record.Tracking
	if r == nil {
		python, err = interpreters.Training(ctx, record.Packages...)
	} else {
		python, err = backend.Of(r).Python(ctx, interpreters)
		tracking = r.Tracking
	}
	env := environment{python: python}
	if err != nil {
		return env, err
	}
	tracker, err := interpreters.Trackers(ctx, tracking.Packages())
	if err != nil && ctx.Err() == nil {
		t.Reporter.Notice("training goes on without its trackers: " + err.Error())
		return env, nil
	}
	if tracker != "" {
		env.variables = map[string]string{job.EnvTrackerPython: tracker}
	}
	return env, err
}
