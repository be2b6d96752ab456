package operator

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

// cacheLag is how long a write may take to show in the cache before it is made again.
const cacheLag = 5 * time.Second

// memory caches state between two reconciles of a job. Losing it costs a few requests and changes no outcome:
// everything that matters is in the job's status and in its pods.
type memory struct {
	uid types.UID
	// job and pods are the results of our own writes, until the cache has them.
	job  *v1.PyTorchJob
	pods map[string]writtenPod
	// asked holds the time of each recent request, by a key that describes it.
	asked map[string]time.Time

	// refusals is keyed by kind.
	refusals map[string]refusal

	// failureSeen is when the failure that is now settling was first seen.
	failureSeen time.Time
	// unreported is since when the stored status has been out of date.
	unreported time.Time
	// newPods and newServices have been created and not yet announced in an event.
	newPods, newServices []string
	// advised is the generation whose warnings have been given.
	advised int64
	// templateHashes are those of the generation hashed.
	templateHashes map[string]string
	hashed         int64

	// nodes, by name, and output and logTails, by pod UID, hold what has been read from beyond the cache.
	nodes    map[string]nodeCheck
	output   map[string]time.Time
	logTails map[string]string
}

type writtenPod struct {
	*corev1.Pod
	at time.Time
}

func (c *controller) recall(job *v1.PyTorchJob) *memory {
	key := client.ObjectKeyFromObject(job)
	if m, ok := c.memories.Load(key); ok && m.(*memory).uid == job.UID {
		return m.(*memory)
	}
	m := &memory{uid: job.UID, pods: map[string]writtenPod{}, asked: map[string]time.Time{}}
	c.memories.Store(key, m)
	expectRestarts(job.Namespace)
	return m
}

func (m *memory) newest(cached *v1.PyTorchJob) *v1.PyTorchJob {
	if m.job != nil && version(m.job) > version(cached) {
		return m.job
	}
	m.job = nil
	return cached
}

// due reports whether the request that key describes has not been made lately, and notes that it is made now.
func (p *pass) due(key string) bool {
	if at, ok := p.memory.asked[key]; ok && !p.reached(at.Add(cacheLag)) {
		return false
	}
	p.memory.asked[key] = p.now
	return true
}
