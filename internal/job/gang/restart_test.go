package gang

import (
	"slices"
	"testing"
	"time"

	v1 "tutti.dev/tutti/api/v1"
)

const (
	master  = "j-master-0"
	worker0 = "j-worker-0"
	worker1 = "j-worker-1"
	worker2 = "j-worker-2"
)

var independent = annotate(v1.AnnotationRestartScope, "replica")

func TestWhatAFailureLeadsTo(t *testing.T) {
	exit := func(name string, code int32) func(*world) { return func(w *world) { w.exit(name, code) } }
	evict := func(w *world) { w.replica(worker1).Disrupted = true }
	vanish := func(w *world) { w.drop(worker1) }
	crashAll := func(w *world) {
		for _, o := range w.observed {
			w.exit(o.Name, 1)
		}
	}
	revive := func(code int32) func(*world) {
		return func(w *world) { o := w.replica(worker1); o.Restarts, o.ExitCode = o.Restarts+1, &code }
	}
	tests := map[string]struct {
		job     *v1.PyTorchJob
		event   func(*world)
		want    string
		started int
	}{
		"one crash restarts all":   {newJob(1, 3), exit(worker1, 1), "Running 1/1/1", 4},
		"eight crashes count once": {newJob(1, 7, backoffLimit(3)), crashAll, "Running 1/1/1", 8},
		"limit 0":                  {newJob(1, 2, backoffLimit(0)), exit(worker1, 1), "Failed 0/0/0", 0},
		"eviction is free":         {newJob(1, 2, backoffLimit(0)), evict, "Running 1/1/0", 3},
		"vanishing is free":        {newJob(1, 2, backoffLimit(0)), vanish, "Running 1/1/0", 3},
		"Never":                    {newJob(1, 2, policy(v1.RestartNever)), exit(worker1, 137), "Failed 0/0/0", 0},
		"Never, evicted":           {newJob(1, 2, policy(v1.RestartNever)), evict, "Failed 0/0/0", 0},
		"ExitCode, error":          {newJob(1, 2, policy(v1.RestartExitCode)), exit(worker1, 127), "Failed 0/0/0", 0},
		"ExitCode, signal": {
			newJob(1, 2, policy(v1.RestartExitCode)),
			exit(worker1, 128),
			"Running 1/1/1",
			3,
		},
		"a worker may end early":     {newJob(1, 2), exit(worker1, 0), "Running 0/0/0", 0},
		"opted out":                  {newJob(1, 2, independent), exit(worker1, 1), "Running 0/1/1", 1},
		"opted out, vanished":        {newJob(1, 2, independent), vanish, "Running 0/0/0", 1},
		"opted out, revived":         {newJob(1, 2, independent), revive(1), "Running 0/1/1", 0},
		"revived in a gang":          {newJob(1, 2), revive(1), "Running 1/1/1", 3},
		"revived after a clean exit": {newJob(1, 2, policy(v1.RestartAlways)), revive(0), "Running 0/0/0", 0},
		"elastic member":             {newJob(0, 3, elastic(2, 3)), exit(worker2, 1), "Running 0/1/1", 1},
		"elastic store":              {newJob(0, 3, elastic(2, 3)), exit(worker0, 1), "Running 1/1/1", 3},
		"elastic, Never": {
			newJob(0, 3, elastic(2, 3), policy(v1.RestartNever)), exit(worker2, 1), "Failed 0/0/0", 0},
		"elastic with etcd, all lost": {newJob(0, 3, elastic(2, 3), func(j *v1.PyTorchJob) {
			j.Spec.ElasticPolicy.RDZVBackend = new(v1.BackendETCD)
		}), crashAll, "Running 1/1/1", 3},
		"ExitCode judges the cause, not its peers": {newJob(1, 2, policy(v1.RestartExitCode)), func(w *world) {
			w.exit(worker1, 137)
			crashAll(w)
		}, "Running 1/1/1", 3},
		"permanent": {newJob(1, 2), func(w *world) {
			w.exit(worker1, 1)
			w.replica(worker1).Permanent = true
		}, "Failed 0/0/0", 0},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			w := running(t, tc.job)
			w.started = 100
			tc.event(w)
			w.settle()
			w.expect(tc.want)
			if got := w.started - 100; got != tc.started {
				t.Errorf("started %d replicas, want %d", got, tc.started)
			}
			if w.last.Finished() && slices.ContainsFunc(w.observed, Observed.Alive) {
				t.Error("a replica outlived the job")
			}
		})
	}
}

