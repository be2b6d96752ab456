package locate

import (
	"errors"

	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

// Destination is where a new run goes. It is known before any connection, so mistakes in the files are told first.
type Destination struct {
	Site  spec.Site
	Store run.Store

	locator Locator
	place   run.Pointer
}

// Destination is this machine, unless the flags name a cluster.
func (l Locator) Destination() (*Destination, error) {
	on, err := l.named()
	if err != nil {
		return nil, err
	}
	d := &Destination{locator: l}
	if on != "" && on != Local {
		d.place, err = l.flagged(on)
		if err != nil {
			return nil, err
		}
		d.Site = spec.Site{OnCluster: true, OnRay: d.place.Ray.URL != ""}
	}
	d.Store, err = Store()
	return d, err
}

// Connect returns the target. On Kubernetes it shares the connection of places.
func (d *Destination) Connect(places *remote.Places, dryRun bool) (target.Target, error) {
	if !d.Site.OnCluster {
		return d.locator.local(d.Store), nil
	}
	if d.Site.OnRay {
		there, _, err := d.locator.reach(d.Store, d.place)
		return there, err
	}
	c, err := places.Connect()
	none := errors.Is(err, cluster.ErrNone)
	switch {
	case err == nil:
		d.place.Cluster = c.Address
	case none && dryRun:
		// A dry run can do without a cluster, unless one was named.
	case none && d.place.Target == Ray:
		return nil, target.UsageErrorf(
			"name a running Ray cluster with --address or RAY_ADDRESS, or one that has KubeRay with KUBECONFIG")
	default:
		return nil, err
	}
	return d.locator.kube(d.place.Target, c), nil
}

// Remember lets later commands find a run that has been submitted by its name alone.
func (d *Destination) Remember(name string) {
	if !d.Site.OnCluster {
		return
	}
	err := d.Store.Point(name, d.place)
	if err != nil || d.Store.CheckFree(name) != nil {
		d.locator.Reporter.Notice(
			"add --on " + d.place.Target + " to later commands about " + name + ", to tell it from runs of this machine")
	}
}
