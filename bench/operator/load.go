package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

var (
	pods     = corev1.SchemeGroupVersion.WithResource("pods")
	services = corev1.SchemeGroupVersion.WithResource("services")
	jobs     = v1.GroupVersion.WithResource(v1.Plural)
)

var (
	trainer = corev1.Container{
		Name:    v1.ContainerName,
		Image:   "example.com/train:1",
		Command: []string{"torchrun", "train.py"},
	}
	barePod = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{trainer}}}
)

// newJob returns a job of one Master and size-1 Workers.
func newJob(namespace, name string, size int, container corev1.Container) *v1.PyTorchJob {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}
	roles := map[v1.ReplicaType]*v1.ReplicaSpec{v1.Master: {Replicas: new(int32(1)), Template: template}}
	if size > 1 {
		roles[v1.Worker] = &v1.ReplicaSpec{Replicas: new(int32(size - 1)), Template: template}
	}
	return &v1.PyTorchJob{ObjectMeta: named(namespace, name), Spec: v1.PyTorchJobSpec{PyTorchReplicaSpecs: roles}}
}

func podName(job string, rank int) string {
	if rank == 0 {
		return job + "-master-0"
	}
	return fmt.Sprintf("%s-worker-%d", job, rank-1)
}

// createAll creates count objects, 32 at a time.
func (s *server) createAll(ctx context.Context, count int, object func(name string) client.Object) error {
	errs := make([]error, count)
	workqueue.ParallelizeUntil(ctx, 32, count, func(i int) {
		errs[i] = s.client.Create(ctx, object(fmt.Sprintf("n%d", i)))
	})
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *server) createPods(ctx context.Context, namespace string, count int, model *corev1.Pod) error {
	return s.createAll(ctx, count, func(name string) client.Object {
		pod := model.DeepCopy()
		pod.Namespace, pod.Name = namespace, name
		return pod
	})
}

// copyWorker keeps a Worker pod of tutti's, for the plain client to make copies of.
func (s *server) copyWorker(ctx context.Context, _ operator) error {
	namespace, err := s.namespace(ctx)
	if err != nil {
		return err
	}
	if _, err := s.timeStartIn(ctx, tutti, namespace, 1, 8); err != nil {
		return err
	}
	var pod corev1.Pod
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: podName("n0", 1)}, &pod); err != nil {
		return err
	}
	s.worker = &corev1.Pod{Spec: pod.Spec}
	s.worker.Labels, s.worker.Annotations, s.worker.OwnerReferences = pod.Labels, pod.Annotations, pod.OwnerReferences
	return nil
}

// arrivals notes when a namespace's pods and Services appear.
type arrivals struct {
	mu    sync.Mutex
	count map[schema.GroupVersionResource]int
	last  time.Time
	// first is closed when the first pod has appeared.
	first chan struct{}
}

// watch follows a namespace until the context ends. Informers resume the watches that the server drops in a burst.
func (s *server) watch(ctx context.Context, namespace string) (*arrivals, error) {
	a := &arrivals{count: map[schema.GroupVersionResource]int{}, first: make(chan struct{})}
	factory := metadatainformer.NewFilteredSharedInformerFactory(s.metadata, 0, namespace, nil)
	for _, kind := range []schema.GroupVersionResource{pods, services} {
		_, err := factory.ForResource(kind).
			Informer().
			AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) {
				a.mu.Lock()
				defer a.mu.Unlock()
				a.count[kind]++
				a.last = time.Now()
				if kind == pods && a.count[kind] == 1 {
					close(a.first)
				}
			}})
		if err != nil {
			return nil, err
		}
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return a, ctx.Err()
}

// complete returns the time of the last arrival. The operators make different numbers of Services,
// so it waits for the least that will do, and then for a second in which nothing more arrives.
func (a *arrivals) complete(ctx context.Context, podCount, leastServices int) (last time.Time, err error) {
	err = poll(ctx, func(context.Context) (bool, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.count[pods] > podCount {
			return false, fmt.Errorf("%d pods were made instead of %d", a.count[pods], podCount)
		}
		last = a.last
		return a.count[pods] == podCount && a.count[services] >= leastServices && time.Since(last) > time.Second, nil
	})
	return last, err
}

// launch is a set of jobs that has been submitted.
type launch struct {
	*arrivals
	began         time.Time
	pods          int
	leastServices int
}

// submit creates count jobs of size replicas each, or for the plain client only their pods.
func (s *server) submit(ctx context.Context, who, namespace string, seen *arrivals, count, size int) (launch, error) {
	l := launch{arrivals: seen, began: time.Now(), pods: count * size}
	switch who {
	case plainSame:
		return l, s.createPods(ctx, namespace, l.pods, s.worker)
	case plainBare:
		return l, s.createPods(ctx, namespace, l.pods, barePod)
	case tutti:
		l.leastServices = count
	default:
		l.leastServices = l.pods
	}
	return l, s.createAll(ctx, count, func(name string) client.Object { return newJob(namespace, name, size, trainer) })
}

// seconds waits for the launch, and returns how long it took.
func (l launch) seconds(ctx context.Context) (float64, error) {
	last, err := l.complete(ctx, l.pods, l.leastServices)
	return last.Sub(l.began).Seconds(), err
}

// timeStart returns the seconds from submitting jobs in a new namespace until all their pods and Services exist.
func (s *server) timeStart(ctx context.Context, who string, count, size int) (float64, error) {
	namespace, err := s.namespace(ctx)
	if err != nil {
		return 0, err
	}
	return s.timeStartIn(ctx, who, namespace, count, size)
}

func (s *server) timeStartIn(ctx context.Context, who, namespace string, count, size int) (float64, error) {
	ctx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	seen, err := s.watch(ctx, namespace)
	if err != nil {
		return 0, err
	}
	l, err := s.submit(ctx, who, namespace, seen, count, size)
	if err != nil {
		return 0, err
	}
	return l.seconds(ctx)
}
