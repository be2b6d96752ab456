package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube"
	"tutti.dev/tutti/internal/target/local"
	"tutti.dev/tutti/internal/target/ray"
)

// unaskedTimeout bounds a look at a cluster that no flag has named.
const unaskedTimeout = 5 * time.Second

var targetNames = []string{local.Name, kube.Name, target.Ray}

// where holds the flags that say where runs are.
type where struct {
	*connection
	cmd            *cobra.Command
	on, rayAddress string
	// attached ties a local run that is started or resumed to this process.
	attached bool
	// These say how openToChange found its run: through its pointer, or in a cluster that nothing named.
	pointed, guessed bool
}

func addWhere(cmd *cobra.Command) *where {
	w := &where{cmd: cmd}
	cmd.Flags().StringVar(&w.on, "on", "", "the `target`: local, k8s or ray (default: where the run was started, or here)")
	_ = cmd.RegisterFlagCompletionFunc("on", cobra.FixedCompletions(targetNames, cobra.ShellCompDirectiveNoFileComp))
	cmd.Flags().StringVar(&w.rayAddress, "address", "", "the `URL` of a Ray cluster's dashboard (default: $RAY_ADDRESS, and without that KubeRay)")
	w.connection = addConnection(cmd)
	return w
}

// namesKubernetes leaves out the flags that Ray has too.
func (w *where) namesKubernetes() bool {
	return w.address != cluster.Address{Token: w.address.Token, CA: w.address.CA}
}

// named returns the target that the flags name, or "".
func (w *where) named() (string, error) {
	switch {
	case w.on != "" && !slices.Contains(targetNames, w.on):
		return "", badUsage(fmt.Errorf("--on %s: expected local, k8s or ray", w.on))
	case w.rayAddress != "" && (cmp.Or(w.on, target.Ray) != target.Ray || w.namesKubernetes()):
		return "", badUsage(errors.New("--address names a running Ray cluster, and other flags name another place; leave out one of them"))
	case w.rayAddress != "":
		return target.Ray, nil
	case w.on == "" && (w.namesKubernetes() || w.address.CA != ""):
		return kube.Name, nil
	}
	return w.on, nil
}

// flagged is the cluster of a target that the flags and the environment name.
func (w *where) flagged(on string) (place run.Pointer, err error) {
	address := cmp.Or(w.rayAddress, ray.AddressFromEnvironment())
	if on != target.Ray || address == "" || w.namesKubernetes() {
		return run.Pointer{Target: cmp.Or(on, kube.Name), Cluster: w.address}, nil
	}
	place.Target = on
	if place.Ray.URL, err = ray.Dashboard(address); err == nil && w.address.CA != "" {
		place.Ray.CA, err = filepath.Abs(w.address.CA)
	}
	return place, err
}

// reach connects to a place, and returns it with what the kubeconfig fills in.
func (w *where) reach(place run.Pointer) (target.Target, run.Pointer, error) {
	if place.Ray.URL != "" {
		there, err := w.ray(place.Ray)
		return there, place, err
	}
	connected, err := w.connectTo(place.Cluster)
	if err != nil {
		return nil, place, err
	}
	place.Cluster = connected.Address
	return w.kube(place.Target, connected), place, nil
}

func (w *where) ray(address run.RayAddress) (*ray.Target, error) {
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	return ray.Connect(address, w.address.Token, store, stderr(w.cmd))
}

func (w *where) kube(on string, connected *cluster.Cluster) *kube.Target {
	if on == target.Ray {
		return kube.OnKubeRay(connected, stderr(w.cmd))
	}
	return &kube.Target{Cluster: connected, Screen: stderr(w.cmd)}
}

func openStore() (run.Store, error) {
	home, err := machine.Home()
	return run.Store{Home: home}, err
}

func (w *where) here() (*local.Launcher, error) {
	store, err := openStore()
	launcher := &local.Launcher{Store: store, Attached: w.attached}
	launcher.SetUp = setUpPython(w.cmd, launcher)
	return launcher, err
}

func (w *where) open(ctx context.Context, name string) (target.Run, error) {
	// A copy, because the web page opens runs from many goroutines.
	return new(*w).find(ctx, name)
}

