package locate

import (
	"context"
	"time"

	"tutti.dev/tutti/internal/check/selftest"
	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

// Selftest tests one node. It returns an error only if it could not start.
type Selftest func(context.Context, selftest.Observer) (selftest.Report, error)

// SelftestSite says how to read a self-test's placement, and refuses a target that has no self-test.
func (l Locator) SelftestSite() (spec.Site, error) {
	on, err := l.named()
	if on == Ray {
		err = target.UsageErrorf("selftest runs here or with --on k8s; for Ray, run it on one of the nodes")
	}
	return spec.Site{OnCluster: on == Kubernetes}, err
}

// Selftest sets up Python or connects, neither of which counts against limit.
func (l Locator) Selftest(ctx context.Context, p recipe.Placement, limit time.Duration) (Selftest, error) {
	site, err := l.SelftestSite()
	if err != nil {
		return nil, err
	}
	if !site.OnCluster {
		python, err := pyenv.Interpreters{Log: l.Reporter.Log()}.Training(ctx)
		return selftest.Here(python, p, machine.Detect()).Run, err
	}
	c, err := l.Connect()
	return func(ctx context.Context, observer selftest.Observer) (selftest.Report, error) {
		return l.kube(Kubernetes, c).Selftest(ctx, p, limit, observer)
	}, err
}
