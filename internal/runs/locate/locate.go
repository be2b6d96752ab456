// Package locate connects to targets, and finds runs in them. No other package tells one kind of target from another.
package locate

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"tutti.dev/tutti/internal/host/kubeconfig"
	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube"
	"tutti.dev/tutti/internal/target/local"
	"tutti.dev/tutti/internal/target/ray"
)

// The values of --on.
const (
	Local      = local.Name
	Kubernetes = kube.Name
	Ray        = target.Ray
)

// Targets lists the values of --on.
func Targets() []string { return []string{Local, Kubernetes, Ray} }

// Locator holds what the flags say about where runs are. It is a value that no method changes.
type Locator struct {
	// On names a target, or is empty.
	On         string
	RayAddress string
	// Cluster's token and authority serve Ray too.
	Cluster kubeconfig.Address
	// Attached ties a local run that is started or resumed to this process.
	Attached bool
	// Checkpoint, a step or Best, makes Model return that checkpoint in place of the finished model.
	Checkpoint string
	// Reporter shows notices, copies and waits.
	Reporter progress.Reporter
}

// Check refuses flags that name no target, or two.
func (l Locator) Check() error {
	_, err := l.named()
	return err
}

// namesKubernetes leaves out the flags that Ray has too.
func (l Locator) namesKubernetes() bool {
	return l.Cluster != kubeconfig.Address{Token: l.Cluster.Token, CA: l.Cluster.CA}
}

// named returns the target that the flags name, or "".
func (l Locator) named() (string, error) {
	switch {
	case l.On != "" && !slices.Contains(Targets(), l.On):
		return "", target.UsageErrorf("--on %s: expected local, k8s or ray", l.On)
	case l.RayAddress != "" && (cmp.Or(l.On, Ray) != Ray || l.namesKubernetes()):
		return "", target.UsageErrorf(
			"--address names a running Ray cluster, and other flags name another place; leave out one of them")
	case l.RayAddress != "":
		return Ray, nil
	case l.On == "" && (l.namesKubernetes() || l.Cluster.CA != ""):
		return Kubernetes, nil
	}
	return l.On, nil
}

// flagged is the cluster of a target that the flags and the environment name.
func (l Locator) flagged(on string) (run.Pointer, error) {
	address := cmp.Or(l.RayAddress, ray.AddressFromEnvironment())
	if on != Ray || address == "" || l.namesKubernetes() {
		return run.Pointer{Target: cmp.Or(on, Kubernetes), Cluster: l.Cluster}, nil
	}
	url, err := ray.Dashboard(address)
	place := run.Pointer{Target: on, Ray: run.RayAddress{URL: url}}
	if err == nil && l.Cluster.CA != "" {
		place.Ray.CA, err = filepath.Abs(l.Cluster.CA)
	}
	return place, err
}

// Store is where this machine keeps its runs, and its pointers to those elsewhere.
func Store() (run.Store, error) {
	home, err := machine.Home()
	return run.Store{Home: home}, err
}

func (l Locator) local(store run.Store) *local.Target {
	return &local.Target{Store: store, Reporter: l.Reporter, Attached: l.Attached}
}

// kube takes a nil cluster for a dry run.
func (l Locator) kube(on string, c *cluster.Cluster) *kube.Target {
	if on == Ray {
		return kube.OnKubeRay(c, l.Reporter)
	}
	return &kube.Target{Cluster: c, Reporter: l.Reporter}
}

// reach connects to a cluster of either kind, and returns its place with what the kubeconfig fills in.
func (l Locator) reach(store run.Store, place run.Pointer) (target.Target, run.Pointer, error) {
	if place.Ray.URL != "" {
		there, err := ray.Connect(place.Ray, l.Cluster.Token, store, l.Reporter)
		return there, place, err
	}
	c, err := l.connectTo(place.Cluster)
	if err != nil {
		return nil, place, err
	}
	place.Cluster = c.Address
	return l.kube(place.Target, c), place, nil
}

// Connect returns the Kubernetes cluster that the flags name, or else the current one.
func (l Locator) Connect() (*cluster.Cluster, error) { return l.connectTo(l.Cluster) }

func (l Locator) connectTo(address kubeconfig.Address) (*cluster.Cluster, error) {
	address.Token = cmp.Or(l.Cluster.Token, os.Getenv(cluster.EnvToken))
	c, err := cluster.Connect(address)
	return c, target.AsUsageError(err)
}

// ClusterOf returns the cluster that the flags name, or else the one that the run was sent to.
func (l Locator) ClusterOf(name string) (*cluster.Cluster, error) {
	address := l.Cluster
	store, err := Store()
	if err == nil && address == (kubeconfig.Address{Token: address.Token}) {
		address = store.Pointers()[name].Cluster
	}
	return l.connectTo(address)
}

// Places opens URIs through the cluster that the flags name. Close it when done.
func (l Locator) Places() *remote.Places {
	return &remote.Places{Connect: sync.OnceValues(l.Connect), Reporter: l.Reporter}
}