// find looks where the flags say. Without them it looks here, where the run was sent, and then in the current cluster.
func (w *where) find(ctx context.Context, name string) (target.Run, error) {
	w.pointed, w.guessed = false, false
	named, err := w.named()
	here, homeless := w.here()
	if err = errors.Join(err, homeless); err != nil {
		return nil, err
	}
	r, unknown := here.Open(ctx, name)
	if named == local.Name || named == "" && unknown == nil {
		return r, unknown
	}
	pointer, known := here.Store.Pointers()[name]
	place := pointer
	if given := w.rayAddress != "" || w.namesKubernetes() || w.address.CA != ""; !known || given || cmp.Or(named, pointer.Target) != pointer.Target {
		// A namespace alone does not say which kind of job a run is.
		if known && w.on == "" && w.rayAddress == "" && pointer.Ray.URL == "" {
			named = pointer.Target
		}
		if place, err = w.flagged(named); err != nil {
			return nil, err
		}
	}
	if w.guessed = named == "" && !known; w.guessed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, unaskedTimeout)
		defer cancel()
	}
	there, place, err := w.reach(place)
	if err == nil {
		w.pointed = known && place.Target == pointer.Target && place.Ray.URL == pointer.Ray.URL && place.Cluster.Same(pointer.Cluster)
		r, err = there.Open(ctx, name)
	}
	switch {
	case err != nil && w.guessed:
		return nil, unknown
	case errors.Is(err, run.ErrNotFound) && w.pointed:
		_ = here.Store.Forget(name)
	}
	return r, err
}

// list returns the runs of the named target, or else those of this machine and those that it sent elsewhere.
func (w *where) list(ctx context.Context) ([]run.Status, error) {
	named, err := w.named()
	here, homeless := w.here()
	if err = errors.Join(err, homeless); err != nil {
		return nil, err
	}
	if named == kube.Name || named == target.Ray {
		place, err := w.flagged(named)
		if err != nil {
			return nil, err
		}
		there, _, err := w.reach(place)
		if err != nil {
			return nil, err
		}
		return there.List(ctx)
	}
	runs, err := here.List(ctx)
	if named == local.Name {
		return runs, err
	}
	pointers, asked := here.Store.Pointers(), map[run.Pointer]bool{}
	for _, name := range slices.Sorted(maps.Keys(pointers)) {
		if place := pointers[name]; !asked[place] {
			asked[place] = true
			sent, unreachable := w.listSent(ctx, here.Store, place, pointers)
			runs, err = append(runs, sent...), errors.Join(err, unreachable)
		}
	}
	slices.SortStableFunc(runs, func(a, b run.Status) int { return a.Created.Compare(b.Created) })
	return runs, err
}

func (w *where) listSent(ctx context.Context, store run.Store, place run.Pointer, pointers map[string]run.Pointer) ([]run.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, unaskedTimeout)
	defer cancel()
	var runs []run.Status
	there, _, err := w.reach(place)
	if err == nil {
		runs, err = there.List(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the runs in %s are left out: %w", cmp.Or(place.Ray.URL, "the namespace "+place.Cluster.Namespace), err)
	}
	for name, pointer := range pointers {
		if pointer == place && !slices.ContainsFunc(runs, func(s run.Status) bool { return s.Name == name }) {
			_ = store.Forget(name)
		}
	}
	return slices.DeleteFunc(runs, func(s run.Status) bool { return pointers[s.Name] != place }), nil
}

// openToChange is open for commands that do harm. A slip must not reach somebody's job in a cluster that no one named.
func (w *where) openToChange(ctx context.Context, name string) (target.Run, error) {
	r, err := w.find(ctx, name)
	if err == nil && w.guessed {
		if status, err := r.Status(ctx); err != nil || status.Kind == kube.KindForeign {
			return nil, badUsage(fmt.Errorf("%s is a PyTorchJob that tutti did not start; add --on k8s if you mean it", name))
		}
	}
	return r, err
}

// clusterOf returns the cluster that the flags name, or else the one that the run was sent to.
func (w *where) clusterOf(name string) (*cluster.Cluster, error) {
	address := w.address
	if store, err := openStore(); err == nil && address == (cluster.Address{Token: address.Token}) {
		address = store.Pointers()[name].Cluster
	}
	return w.connectTo(address)
}
