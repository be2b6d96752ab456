package launch

import (
	"context"

	"tutti.dev/tutti/internal/check"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

// checkAndSize is the quick check of a recipe for a cluster. It comes before the plan, which needs its sizes, and
// which replaces the model's path by one that only the nodes can read.
func checkAndSize(ctx context.Context, what *spec.Spec) error {
	placed := *what.Recipe
	placed.Placement = what.Placement
	j, err := job.FromRecipe(what.Stem, &placed)
	if err != nil {
		return err
	}
	warnings, memory, err := check.Before(ctx, j, check.OnCluster(what.Placement))
	if what.Notices = append(what.Notices, warnings...); memory != nil {
		what.HostBytes, what.DiskBytes = memory.Host, memory.Disk
	}
	return err
}

// checkPlan is the quick check of all else. A recipe for this machine has its model by now.
func checkPlan(ctx context.Context, reporter progress.Reporter, plan *target.Plan) (err error) {
	var warnings []string
	if plan.Bundle.Kind != job.KindRecipe {
		warnings, err = check.Manifests(plan.Bundle)
	} else if plan.DeviceMemory == check.ThisMachine {
		warnings, _, err = check.Before(ctx, plan.Bundle.Describe(), check.Target{Memory: check.ThisMachine})
	}
	notify(reporter, warnings)
	return err
}
