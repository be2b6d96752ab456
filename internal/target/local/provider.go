package local

import (
	"context"
	"time"

	"tutti.dev/tutti/internal/check/selftest"
	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// Provider is this machine.
var Provider = target.Provider{
	Name: Name,
	Connect: func(a target.Access, _ *run.Pointer) (target.Target, error) {
		return &Target{Store: a.Store, Reporter: a.Reporter, Attached: a.Attached}, nil
	},
	Selftest: func(ctx context.Context, a target.Access, p recipe.Placement, _ time.Duration) (target.Selftest, error) {
		python, err := pyenv.Interpreters{Log: a.Reporter.Log()}.Training(ctx)
		return selftest.Here(python, p, machine.Detect()).Run, err
	},
}
