package kueue

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/cluster"
)

// fromEvents is for users who may not read Workloads, as Kueue's own roles leave a namespace's admin. Kueue repeats
// its reasons in events, which last for an hour.
func fromEvents(ctx context.Context, c *cluster.Cluster, job *v1.PyTorchJob) []string {
	var events corev1.EventList
	_ = c.List(ctx, &events, client.InNamespace(job.Namespace), client.MatchingFields{"involvedObject.kind": "Workload"})
	own := regexp.MustCompile("^(pytorch|ray)job-" + regexp.QuoteMeta(job.Name) + "-[0-9a-f]{5}$")
	events.Items = slices.DeleteFunc(events.Items, func(e corev1.Event) bool {
		return !own.MatchString(e.InvolvedObject.Name) || lastSeen(e).Before(job.CreationTimestamp.Time)
	})
	if len(events.Items) == 0 {
		return []string{"you may not read its Workload, which says why"}
	}
	// Times are whole seconds, and an event's name ends in the nanosecond of its first appearance.
	latest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int {
		return cmp.Or(lastSeen(a).Compare(lastSeen(b)), cmp.Compare(a.Name, b.Name))
	})
	reason := shortfall(latest.Message)
	if latest.Reason == "Preempted" || latest.Reason == "EvictedDueToPreempted" {
		reason = "preempted by another job"
	}
	return []string{visiblePosition(ctx, c, job.Namespace, job.Labels[LabelQueue], latest.InvolvedObject.Name), reason}
}

func lastSeen(e corev1.Event) time.Time {
	return cmp.Or(ptr.Deref(e.Series, corev1.EventSeries{}).LastObservedTime.Time, e.LastTimestamp.Time, e.EventTime.Time)
}
