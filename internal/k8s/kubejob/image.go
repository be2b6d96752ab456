package kubejob

import (
	"regexp"
	"slices"

	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/k8s/defaultimage"
	"tutti.dev/tutti/internal/recipe"
)

var namesTorch = regexp.MustCompile(`^torch\s*(==|@)`)

// ImageNeeds says what the image of a recipe, or with nil of a script, must have.
func ImageNeeds(r *recipe.Recipe, p recipe.Placement) defaultimage.Needs {
	needs := defaultimage.Needs{GPUResource: p.GPUResource, GPUs: ptr.Deref(p.GPUs, 0) > 0, RDMA: len(p.Networks) > 0}
	needs.OwnTorch = slices.ContainsFunc(p.Packages, namesTorch.MatchString)
	if r != nil {
		software := backend.Of(r).Needs(ptr.Deref(p.GPUs, 0))
		needs.Backend, needs.DeepSpeed = software.Images, software.DeepSpeed
	}
	return needs
}
