package nettest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/fabric"
	"tutti.dev/tutti/internal/kueue"
)

type tester struct {
	Options
	cluster *cluster.Cluster
	say     func(string)
}

// Run tests the network, tells of its progress, and removes what it made. A faulty node is a result, not an error.
func Run(ctx context.Context, c *cluster.Cluster, o Options, progress func(string)) (*Result, error) {
	said := ""
	t := &tester{Options: o, cluster: c, say: func(text string) {
		if text != said {
			said = text
			progress(text)
		}
	}}
	lost, err := t.settle(ctx)
	if err != nil {
		return nil, err
	}
	result := newResult(t.Options)
	// A node that never joins holds up the others, so they are tested again without it.
	for t.Count >= 2 {
		replicas, absent, err := t.attempt(ctx)
		if err != nil && len(lost) > 0 && ctx.Err() == nil {
			t.say("The other nodes could not be tested: " + err.Error())
			break
		} else if err != nil {
			return nil, err
		}
		if len(absent) == 0 {
			result = judge(t.Options, replicas)
			break
		}
		if lost = append(lost, absent...); len(absent) == len(replicas) {
			break
		}
		if len(t.Nodes) == 0 {
			for _, r := range replicas {
				t.Nodes = append(t.Nodes, r.node)
			}
		}
		t.Nodes = slices.DeleteFunc(t.Nodes, func(node string) bool {
			return node == "" || slices.ContainsFunc(absent, func(f Fault) bool { return slices.Contains(f.Nodes, node) })
		})
		t.Count = min(t.Count, len(t.Nodes))
	}
	result.Faults = append(append([]Fault{}, lost...), result.Faults...)
	return result, nil
}

// attempt runs one job until every replica has reported, or some nodes are found to be absent.
func (t *tester) attempt(ctx context.Context) (replicas []*replica, absent []Fault, err error) {
	job, files := newJob(t.Options, t.cluster.Address.Namespace, cluster.IsOpenShift(t.cluster))
	if err := errors.Join(fabric.Attach(ctx, t.cluster, job.Namespace, t.Networks, job), kueue.Check(ctx, t.cluster, job)); err != nil {
		return nil, nil, err
	}
	// The script comes first, since the kubelet is slow to try again for a ConfigMap that was missing.
	if err := t.cluster.Create(ctx, files); err != nil {
		return nil, nil, fmt.Errorf("making the test's ConfigMap: %w", err)
	}
	defer t.remove(job, files)
	if err := t.cluster.Create(ctx, job); meta.IsNoMatchError(err) {
		return nil, nil, errors.New("the cluster has no PyTorchJob kind: run `tutti install`")
	} else if err != nil {
		return nil, nil, fmt.Errorf("making the test's PyTorchJob: %w", err)
	}
	owned := files.DeepCopy()
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1.GroupVersion.String(), Kind: v1.Kind, Name: job.Name, UID: job.UID}}
	// The owner matters only if this process is killed.
	_ = t.cluster.Patch(ctx, owned, client.MergeFrom(files))
	t.say(fmt.Sprintf("Starting %s on %d nodes", job.Name, t.Count))
	w := newWatch(t, job)
	absent, err = w.follow(ctx)
	return w.replicas, absent, err
}

// remove also runs after an interrupt. It gives the pods no time to stop: they hold no work, and one on a node that
// is cut off would otherwise stay.
func (t *tester) remove(job *v1.PyTorchJob, files *corev1.ConfigMap) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	err := t.cluster.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if meta.IsNoMatchError(err) || job.UID == "" {
		err = nil
	}
	if err = errors.Join(client.IgnoreNotFound(err), client.IgnoreNotFound(t.cluster.Delete(ctx, files))); err != nil {
		t.say(fmt.Sprintf("Could not clean up (%v). Run: kubectl -n %s delete pytorchjob,configmap %s", err, job.Namespace, job.Name))
	}
	// The garbage collector takes whatever this leaves.
	_ = t.cluster.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(job.Namespace), client.MatchingLabels{labelTest: job.Name}, client.GracePeriodSeconds(0))
}
