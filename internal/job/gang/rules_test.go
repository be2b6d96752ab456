package gang

import (
	"encoding/json"
	"math"
	"os"
	"strconv"
	"testing"
	"time"

	v1 "tutti.dev/tutti/api/v1"
)

// readCases reads cases that the agent and the driver on Ray pass too, in trainer/tests/test_rules.py.
func readCases[T any](t *testing.T, name, key string) []T {
	t.Helper()
	text, err := os.ReadFile("../../../trainer/tests/rules/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	var file map[string]json.RawMessage
	if err := json.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	var cases []T
	if err := json.Unmarshal(file[key], &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%s has no %s: %v", name, key, err)
	}
	return cases
}

// underAgent returns the job of a run that has tutti.max_restarts.
func underAgent(maxRestarts int32) *v1.PyTorchJob {
	if maxRestarts == 0 {
		return newJob(1, 1, policy(v1.RestartNever))
	}
	return newJob(1, 1, policy(v1.RestartExitCode), backoffLimit(maxRestarts))
}

func TestTheBudget(t *testing.T) {
	type budget struct {
		Name        string
		MaxRestarts int32 `json:"max_restarts"`
		Incidents   []string
	}
	for _, c := range readCases[budget](t, "restarts", "budgets") {
		w := running(t, underAgent(c.MaxRestarts))
		for i, incident := range c.Incidents {
			if incident == "lost" {
				w.replica(worker0).Unreachable = true
			} else {
				w.exit(worker0, 137)
			}
			w.settle()
			if w.last.Finished() != (i == len(c.Incidents)-1) {
				t.Errorf("%s: after incident %d the job is %s", c.Name, i, w.last.State.Stage)
			}
		}
	}
}

func TestTheBackoff(t *testing.T) {
	type restart struct {
		Ran   int64 `json:"ran_seconds"`
		Waits int64 `json:"waits_seconds"`
	}
	w := running(t, underAgent(100))
	for i, c := range readCases[restart](t, "restarts", "backoffs") {
		w.pass(time.Duration(c.Ran) * time.Second)
		failedAt := w.now
		w.exit(worker0, 137)
		w.settle()
		waited := w.now.Sub(failedAt)
		if waited != time.Duration(c.Waits)*time.Second {
			t.Errorf("restart %d came after %s, want %d s", i, waited, c.Waits)
		}
	}
}

func TestAReplicaIsToldItsPlace(t *testing.T) {
	type place struct {
		Name           string
		Nodes, Attempt int32
		Procs, Node    int
		Grace          float64 `json:"grace_seconds"`
		Own, Want      map[string]string
	}
	for _, c := range readCases[place](t, "rank_variables", "cases") {
		job := newJob(1, c.Nodes-1, procs(strconv.Itoa(c.Procs)), eachRole(func(s *v1.ReplicaSpec) {
			s.Template.Spec.TerminationGracePeriodSeconds = new(int64(math.Ceil(c.Grace)))
		}))
		for name, value := range c.Own {
			ownEnv(name, value)(job)
		}
		added := envOf(job, c.Node, Launch{Attempt: c.Attempt})
		for name, want := range c.Want {
			got, wins := added[name]
			if !wins {
				got = c.Own[name]
			}
			if got != want {
				t.Errorf("%s: %s is %q, want %q", c.Name, name, got, want)
			}
		}
	}
}
