package kubejob

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/gang"
)

func everyField() *job.Job {
	return &job.Job{
		Name: "a", Kind: job.KindScript, Nodes: 3, Procs: 2, Image: "example.test/image",
		Resources: job.Resources{GPUs: 2, GPUResource: "amd.com/gpu", MilliCPU: 2500, Memory: 3 << 30},
		Command:   []string{"echo", "$(HOME)", "$$"}, Env: map[string]string{"PRICE": "5$"},
		Folders: []job.Folder{
			{Name: "script", Text: map[string]string{"a.py": "pass"}},
			{Name: "trainer", Binary: map[string][]byte{"a.zip": {0, 255}}},
		},
		Restart: job.RestartIfKilled, MaxRestarts: 7, Grace: time.Minute, StallTimeout: time.Hour,
	}
}

func TestAStoredJobReadsBackAsItWas(t *testing.T) {
	var stored Bundle
	text, err := json.Marshal(From(everyField()))
	if err != nil || json.Unmarshal(text, &stored) != nil {
		t.Fatal(err)
	}
	if word := gang.Container(stored.Job, v1.Worker).Command[1]; word != "$$(HOME)" {
		t.Errorf("Kubernetes would expand %s", word)
	}
	if diff := cmp.Diff(everyField(), stored.Describe()); diff != "" {
		t.Error(diff)
	}
}

func TestAJobAndItsObjectsResizeAlike(t *testing.T) {
	for _, width := range [][2]int{{0, 0}, {1, 0}, {0, 4}, {5, 1}} {
		want, bundle := everyField(), From(everyField())
		if want.ResizeForResume(width[0], width[1]) != nil || bundle.ResizeForResume(width[0], width[1]) != nil {
			t.Fatal("refused", width)
		}
		if diff := cmp.Diff(From(want), bundle); diff != "" || want.Resources.GPUs != want.Procs {
			t.Errorf("%v gives %d GPUs: %s", width, want.Resources.GPUs, diff)
		}
	}
}
