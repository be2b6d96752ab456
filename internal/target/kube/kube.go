// Package kube runs jobs on Kubernetes, under tutti's operator or Kubeflow's, with the rights of a namespace's admin.
//
// All that is known of a run is in the cluster: its PyTorchJob, a ConfigMap in which the Master's agent keeps a digest
// of the events, and a folder on shared storage with its logs.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target"
)

const (
	// Name is this target's name in flags and statuses.
	Name = "k8s"
	// KindForeign is the kind of a PyTorchJob that tutti did not create.
	KindForeign = "pytorchjob"
)

// Labels on what a run makes.
const (
	labelRun  = "tutti.dev/run"
	labelPart = "tutti.dev/part"

	partStatus  = "status"
	partPrepare = "prepare"
)

// Annotations on a run's job.
const (
	annotationKind   = "tutti.dev/kind"
	annotationFormat = "tutti.dev/format"
	// annotationCreated keeps the run's start when its job has to be made again.
	annotationCreated = "tutti.dev/created"
	annotationOutput  = "tutti.dev/output-dir"
	annotationModel   = "tutti.dev/model-dir"
	// annotationOwnsOutput says that tutti chose the output folder, and so may remove it when asked.
	annotationOwnsOutput = "tutti.dev/owns-output"
	// annotationHold says why tutti keeps the job suspended. annotationQueue has its queue meanwhile, because Kueue
	// would start a job that has the label.
	annotationHold  = "tutti.dev/hold"
	annotationQueue = "tutti.dev/queue"

	holdPreparing = "preparing"
	holdSuspended = "suspended"
	format        = "1"
)

// Target is one namespace.
type Target struct {
	Cluster *cluster.Cluster
	// Screen shows copies and waits.
	Screen display.Screen

	ray bool
}

func nameOf(ray bool) string {
	if ray {
		return target.Ray
	}
	return Name
}

func (t *Target) namespace() string { return t.Cluster.Address.Namespace }

func (t *Target) list(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return t.Cluster.List(ctx, into, append(options, client.InNamespace(t.namespace()))...)
}

// List implements target.Target. It has every PyTorchJob of the namespace.
func (t *Target) List(ctx context.Context) ([]run.Status, error) {
	var jobs v1.PyTorchJobList
	if err := t.list(ctx, &jobs); err != nil {
		return nil, t.explain(err)
	}
	var pods, preparing corev1.PodList
	var digests corev1.ConfigMapList
	if err := errors.Join(
		t.list(ctx, &pods, client.HasLabels{v1.LabelJobName}), t.list(ctx, &preparing, client.MatchingLabels{labelPart: partPrepare}),
		t.list(ctx, &digests, client.MatchingLabels{labelPart: partStatus}),
	); err != nil {
		return nil, t.explain(err)
	}
	all := []run.Status{}
	for i := range jobs.Items {
		v := view{job: &jobs.Items[i], ray: t.ray}
		v.take(pods.Items, preparing.Items, digests.Items)
		all = append(all, v.status())
	}
	slices.SortStableFunc(all, func(a, b run.Status) int { return a.Created.Compare(b.Created) })
	return all, nil
}

// Open implements target.Target.
func (t *Target) Open(ctx context.Context, name string) (target.Run, error) {
	var stored v1.PyTorchJob
	err := t.Cluster.Get(ctx, t.Cluster.Key(name), &stored)
	if apierrors.IsNotFound(err) {
		// What a killed client left can only be deleted.
		if left, _ := t.parts(ctx, name); slices.ContainsFunc(left, isOrphan) {
			return &handle{Target: t, name: name}, nil
		}
		return nil, t.notFound(ctx, name)
	} else if err != nil {
		return nil, t.explain(err)
	}
	if version := stored.Annotations[annotationFormat]; version != "" && version != format {
		return nil, fmt.Errorf("the run %s has format %s, and this tutti reads %s; upgrade tutti", name, version, format)
	}
	return &handle{Target: t, name: name}, nil
}

// isOrphan is false for the parts of a job of the other kind.
func isOrphan(part client.Object) bool { return len(part.GetOwnerReferences()) == 0 }

func (t *Target) jobNames(ctx context.Context) (names []string, err error) {
	var jobs v1.PyTorchJobList
	err = t.list(ctx, &jobs)
	for _, j := range jobs.Items {
		names = append(names, j.Name)
	}
	return names, t.explain(err)
}

func (t *Target) notFound(ctx context.Context, name string) error {
	names, _ := t.jobNames(ctx)
	return target.Mistakef("%w %q in the namespace %s%s", run.ErrNotFound, name, t.namespace(), document.Suggest(name, names))
}

// explain adds the remedy to the server's refusals.
func (t *Target) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, errForeignRayJob):
		return target.Mistake{Err: err}
	case meta.IsNoMatchError(err) && t.ray:
		return target.Mistakef("the cluster has no KubeRay. Give the address of a running Ray cluster with --address or RAY_ADDRESS, or use --on k8s")
	case meta.IsNoMatchError(err):
		return target.Mistakef("the cluster has no PyTorchJob kind. An administrator can add it with `tutti install`, " +
			"or on OpenShift AI by setting trainingoperator to Managed in the DataScienceCluster")
	case apierrors.IsUnauthorized(err):
		return target.Mistakef("%s does not accept your credentials; log in again, or check --token", t.Cluster.Config.Host)
	case apierrors.IsForbidden(err):
		return target.Mistakef("%w; tutti needs the role admin in the namespace %s, and room in its quota", err, t.namespace())
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return target.Mistake{Err: err}
	case errors.As(err, new(*url.Error)):
		return fmt.Errorf("cannot reach the cluster at %s: %w", t.Cluster.Config.Host, err)
	}
	return err
}

func isTransient(err error) bool {
	return errors.As(err, new(*url.Error)) || errors.As(err, new(net.Error)) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err)
}
