package cluster

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// LastSeen is when an event last happened. Controllers on the newer API for events leave lastTimestamp empty.
func LastSeen(e corev1.Event) time.Time {
	series := ptr.Deref(e.Series, corev1.EventSeries{})
	return cmp.Or(series.LastObservedTime.Time, e.LastTimestamp.Time, e.EventTime.Time)
}
