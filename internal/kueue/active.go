package kueue

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

// SetActive takes a job's Workload out of its queue, or puts it back. Kueue stops a job whose Workload is not active.
func SetActive(ctx context.Context, c client.Client, job *v1.PyTorchJob, active bool) error {
	workloads, err := list[metav1.PartialObjectMetadata](ctx, c, "Workload", client.InNamespace(job.Namespace),
		client.MatchingLabels{"kueue.x-k8s.io/job-uid": string(job.UID)})
	if err == nil && len(workloads) == 0 && !active {
		return errors.New("the job has no Workload yet")
	}
	for i := range workloads {
		patch := fmt.Appendf(nil, `{"spec":{"active":%t}}`, active)
		err = errors.Join(err, c.Patch(ctx, &workloads[i], client.RawPatch(types.MergePatchType, patch)))
	}
	return err
}
