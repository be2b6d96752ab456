package operator_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

// dieAfter makes each operator die once the server has carried out its nth write, before it hears the answer.
// Another then takes its place, with nothing but what the server holds.
func (c *cluster) dieAfter(n int32) (deaths *atomic.Int32) {
	deaths = &atomic.Int32{}
	died, finished := make(chan struct{}, 1), make(chan struct{})
	start := func() {
		var writes atomic.Int32
		c.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r.Method == http.MethodGet || strings.Contains(r.URL.Path, "/events") {
				return next.RoundTrip(r)
			}
			count := writes.Add(1)
			if count < n {
				return next.RoundTrip(r)
			}
			if count == n {
				if response, err := next.RoundTrip(r); err == nil {
					_ = response.Body.Close()
				}
				died <- struct{}{}
			}
			<-r.Context().Done()
			return nil, errors.New("killed")
		}
		c.stop = c.runOperator()
	}
	start()
	var supervisor sync.WaitGroup
	supervisor.Go(func() {
		defer func() { c.stop() }()
		for {
			select {
			case <-died:
				deaths.Add(1)
				c.stop()
				start()
			case <-finished:
				return
			}
		}
	})
	c.Cleanup(func() { close(finished); supervisor.Wait() })
	return deaths
}

// auditPods fails the test if a replica is made twice in one attempt, or if two attempts ever coexist.
func (c *cluster) auditPods() (created *atomic.Int32) {
	created = &atomic.Int32{}
	var list corev1.PodList
	c.must(c.api.List(c.Context(), &list, client.InNamespace(c.ns)))
	events, err := watchtools.NewRetryWatcherWithContext(c.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return c.api.Watch(ctx, &corev1.PodList{}, &client.ListOptions{Namespace: c.ns, Raw: &o})
		},
	})
	c.must(err)
	var audit sync.WaitGroup
	audit.Go(func() {
		made, live := map[string]bool{}, map[string]string{}
		for event := range events.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if ok && event.Type == watch.Deleted {
				delete(live, pod.Name)
			}
			if !ok || event.Type != watch.Added {
				continue
			}
			attempt := pod.Labels[v1.LabelAttempt]
			for other, its := range live {
				if its != attempt {
					c.Errorf("%s of attempt %s was made beside %s of attempt %s", pod.Name, attempt, other, its)
				}
			}
			if made[pod.Name+"@"+attempt] {
				c.Errorf("%s was made twice in attempt %s", pod.Name, attempt)
			}
			made[pod.Name+"@"+attempt], live[pod.Name] = true, attempt
			created.Add(1)
		}
	})
	c.Cleanup(func() { events.Stop(); audit.Wait() })
	return created
}

func TestKillingTheOperatorAtAnyWriteDuplicatesAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, n := range []int32{1, 2, 3} {
		t.Run(fmt.Sprint("every ", n), func(t *testing.T) {
			c := newIdleCluster(t)
			created, deaths := c.auditPods(), c.dieAfter(n)
			c.start(newJob(1, 2, backoffLimit(1)))

			c.exit(worker0, 1)
			c.reapUntil("m0@1 w0@1 w1@1")
			c.runAll(1)
			await(c, "Running 1/1/1", c.state)

			c.evict(worker1)
			c.reapUntil("m0@2 w0@2 w1@2")
			c.runAll(2)
			await(c, "Running 2/2/1", c.state)

			c.edit(suspend(true))
			c.reapUntil("")
			c.edit(suspend(false))
			c.runAll(3)
			await(c, "Running 3/2/1", c.state)

			c.exit(worker1, 7)
			await(c, "Failed 3/2/1", c.state)
			await(c, "m0@3! w0@3! w1@3", c.pods)
			await(c, "j-master-0 j-ranks", c.services)
			await(c, 12, created.Load)
			c.contains(c.message(), worker1, "code 7")
			if deaths.Load() < 30/n {
				t.Errorf("the operator died only %d times", deaths.Load())
			}
		})
	}
}
