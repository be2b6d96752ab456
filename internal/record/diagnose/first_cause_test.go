package diagnose

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"tutti.dev/tutti/internal/k8s/fabric"
	"tutti.dev/tutti/internal/record/run"
)

// firstCauses holds cases that the agent passes too, in trainer/tests/test_rules.py.
type firstCauses struct {
	Cases []struct {
		Name, Reason, Message string
		Lines                 []string
		ExitCode              int `json:"exit_code"`
	}
	Consequences map[string]bool
	NoRDMA       map[string]bool `json:"no_rdma"`
}

func readFirstCauses(t *testing.T) (file firstCauses) {
	t.Helper()
	text, err := os.ReadFile("../../../trainer/tests/rules/first_cause.json")
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil || len(file.Cases) == 0 || len(file.Consequences) == 0 || len(file.NoRDMA) == 0 {
		t.Fatal("cannot read the cases:", err)
	}
	return file
}

func TestTheFirstCause(t *testing.T) {
	for _, c := range readFirstCauses(t).Cases {
		w := NewLogScanner()
		for _, line := range c.Lines {
			w.Scan(5, line)
		}
		w.Scan(4, "[rank4]: RuntimeError: Connection closed by peer")
		w.Scan(Launcher, "Root Cause (first observed failure):")
		w.Scan(Launcher, "  rank      : 5 (local_rank: 1)")
		w.Scan(Launcher, fmt.Sprintf("  exitcode  : %d (pid: 7)", c.ExitCode))
		got := w.Explain(1, 1)
		want := Classify(run.Failure{Reason: c.Reason, Message: c.Message})
		if *got.Rank != 5 || got.Reason != want.Reason || got.Message != want.Message {
			t.Errorf("%s: got %s, %s", c.Name, got.Reason, got)
		}
	}
}

func TestConsequencesAreToldFromCauses(t *testing.T) {
	for message, want := range readFirstCauses(t).Consequences {
		if IsConsequence(run.Failure{Message: message}) != want {
			t.Errorf("%q: want %v", message, want)
		}
	}
}

func TestTheLackOfRDMAIsRecognised(t *testing.T) {
	for message, want := range readFirstCauses(t).NoRDMA {
		reason := Classify(run.Failure{Reason: "Exception", Message: message}).Reason
		if (reason == "NoRDMA") != want || fabric.FoundNoRDMA(message) != want {
			t.Errorf("%q: want %v, and its reason is %s", message, want, reason)
		}
	}
}