func TestAStragglerHoldsBackTheNextAttempt(t *testing.T) {
	w := running(t, newJob(1, 2))
	w.exit(worker1, 1)
	w.decide()
	w.drop(master, worker1)
	w.pass(time.Hour)
	if d := w.decide(); len(d.Start) > 0 || !slices.Equal(d.Remove, []string{worker0}) {
		t.Fatalf("%+v", d)
	}
	w.expect("Restarting 1/1/1")
}

func TestTheFailedReplicasStayAtTheLimit(t *testing.T) {
	w := running(t, newJob(1, 1, backoffLimit(2)))
	for range 3 {
		w.exit(worker0, 1)
		w.settle()
	}
	w.expect("Failed 2/2/2")
	if w.last.State.Reason != ReasonBackoffLimit || len(w.observed) != 2 {
		t.Errorf("the reason is %s, and %d records remain", w.last.State.Reason, len(w.observed))
	}
}

func TestTheFirstFailureIsNamed(t *testing.T) {
	w := running(t, newJob(1, 3, policy(v1.RestartNever)))
	w.exit(worker0, 1)
	w.exit(worker1, 137)
	o := w.replica(worker1)
	o.Reason, o.Node, o.Message = "OOMKilled", "n2", "loading"
	w.pass(time.Second)
	w.exit(master, 139)
	s := w.decide().State
	want := "j-worker-1 on node n2 exited with code 137 (OOMKilled), and the Worker's restartPolicy is Never"
	if s.Message != want || s.Failure.Rank != 2 || s.Failure.Message != "loading" {
		t.Errorf("%s: %+v", s.Message, s.Failure)
	}
}

func TestAReplicaThatOnlyLostItsPeerIsNotBlamed(t *testing.T) {
	w := running(t, newJob(1, 1))
	w.exit(master, 1)
	w.replica(master).Message = "RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [10.0.0.2]:41"
	w.pass(time.Second)
	w.exit(worker0, 1)
	if f := w.decide().State.Failure; f.Replica != worker0 {
		t.Errorf("%+v", f)
	}
}

func TestADeadNodeFoundLateGivesTheRetryBack(t *testing.T) {
	w := running(t, newJob(1, 2))
	w.exit(master, 1)
	w.decide()
	w.expect("Restarting 1/1/1")
	w.replica(worker1).Unreachable = true
	w.decide()
	w.settle()
	w.expect("Running 1/1/0")
	if f := w.last.State.Failure; f.Replica != worker1 || f.Attempt != 0 {
		t.Errorf("%+v", f)
	}
}

func TestAReplicaLostBeforeItBeganCostsNothing(t *testing.T) {
	w := &world{T: t, job: newJob(1, 1, policy(v1.RestartNever)), now: time.Unix(1e9, 0)}
	w.decide()
	o := w.replica(worker0)
	o.Phase, o.Disrupted = Pending, true
	w.settle()
	w.expect("Running 0/0/0")
	if w.started != 3 {
		t.Errorf("started %d replicas, want 3", w.started)
	}
}

func TestResize(t *testing.T) {
	scale := func(w *world, n int32) { w.job.Spec.PyTorchReplicaSpecs[v1.Worker].Replicas = &n }

	w := running(t, newJob(1, 2, backoffLimit(0)))
	scale(w, 3)
	w.settle()
	w.expect("Running 1/0/0")

	w = running(t, newJob(0, 3, elastic(2, 3), backoffLimit(0)))
	scale(w, 2)
	w.decide()
	scale(w, 3)
	w.exit(worker2, 143)
	w.settle()
	w.expect("Running 0/0/0")
	w.exit(worker0, 1)
	w.settle()
	w.expect("Running 1/1/0")
	w.exit(worker0, 1)
	w.settle()
	w.expect("Failed 1/1/0")
}

func TestSilenceIsAFailure(t *testing.T) {
	w := running(t, newJob(1, 2, annotate(v1.AnnotationStallTimeout, "1m")))
	w.pass(time.Hour)
	w.decide()
	w.expect("Running 0/0/0")
	for name, ago := range map[string]time.Duration{master: 10, worker0: 20, worker1: 30} {
		w.replica(name).LastOutput = w.now.Add(-ago * time.Second)
	}
	if wait := w.decide().RecheckAt.Sub(w.now); wait != 50*time.Second {
		t.Fatalf("recheck in %s", wait)
	}
	w.pass(50 * time.Second)
	w.settle()
	w.expect("Running 1/1/1")
	if f := w.last.State.Failure; f.Replica != worker1 || f.Reason != "Stalled" {
		t.Errorf("%+v", f)
	}
}
