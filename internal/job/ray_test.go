package job

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tutti.dev/tutti/internal/recipe"
)

// A resumed run's plan is written from RayPlan, and read by the driver that the run began with.
func TestAStoredPlanGainsNoFieldOnItsWayBackToItsDriver(t *testing.T) {
	const stored = `{"uid": "u", "replicas": ["old-master-0"], "command": ["python3"], "procs": 1, "cpus": 1, "gpus": 1,
		"start_seconds": 10, "launch": 0}`
	var plan RayPlan
	var got, want map[string]any
	j, err := FromRecipe("old", &recipe.Recipe{Placement: recipe.Placement{Nodes: 1, GPUs: new(1)}})
	if err != nil || json.Unmarshal([]byte(stored), &plan) != nil || json.Unmarshal([]byte(stored), &want) != nil {
		t.Fatal(err)
	}
	plan.Shape(j)
	plan.Command = plan.Command[:1]
	if err := json.Unmarshal([]byte(plan.String()), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("a new field must be omitempty, and be set only when a run is first planned:\n%s", diff)
	}
}
