package gang

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	v1 "tutti.dev/tutti/api/v1"
)

func TestSuccess(t *testing.T) {
	needAll := annotate(v1.AnnotationSuccessPolicy, "all")
	for name, tc := range map[string]struct {
		job   *v1.PyTorchJob
		exits []string
		want  v1.Stage
	}{
		"the Master decides":   {newJob(1, 1), []string{master}, v1.StageFinishing},
		"all have ended":       {newJob(1, 1), []string{master, worker0}, v1.StageSucceeded},
		"one of two Workers":   {newJob(0, 2), []string{worker0}, v1.StageRunning},
		"both Workers":         {newJob(0, 2), []string{worker0, worker1}, v1.StageSucceeded},
		"any elastic Worker":   {newJob(0, 2, elastic(1, 2)), []string{worker1}, v1.StageFinishing},
		"elastic with Master":  {newJob(1, 2, elastic(1, 3)), []string{worker1}, v1.StageRunning},
		"all needed, one done": {newJob(1, 1, needAll), []string{master}, v1.StageRunning},
		"all needed, all done": {newJob(1, 1, needAll), []string{master, worker0}, v1.StageSucceeded},
	} {
		w := running(t, tc.job)
		for _, name := range tc.exits {
			w.exit(name, 0)
		}
		if got := w.decide().State.Stage; got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestWorkersGetTimeAndAreStoppedBeforeSuccess(t *testing.T) {
	w := running(t, newJob(1, 2, policy(v1.RestartNever)))
	w.exit(master, 0)
	w.replica(master).Lingering = true
	w.exit(worker1, 1)
	d := w.decide()
	if !slices.Equal(d.Stop, []string{master}) || d.RecheckAt.Sub(w.now) != 30*time.Second {
		t.Fatalf("%+v", d)
	}
	w.exit(master, 0)
	w.now = d.RecheckAt
	if d = w.decide(); !slices.Equal(d.Stop, []string{worker0}) {
		t.Fatalf("%+v", d)
	}
	w.expect("Finishing 0/0/0")
	// A Worker that never stops does not hold the result back for ever.
	w.now = d.RecheckAt
	w.decide()
	w.expect("Succeeded 0/0/0")
}

func TestDeadlineAndSuspension(t *testing.T) {
	w := running(t, newJob(1, 1, func(j *v1.PyTorchJob) { j.Spec.RunPolicy.ActiveDeadlineSeconds = new(int64(60)) }))
	w.pass(50 * time.Second)
	w.job.Spec.RunPolicy.Suspend = new(true)
	w.decide()
	w.exit(master, 0)
	w.pass(time.Hour)
	w.settle()
	w.expect("Suspended 1/0/0")
	w.job.Spec.RunPolicy.Suspend = new(false)
	w.settle()
	w.expect("Running 1/0/0")
	if wait := w.last.RecheckAt.Sub(w.now); wait != time.Minute {
		t.Fatalf("recheck in %s", wait)
	}
	w.pass(time.Minute)
	if d := w.decide(); d.State.Reason != ReasonDeadlineExceeded || len(d.Stop) != 2 {
		t.Fatalf("%+v", d)
	}
}

func TestStartTimeout(t *testing.T) {
	w := &world{T: t, job: newJob(1, 1, annotate(v1.AnnotationStartTimeout, "5m")), now: time.Unix(1e9, 0)}
	w.decide()
	w.replica(worker0).Phase = Pending
	w.now = w.decide().RecheckAt
	if s := w.decide().State; s.Reason != ReasonStartTimeout || w.now != time.Unix(1e9+300, 0) {
		t.Fatalf("%+v", s)
	}
}

func TestReplicasThatAlreadyRunAreAdopted(t *testing.T) {
	w := &world{T: t, job: newJob(1, 1), now: time.Unix(1e9, 0), observed: []Observed{
		{Name: master, Phase: Running, Attempt: 2}, {Name: worker0, Phase: Running, Attempt: 2, Restarts: 4},
	}}
	w.settle()
	w.expect("Running 2/0/0")
}

// TestInvariantsUnderRandomEvents lets faults, edits and slow removals interleave freely.
func TestInvariantsUnderRandomEvents(t *testing.T) {
	ends := map[v1.Stage]int{}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := random.Int32N(5)
		kind := []edit{policy(v1.RestartOnFailure), policy(v1.RestartExitCode), independent, elastic(1, 4)}[seed%4]
		w := running(t, newJob(random.Int32N(2), 1+random.Int32N(3), kind, backoffLimit(limit)))
		for range 80 {
			disturb(w, random)
			before, observed := w.last, slices.Clone(w.observed)
			after := w.decide()
			check := func(ok bool, what string) {
				if !ok {
					t.Fatalf("seed %d: %s\nbefore %+v\nobserved %+v\nafter %+v", seed, what, before, observed, after)
				}
			}
			s := after.State
			check(s.Attempt >= before.State.Attempt && s.Restarts >= before.State.Restarts, "a counter fell")
			check(s.Retries >= 0 && s.Retries <= min(limit, s.Restarts), "retries are out of bounds")
			check(!before.Finished() || s.Stage == before.State.Stage && len(after.Start) == 0, "the end was not final")
			check(after.RecheckAt.IsZero() || after.RecheckAt.After(w.now), "the recheck is not in the future")
			for _, o := range observed {
				for _, r := range after.Start {
					check(o.Attempt == s.Attempt && o.Name != r.Name, "replicas overlap")
				}
			}
			// A caller that crashes after storing the state must be told the same again.
			again := Decide(w.job, observed, s, w.now)
			check(cmp.Equal(after, again, cmpopts.EquateEmpty()), "not repeatable")
		}
		ends[w.last.State.Stage]++
	}
	if ends[v1.StageSucceeded] == 0 || ends[v1.StageFailed] == 0 || ends[v1.StageRunning] == 0 {
		t.Errorf("the events are too one-sided: %v", ends)
	}
}

func disturb(w *world, random *rand.Rand) {
	w.pass(time.Duration(random.IntN(5000)) * time.Millisecond)
	for _, name := range w.last.Remove {
		if random.IntN(2) == 0 {
			w.drop(name)
		}
	}
	event := random.IntN(100)
	switch {
	case event < 4:
		w.job.Spec.RunPolicy.Suspend = new(event == 0)
	case event < 7:
		w.job.Spec.PyTorchReplicaSpecs[v1.Worker].Replicas = new(1 + random.Int32N(4))
	case event < 20 && len(w.observed) > 0:
		o := &w.observed[random.IntN(len(w.observed))]
		switch event {
		case 7:
			w.exit(o.Name, 0)
		case 8:
			w.exit(o.Name, 1)
		case 9, 10, 11:
			w.exit(o.Name, 137)
		case 12, 13:
			o.Disrupted = true
		case 14, 15:
			o.Unreachable = true
		case 16:
			o.Restarts++
		default:
			w.drop(o.Name)
		}
	}
}

func TestAQuickMasterLeavesStartingWorkersTheirTime(t *testing.T) {
	w := running(t, newJob(1, 2))
	w.replica(worker0).Phase, w.replica(worker0).Node = Pending, "n1"
	w.replica(worker1).Phase = Pending
	w.exit(master, 0)
	if d := w.decide(); d.Finished() || !slices.Equal(d.Stop, []string{worker1}) {
		t.Fatalf("%+v", d)
	}
}
