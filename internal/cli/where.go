package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube"
	"tutti.dev/tutti/internal/target/local"
)

// unaskedTimeout bounds a look at a cluster that no flag has named.
const unaskedTimeout = 5 * time.Second

var targetNames = []string{local.Name, kube.Name}

// where holds the flags that say where runs are.
type where struct {
	*connection
	cmd *cobra.Command
	on  string
	// attached ties a local run that is started or resumed to this process.
	attached bool
	// These say how openToChange found its run: through its pointer, or in a cluster that nothing named.
	pointed, guessed bool
}

func addWhere(cmd *cobra.Command) *where {
	w := &where{cmd: cmd}
	cmd.Flags().StringVar(&w.on, "on", "", "the `target`: local or k8s (default: where the run was started, or here)")
	_ = cmd.RegisterFlagCompletionFunc("on", cobra.FixedCompletions(targetNames, cobra.ShellCompDirectiveNoFileComp))
	w.connection = addConnection(cmd)
	return w
}

// named returns the target that the flags name, or "".
func (w *where) named() (string, error) {
	namesCluster := w.address != cluster.Address{Token: w.address.Token}
	switch {
	case w.on != "" && !slices.Contains(targetNames, w.on):
		return "", badUsage(fmt.Errorf("--on %s: expected local or k8s", w.on))
	case w.on == "" && namesCluster:
		return kube.Name, nil
	}
	return w.on, nil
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

func (w *where) kube(address cluster.Address) (*kube.Target, error) {
	connected, err := w.connectTo(address)
	if err != nil {
		return nil, err
	}
	return &kube.Target{Cluster: connected, Screen: stderr(w.cmd)}, nil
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
	address := w.address
	pointer, known := here.Store.Pointers()[name]
	if known && address == (cluster.Address{Token: address.Token}) {
		address = pointer.Cluster
	}
	if w.guessed = named == "" && !known; w.guessed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, unaskedTimeout)
		defer cancel()
	}
	there, err := w.kube(address)
	if err == nil {
		w.pointed = known && there.Cluster.Address.Same(pointer.Cluster)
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
	if named == kube.Name {
		there, err := w.kube(w.address)
		if err != nil {
			return nil, err
		}
		return there.List(ctx)
	}
	runs, err := here.List(ctx)
	if named == local.Name {
		return runs, err
	}
	pointers, asked := here.Store.Pointers(), map[cluster.Address]bool{}
	for _, name := range slices.Sorted(maps.Keys(pointers)) {
		if address := pointers[name].Cluster; !asked[address] {
			asked[address] = true
			sent, unreachable := w.listSent(ctx, here.Store, address, pointers)
			runs, err = append(runs, sent...), errors.Join(err, unreachable)
		}
	}
	slices.SortStableFunc(runs, func(a, b run.Status) int { return a.Created.Compare(b.Created) })
	return runs, err
}

func (w *where) listSent(ctx context.Context, store run.Store, address cluster.Address, pointers map[string]run.Pointer) ([]run.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, unaskedTimeout)
	defer cancel()
	var runs []run.Status
	there, err := w.kube(address)
	if err == nil {
		runs, err = there.List(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the runs in the namespace %s are left out: %w", address.Namespace, err)
	}
	for name, pointer := range pointers {
		if pointer.Cluster == address && !slices.ContainsFunc(runs, func(s run.Status) bool { return s.Name == name }) {
			_ = store.Forget(name)
		}
	}
	return slices.DeleteFunc(runs, func(s run.Status) bool { return pointers[s.Name].Cluster != address }), nil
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
