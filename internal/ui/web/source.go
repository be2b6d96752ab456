package web

import (
	"context"

	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/target"
)

// Runs is the Source that has what `tutti ls` lists.
type Runs struct{ Where locate.Locator }

// List implements Source.
func (r Runs) List(ctx context.Context) ([]run.Status, error) { return r.Where.List(ctx) }

// Open implements Source.
func (r Runs) Open(ctx context.Context, on, name string) (target.Run, error) {
	return r.on(on).Open(ctx, name)
}

// Endpoint implements Source.
func (r Runs) Endpoint(ctx context.Context, on, name string) (serve.Endpoint, error) {
	return serve.EndpointOf(ctx, r.on(on), name)
}

// on is for a name that two targets have.
func (r Runs) on(name string) locate.Locator {
	where := r.Where
	where.On = name
	return where
}
