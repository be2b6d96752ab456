package job

import (
	"cmp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// SetRequirements tells the agent of a job on a cluster what to install for a recipe, or with nil for a script. It
// leaves out what the run will not import, so that more images need nothing installed.
func (a *Agent) SetRequirements(r *recipe.Recipe, p recipe.Placement, usesS3 bool) {
	a.GPUs = *cmp.Or(p.GPUs, new(0))
	needs := backend.Needs{
		Environment: trainer.Environment{Requirements: "torch", Constraints: trainer.Own.Constraints},
	}
	if r != nil {
		needs = backend.Of(r).Needs(a.GPUs)
	}
	a.Constraints = needs.Environment.Constraints
	quantises := r != nil && (r.Model.Bits > 0 || r.Optimizer.Name == "adamw_8bit")
	a.Requirements = slices.DeleteFunc(needs.Environment.Packages(), func(line string) bool {
		name := line[:strings.IndexAny(line+"=", "<>=")]
		return needs.Unused[name] || name == "bitsandbytes" && !quantises
	})
	if usesS3 {
		a.Requirements = append(a.Requirements, "boto3")
	}
	a.Requirements = slices.Concat(a.Requirements, needs.Packages, p.Packages)
	// An interpreter that the user names is used as it is.
	if a.NeedsGPU && p.Python == "" {
		a.OptionalRequirements = needs.GPUPackages
	}
}
