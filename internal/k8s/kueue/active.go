package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// SetActive takes a job's Workload out of its queue, or puts it back. Kueue stops a job whose Workload is not active.
func SetActive(ctx context.Context, c client.Client, job metav1.Object, active bool) error {
	workloads, err := list[metav1.PartialObjectMetadata](ctx, c, "Workload", client.InNamespace(job.GetNamespace()),
		client.MatchingLabels{labelJobUID: string(job.GetUID())})
	if err == nil && len(workloads) == 0 && !active {
		return errors.New("the job has no Workload yet")
	}
	for i := range workloads {
		patch := fmt.Appendf(nil, `{"spec":{"active":%t}}`, active)
		err = errors.Join(err, c.Patch(ctx, &workloads[i], client.RawPatch(types.MergePatchType, patch)))
	}
	return err
}

// ForgetAdmission removes from a pod template the marks of its last admission, which would contradict the next.
func ForgetAdmission(template *corev1.PodTemplateSpec) {
	const prefix = "kueue.x-k8s.io/"
	for _, name := range []string{"workload", "podset", "cluster-queue-name", "local-queue-name", "tas"} {
		delete(template.Labels, prefix+name)
		delete(template.Annotations, prefix+name)
	}
	template.Spec.SchedulingGates = slices.DeleteFunc(
		template.Spec.SchedulingGates,
		func(gate corev1.PodSchedulingGate) bool {
			return strings.HasPrefix(gate.Name, prefix)
		},
	)
}
