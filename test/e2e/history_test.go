//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	v1 "tutti.dev/tutti/api/v1"
)

// history remembers every pod that a namespace has had, since polling would miss short-lived ones.
type history struct {
	mu      sync.Mutex
	present map[types.UID]*corev1.Pod
	births  []birth
}

// birth is a new pod, with the pods that had not ended when it appeared.
type birth struct {
	pod    *corev1.Pod
	beside []*corev1.Pod
}

// watchPods records a namespace's pods, and fails the test if two attempts of one job ever have pods at once.
func watchPods(t *testing.T, namespace string) *history {
	h := &history{present: map[types.UID]*corev1.Pod{}}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(core.CoreV1().RESTClient(), "pods", namespace, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { h.change(nil, pod) },
			UpdateFunc: h.change,
			DeleteFunc: func(pod any) { h.change(pod, nil) },
		},
	})
	go informer.RunWithContext(t.Context())
	if !cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced) {
		t.Fatal("could not watch pods")
	}
	t.Cleanup(func() {
		for _, overlap := range h.overlaps(func(born, other *corev1.Pod) bool {
			return jobOf(born) == jobOf(other) && attemptOf(born) != attemptOf(other)
		}) {
			t.Error(overlap)
		}
	})
	return h
}

func (h *history) change(before, after any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if missed, ok := before.(cache.DeletedFinalStateUnknown); ok {
		before = missed.Obj
	}
	old, existed := before.(*corev1.Pod)
	if existed {
		delete(h.present, old.UID)
	}
	pod, exists := after.(*corev1.Pod)
	if !exists {
		return
	}
	if !existed || old.UID != pod.UID {
		b := birth{pod: pod}
		for _, other := range h.present {
			if !ended(other) {
				b.beside = append(b.beside, other)
			}
		}
		h.births = append(h.births, b)
	}
	h.present[pod.UID] = pod
}

// overlaps describes the pods that appeared beside one which should have ended first.
func (h *history) overlaps(forbidden func(born, other *corev1.Pod) bool) (found []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range h.births {
		for _, other := range b.beside {
			if forbidden(b.pod, other) {
				found = append(found, fmt.Sprintf("%s appeared before %s had ended", label(b.pod), label(other)))
			}
		}
	}
	return found
}

// checkPods waits until the pods that have ever existed are exactly these, each written as NAME@ATTEMPT.
func (s space) checkPods(want ...string) {
	s.Helper()
	var got []string
	eventually(s.T, func() error {
		s.history.mu.Lock()
		defer s.history.mu.Unlock()
		got = nil
		for _, b := range s.history.births {
			if jobOf(b.pod) != "" {
				got = append(got, label(b.pod))
			}
		}
		return expect(len(got) >= len(want), "the pods so far are %v, want %v", got, want)
	})
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		s.Errorf("the pods were %v, want %v", got, want)
	}
}

// everyAttempt lists the pods of a job with a Master, for checkPods.
func everyAttempt(job string, workers, attempts int) (pods []string) {
	for attempt := range attempts {
		pods = append(pods, fmt.Sprintf("%s-master-0@%d", job, attempt))
		for i := range workers {
			pods = append(pods, fmt.Sprintf("%s-worker-%d@%d", job, i, attempt))
		}
	}
	return pods
}

func jobOf(pod *corev1.Pod) string     { return pod.Labels[v1.LabelJobName] }
func attemptOf(pod *corev1.Pod) string { return pod.Labels[v1.LabelAttempt] }
func label(pod *corev1.Pod) string     { return pod.Name + "@" + attemptOf(pod) }

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func running(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}
