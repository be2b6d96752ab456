package job

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// Packages returns what a cluster's nodes need for a recipe, or with nil for a script, and the pins for it. It leaves
// out what the run will not import, so that more images need nothing installed.
func Packages(r *recipe.Recipe, p recipe.Placement, usesS3 bool) (requirements []string, constraints string) {
	env, unused := trainer.Own, map[string]bool{}
	switch {
	case r == nil:
		env.Requirements = "torch"
	case r.LlamaFactory != nil:
		env = trainer.LlamaFactory
		unused["deepspeed"] = !r.LlamaFactory.UsesDeepSpeed()
	default:
		unused, p.Packages = r.Data.UnusedPackages(), slices.Concat(r.Objective.Packages(), p.Packages)
	}
	unused["bitsandbytes"] = r == nil || r.Model.Bits == 0
	requirements = slices.DeleteFunc(env.Packages(), func(line string) bool { return unused[line[:strings.IndexAny(line+"=", "<>=")]] })
	if usesS3 {
		requirements = append(requirements, "boto3")
	}
	return append(requirements, p.Packages...), env.Constraints
}

// Equip tells the agent of a job on a cluster what to install.
func (a *Agent) Equip(r *recipe.Recipe, p recipe.Placement, usesS3 bool) {
	a.Requirements, a.Constraints = Packages(r, p, usesS3)
	a.GPUs = ptr.Deref(p.GPUs, 0)
	// An interpreter that the user names is used as it is.
	if r != nil && a.NeedsGPU && !a.LlamaFactory && p.Python == "" {
		a.OptionalRequirements = trainer.GPUPackages()
	}
}
