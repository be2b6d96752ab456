package launch

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

func TestRunsOfOneRecipeGetTheirOwnNamesAndOutput(t *testing.T) {
	isolate(t)
	same := start{quiet, sft(t, "trial.yaml", "tutti: {env: {SEEN: /dev/null}}")}
	var names, outputs []string
	for _, r := range startTogether(t, same, same, same) {
		status := wait(t, r)
		names = append(names, status.Name)
		outputs = append(outputs, status.OutputDir)
	}
	slices.Sort(names)
	slices.Sort(outputs)
	if !slices.Equal(names, []string{"trial", "trial-2", "trial-3"}) || len(slices.Compact(outputs)) != 3 {
		t.Errorf("the runs are %v, in %v", names, outputs)
	}
}

func TestAnAttachedRunOutlivesItsHandleAndTheNextStart(t *testing.T) {
	isolate(t)
	where := quiet
	where.Attached = true
	waiting := start{where, manifest(t, "job.yaml", "until [ -e go ]; do sleep 0.05; done", "")}
	startTogether(t, waiting)
	startTogether(t, waiting)
	runtime.GC()
	write(t, "go", "")
	for _, name := range []string{"demo", "demo-2"} {
		r, err := quiet.Open(t.Context(), name)
		must(t, err)
		status := wait(t, r)
		if status.State != run.Succeeded {
			t.Errorf("%s is %s", name, status.State)
		}
	}
}

func TestADryRunPrintsEachTargetsJobAndMakesNothing(t *testing.T) {
	home := isolate(t)
	request := sft(t, "trial.yaml", "")
	ray := newDashboard(t)
	for _, c := range []struct{ on, address, job, rows string }{
		{"local", "", "kind: PyTorchJob", "/rows.jsonl"},
		{"k8s", "", "kind: PyTorchJob", "/mnt/tutti/uploads/"},
		{"ray", "", "kind: RayJob", "/mnt/tutti/uploads/"},
		{"ray", ray.URL, "submission_id: trial", ""},
	} {
		where := quiet
		where.On, where.RayAddress = c.on, c.address
		printout, err := DryRun(t.Context(), where, request)
		must(t, err)
		text, err := kubejob.YAML(printout.Documents)
		must(t, err)
		if !strings.Contains(string(text), c.job) || !strings.Contains(string(text), c.rows) {
			t.Errorf("--on %s %s lacks %q or %q", c.on, c.address, c.job, c.rows)
		}
	}
	ray.Close()
	made, err := os.ReadDir(home)
	if err != nil || len(made) > 0 || len(ray.tokens) > 0 {
		t.Errorf("it made %v (%v), and called Ray with %v", made, err, ray.tokens)
	}
}

func TestMistakesAreMarkedAndThoseInFilesComeFirst(t *testing.T) {
	isolate(t)
	good, bad := sft(t, "good.yaml", ""), sft(t, "bad.yaml", "learning_rate: fast")
	for _, c := range []struct {
		on      string
		request spec.Request
		want    string
	}{
		{"slurm", good, "expected local, k8s or ray"},
		{"k8s", bad, "learning_rate"},
		{"k8s", good, "no cluster is configured"},
		{"ray", good, "name a running Ray cluster"},
		{"local", spec.Request{Files: good.Files, Name: "Bad"}, "try bad"},
		{"local", spec.Request{Files: good.Files, Volumes: []string{"a=/b"}}, "--volume is for manifests"},
		{"local", spec.Request{Files: good.Files, ScriptArgs: []string{"x"}}, "are for a Python script"},
	} {
		where := quiet
		where.On = c.on
		_, err := Start(t.Context(), where, c.request)
		if !errors.As(err, &target.UsageError{}) || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("--on %s %+v gives %v, want a mistake with %q", c.on, c.request, err, c.want)
		}
	}
}

func TestInspectFallsBackOnThePathsOfAPod(t *testing.T) {
	isolate(t)
	request := sft(t, "trial.yaml", "")
	here, err := Inspect(t.Context(), quiet, request)
	if err != nil || here.InPods {
		t.Fatalf("a recipe of this machine: in pods %v, %v", here.InPods, err)
	}
	request.Set = []string{"dataset_name=/mnt/in/rows.jsonl"}
	if _, err := Inspect(t.Context(), quiet, request); err == nil {
		t.Fatal("missing data was accepted")
	}
	request.Volumes = []string{"input=/mnt/in"}
	there, err := Inspect(t.Context(), quiet, request)
	must(t, err)
	r, err := there.Job.Recipe()
	must(t, err)
	if !there.InPods || !slices.Equal(r.Data.Train.Files, []string{"pvc://input/rows.jsonl"}) {
		t.Errorf("in pods %v, with the data %v", there.InPods, r.Data.Train.Files)
	}
}
