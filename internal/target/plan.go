package target

import (
	"context"

	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/recipe"
)

// Plan is a run that a target has worked out, and not started.
type Plan struct {
	// Name is the run's. If another run takes a derived name first, Submit may choose the next.
	Name string
	// Bundle is the job in the form that is linted and stored.
	Bundle    *kubejob.Bundle
	Placement recipe.Placement
	Notices   []string
	// DeviceMemory is what the quick check takes each rank to have, as check.Before wants it. 0 means unknown.
	DeviceMemory int64

	// Print returns what a dry run shows. It holds no credentials.
	Print func() (Printout, error)
	// Fetch brings the inputs that this machine itself needs. It is nil where the nodes fetch their own.
	Fetch func(context.Context) error
	// Submit starts the run.
	Submit func(context.Context) (Run, error)
}

// Printout is the result of a dry run.
type Printout struct {
	// Documents are printed as a stream of YAML.
	Documents []any
	// JSON is the same as one value.
	JSON any
}

// Manifests is the printout of Kubernetes objects, which kubectl accepts in either form.
func Manifests(objects []any) Printout {
	return Printout{Documents: objects, JSON: map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}}
}
