// Package trainjob is the adapter of Kubeflow Trainer's TrainJobs, in the schemas of 2.1 and of 2.2 on.
package trainjob

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"tutti.dev/tutti/internal/target/kube/workload"
	"tutti.dev/tutti/internal/target/kube/workload/jobset"
)

// Kind is the adapter.
type Kind struct{}

// Info implements workload.Kind.
func (Kind) Info() workload.Info {
	return workload.Info{
		GroupVersionKind: trainJobKind,
		Name:             "trainjob",
		Resource:         "trainjobs",
		Target:           "k8s",
		SuspendField:     []string{"spec", "suspend"},
		PodLabel:         jobset.LabelName,
		KueueFramework:   "trainer.kubeflow.org/trainjob",
		Parts:            append(jobset.Kind{}.Info().Parts, runtimeKind),
		DashboardPorts:   []int32{progressPort},
		HasRuntimes:      true,
		Install: "An administrator can install Kubeflow Trainer, or on OpenShift AI set trainer to Managed in the " +
			"DataScienceCluster",
	}
}

// Observe implements workload.Kind.
func (Kind) Observe(j *workload.Job, pods []corev1.Pod) workload.State {
	return jobset.Observe(j, pods, "Complete")
}

// Schema implements workload.Handwritten.
func (Kind) Schema(kind schema.GroupVersionKind) any {
	switch kind {
	case trainJobKind:
		return new(trainJob)
	case runtimeKind, clusterRuntimeKind:
		return new(trainingRuntime)
	}
	return nil
}
