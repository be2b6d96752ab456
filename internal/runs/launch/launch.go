// Package launch starts runs: it reads a spec, has a target plan it, checks the plan and submits it.
//
// It changes nothing that a process shares, so one process can start several runs, also at the same time.
package launch

import (
	"context"

	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

// Start starts a run where the locator says, and gives notices to its reporter. ctx bounds the start, and not the run.
func Start(ctx context.Context, where locate.Locator, request spec.Request) (target.Run, error) {
	stores := where.Stores()
	defer stores.Close()
	request.DryRun = false
	plan, destination, err := makePlan(ctx, where, stores, request)
	if err != nil {
		return nil, err
	}
	notify(where.Reporter, plan.Notices)
	if plan.Fetch != nil {
		if err := plan.Fetch(ctx); err != nil {
			return nil, err
		}
	}
	if err := checkPlan(ctx, where.Reporter, plan); err != nil {
		return nil, target.UsageError{Err: err}
	}
	r, err := plan.Submit(ctx)
	if err != nil {
		return nil, err
	}
	destination.Remember(plan.Name)
	return r, nil
}

// DryRun returns what Start would submit, and makes nothing.
func DryRun(ctx context.Context, where locate.Locator, request spec.Request) (target.Printout, error) {
	stores := where.Stores()
	defer stores.Close()
	request.DryRun = true
	plan, _, err := makePlan(ctx, where, stores, request)
	if err != nil {
		return target.Printout{}, err
	}
	notify(where.Reporter, plan.Notices)
	return plan.Print()
}

func makePlan(
	ctx context.Context, where locate.Locator, stores *remote.Stores, request spec.Request,
) (*target.Plan, *locate.Destination, error) {
	destination, err := where.Destination()
	if err != nil {
		return nil, nil, err
	}
	what, err := spec.Read(ctx, stores, request, destination.Capabilities)
	if err != nil {
		return nil, nil, target.UsageError{Err: err}
	}
	what.Taken = destination.Store.Knows
	if what.Recipe != nil && !request.DryRun {
		// If this fails, running the result's record again needs --input, which is no reason to stop.
		_ = provenance.RememberPaths(what.Recipe.Provenance)
	}
	if destination.Capabilities.Remote && what.Recipe != nil {
		if err := checkAndSize(ctx, &what); err != nil {
			return nil, nil, target.UsageError{Err: err}
		}
	}
	there, err := destination.Connect(stores, request.DryRun)
	if err != nil {
		return nil, nil, err
	}
	plan, err := there.Plan(ctx, stores, what)
	return plan, destination, err
}

func notify(reporter progress.Reporter, notices []string) {
	for _, notice := range notices {
		reporter.Notice(notice)
	}
}
