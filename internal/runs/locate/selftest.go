package locate

import (
	"cmp"
	"context"
	"time"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// SelftestCapabilities says how to read a self-test's placement, and refuses a target that has no self-test.
func (l Locator) SelftestCapabilities() (recipe.Capabilities, error) {
	provider, err := l.selftestProvider()
	return provider.Capabilities, err
}

// Selftest sets up Python or connects, neither of which counts against limit.
func (l Locator) Selftest(ctx context.Context, p recipe.Placement, limit time.Duration) (target.Selftest, error) {
	provider, err := l.selftestProvider()
	if err != nil {
		return nil, err
	}
	return provider.Selftest(ctx, l.access(run.Store{}), p, limit)
}

func (l Locator) selftestProvider() (*target.Provider, error) {
	on, err := l.named()
	provider := providerOf(run.Pointer{Target: cmp.Or(on, Local)})
	if provider.Selftest == nil {
		err = target.UsageErrorf("selftest runs here or with --on k8s; for Ray, run it on one of the nodes")
	}
	return provider, err
}
