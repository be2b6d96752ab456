package kueue

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

var pyTorchJobs = Integration{Kind: v1.Kind, Framework: "kubeflow.org/pytorchjob"}

// IntegrationRemedy is Remedy for PyTorchJobs.
func IntegrationRemedy(c client.Client, namespace string) string {
	return pyTorchJobs.Remedy(c, namespace)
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
		return pyTorchJobs.Off()
	}
	return nil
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
