package kueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/document"
)

// ErrIntegrationOff means that Kueue lets a labelled PyTorchJob start without queueing it.
var ErrIntegrationOff = errors.New("the PyTorchJob integration of Kueue is off")

// Check refuses a job, not yet created, whose queue would never admit it or would be ignored. A job that names no
// queue passes, and so does whatever the user may not read.
func Check(ctx context.Context, c *cluster.Cluster, job *v1.PyTorchJob) error {
	queue, namespace := job.Labels[LabelQueue], cmp.Or(job.Namespace, c.Address.Namespace)
	if queue == "" {
		return nil
	}
	queues, err := names(ctx, c, "LocalQueue", client.InNamespace(namespace))
	switch {
	case meta.IsNoMatchError(err):
		return fmt.Errorf("the job names the queue %s, but the cluster has no Kueue: leave the queue out, or %s", queue, Install)
	case err == nil && !slices.Contains(queues, queue):
		return fmt.Errorf("the namespace %s has no queue %q%s", namespace, queue,
			choices(queue, queues, fmt.Sprintf("an administrator can make it with `tutti cluster queue %s -n %s`", queue, namespace)))
	case err != nil && !apierrors.IsForbidden(err):
		return fmt.Errorf("listing the queues of %s: %w", namespace, err)
	}
	if priority := job.Labels[LabelPriority]; priority != "" {
		if classes, err := names(ctx, c, "WorkloadPriorityClass"); err == nil && !slices.Contains(classes, priority) {
			return fmt.Errorf("the cluster has no WorkloadPriorityClass %q%s", priority,
				choices(priority, classes, "leave the priority out, or ask an administrator to make it"))
		}
	}
	// Any other refusal will meet the real job too, whose error is the one to report.
	if err := probe(ctx, c, namespace, job); errors.Is(err, ErrIntegrationOff) {
		return fmt.Errorf("%w, so the job would start at once, outside the queue %s. %s", err, queue, IntegrationRemedy(c, namespace))
	}
	return nil
}

func names(ctx context.Context, c client.Client, kind string, options ...client.ListOption) ([]string, error) {
	objects, err := list[metav1.PartialObjectMetadata](ctx, c, kind, options...)
	var found []string
	for _, object := range objects {
		found = append(found, object.Name)
	}
	return found, err
}

func choices(wanted string, existing []string, otherwise string) string {
	if len(existing) == 0 {
		return ", nor any other; " + otherwise
	}
	return ", only " + strings.Join(existing, ", ") + document.Suggest(wanted, existing)
}

// probe creates the job as a dry run. Kueue's webhook suspends every job that it will queue.
func probe(ctx context.Context, c client.Client, namespace string, job *v1.PyTorchJob) error {
	trial := &v1.PyTorchJob{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "tutti-probe-", Labels: job.Labels},
		Spec:       job.Spec,
	}
	trial = trial.DeepCopy()
	trial.Spec.RunPolicy.Suspend = nil
	if err := c.Create(ctx, trial, client.DryRunAll); err != nil {
		return err
	}
	if !ptr.Deref(trial.Spec.RunPolicy.Suspend, false) {
		return ErrIntegrationOff
	}
	return nil
}

// IntegrationRemedy says how to make Kueue queue a namespace's PyTorchJobs.
func IntegrationRemedy(c client.Client, namespace string) string {
	if cluster.IsOpenShift(c) {
		return fmt.Sprintf("Add PyTorchJob to spec.config.integrations.frameworks with `oc edit kueues.kueue.openshift.io cluster`, "+
			"and run `oc label namespace %s %s=true`", namespace, LabelManaged)
	}
	return "Add kubeflow.org/pytorchjob to integrations.frameworks with `kubectl -n kueue-system edit configmap kueue-manager-config`, " +
		"and run `kubectl -n kueue-system rollout restart deployment kueue-controller-manager`"
}

// Probe returns ErrIntegrationOff if a PyTorchJob would bypass the queue, and another error if it cannot tell.
// It leaves nothing on the cluster.
func Probe(ctx context.Context, c client.Client, namespace, queue string) error {
	job := &v1.PyTorchJob{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{LabelQueue: queue}}}
	job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{v1.Master: {
		Replicas: new(int32(1)),
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: v1.ContainerName, Image: "never-pulled"}}}},
	}}
	return probe(ctx, c, namespace, job)
}
