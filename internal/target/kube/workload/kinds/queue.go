package kinds

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/k8s/kueue"
	"tutti.dev/tutti/internal/target/kube/workload"
	"tutti.dev/tutti/internal/target/kube/workload/trainjob"
)

// ProbeQueue tries a job of the kind that runs would have, as a dry run, and returns that kind's integration.
// The error is kueue.ErrIntegrationOff if the job would bypass the queue, and another one if it cannot tell.
func ProbeQueue(ctx context.Context, c *cluster.Cluster, queue string) (kueue.Integration, error) {
	kind, _, err := Choose(ctx, c, direct(), false)
	if err != nil {
		return direct()[0].Info().Integration(), err
	}
	info := kind.Info()
	pod := corev1.PodSpec{Containers: []corev1.Container{{Name: v1.ContainerName, Image: "never-pulled"}}}
	spec := &v1.PyTorchJob{
		ObjectMeta: metav1.ObjectMeta{Name: "probe", Labels: map[string]string{kueue.LabelQueue: queue}},
	}
	spec.SetGroupVersionKind(v1.GroupVersion.WithKind(v1.Kind))
	spec.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{
		v1.Master: {Replicas: new(int32(1)), Template: corev1.PodTemplateSpec{Spec: pod}},
	}
	request := workload.Request{Cluster: c, Bundle: kubejob.Bundle{Kind: job.KindScript, Job: spec}}
	if info.HasRuntimes {
		// A runtime of its own would have to be created.
		request.Runtime = trainjob.StockRuntime
	}
	built, err := kind.Build(ctx, request)
	if err != nil {
		return info.Integration(), err
	}
	trial, err := built.Try(ctx, c)
	if err == nil && !info.IsSuspended(trial) {
		err = info.Integration().Off()
	}
	return info.Integration(), err
}
