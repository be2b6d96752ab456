package gang

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "tutti.dev/tutti/api/v1"
)

// world plays the caller of Decide. Replicas start at once, and go only when the test lets them.
type world struct {
	*testing.T
	job      *v1.PyTorchJob
	observed []Observed
	last     Decision
	now      time.Time
	started  int
}

// running returns a world in which the job has started.
func running(t *testing.T, job *v1.PyTorchJob) *world {
	w := &world{T: t, job: job, now: time.Unix(1_800_000_000, 0)}
	w.settle()
	return w
}

// decide calls Decide once, with a state that has been through storage, and obeys Start.
func (w *world) decide() Decision {
	w.Helper()
	var state v1.GangStatus
	stored, err := json.Marshal(w.last.State)
	if err == nil {
		err = json.Unmarshal(stored, &state)
	}
	if err != nil {
		w.Fatal(err)
	}
	w.last = Decide(w.job, w.observed, state, w.now)
	for _, r := range w.last.Start {
		w.started++
		w.observed = append(w.observed, Observed{
			Name: r.Name, ID: fmt.Sprint(w.started), Attempt: w.last.State.Attempt, Phase: Running,
		})
	}
	return w.last
}

// settle obeys every decision, and sits out back-offs, until nothing is left to do.
func (w *world) settle() {
	w.Helper()
	for range 20 {
		d := w.decide()
		w.drop(d.Remove...)
		for _, name := range d.Stop {
			w.exit(name, 143)
		}
		if len(d.Start)+len(d.Remove)+len(d.Stop) > 0 {
			continue
		}
		if d.Finished() || !d.State.NotBefore.After(w.now) {
			return
		}
		w.now = d.State.NotBefore.Time
	}
	w.Fatalf("never settled: %+v", w.last)
}

func (w *world) replica(name string) *Observed {
	w.Helper()
	i := slices.IndexFunc(w.observed, func(o Observed) bool { return o.Name == name })
	if i < 0 {
		w.Fatalf("no replica %s", name)
	}
	return &w.observed[i]
}

func (w *world) exit(name string, code int32) {
	w.Helper()
	o := w.replica(name)
	o.Lingering = false
	if o.Phase == Succeeded || o.Phase == Failed {
		return
	}
	o.Phase, o.ExitCode, o.FinishedAt = Failed, &code, w.now
	if code == 0 {
		o.Phase = Succeeded
	}
}

func (w *world) drop(names ...string) {
	w.observed = slices.DeleteFunc(w.observed, func(o Observed) bool { return slices.Contains(names, o.Name) })
}

func (w *world) pass(d time.Duration) { w.now = w.now.Add(d) }

// expect compares "stage attempt/restarts/retries".
func (w *world) expect(want string) {
	w.Helper()
	s := w.last.State
	if got := fmt.Sprintf("%s %d/%d/%d", s.Stage, s.Attempt, s.Restarts, s.Retries); got != want {
		w.Fatalf("got %s (%s), want %s", got, s.Message, want)
	}
}
