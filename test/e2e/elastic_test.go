//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "tutti.dev/tutti/api/v1"
)

// startElastic starts two Workers of at most three, which train for as long as attempt 0 lasts.
func startElastic(s space) {
	job := newJob("elastic", 0, 2, torchrun(s.T, "allreduce.py", "endless"))
	job.Spec.NprocPerNode = new("1")
	job.Spec.ElasticPolicy = &v1.ElasticPolicy{
		MinReplicas: new(int32(2)), MaxReplicas: new(int32(3)), MaxRestarts: new(int32(20)),
		RDZVConf: []v1.RDZVConf{{Key: "last_call_timeout", Value: "2"}},
	}
	s.create(job)
	s.awaitWorld(2)
}

// awaitWorld waits until the latest step of Worker 0 was taken by this many ranks.
func (s space) awaitWorld(size int) {
	s.Helper()
	want := fmt.Sprintf("%d ranks sum to %d\n", size, size*(size+1)/2)
	eventually(s.T, func() error {
		log := s.awaitLog("elastic-worker-0")
		return expect(strings.HasSuffix(log, want), "the log does not end with %q", want)
	})
}

func TestElasticJobGrowsWithoutRestart(t *testing.T) {
	s := parallelSpace(t)
	startElastic(s)

	s.kubectl("scale", "pytorchjob/elastic", "--replicas", "3")
	s.awaitWorld(3)
	s.checkCounters(s.awaitAttempt("elastic", 0), counters{})
	s.checkPods("elastic-worker-0@0", "elastic-worker-1@0", "elastic-worker-2@0")
}

func TestElasticJobShrinksAndOutlivesItsStore(t *testing.T) {
	needFull(t)
	s := parallelSpace(t)
	startElastic(s)
	s.kubectl("scale", "pytorchjob/elastic", "--replicas", "3")
	s.awaitWorld(3)

	s.kubectl("scale", "pytorchjob/elastic", "--replicas", "2")
	s.awaitGone("elastic-worker-2", &corev1.Pod{})
	s.awaitWorld(2)
	s.checkCounters(s.awaitAttempt("elastic", 0), counters{})

	s.kubectl("delete", "pod", "elastic-worker-0", "--wait=false")
	s.checkCounters(s.await("elastic", v1.JobSucceeded), counters{Attempt: 1, Restarts: 1})
	s.awaitLog("elastic-worker-0", "attempt 1: 2 ranks sum to 3")
}
