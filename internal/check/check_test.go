package check

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

const llama8B = `{"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192, "torch_dtype": "bfloat16"}`

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func onGPU() recipe.Recipe {
	return recipe.Recipe{
		Format: 1,
		Model:  recipe.Model{Name: "org/model", Dtype: "auto"},
		Data:   recipe.Data{MaxLength: 2048},
		Train:  recipe.Train{BatchSize: 8, Accumulation: 2},
	}
}

func TestIdleHardware(t *testing.T) {
	for _, c := range []struct {
		want   string
		recipe recipe.Recipe
		hardware
	}{
		{"", recipe.Recipe{FSDP: &recipe.FSDP{Hybrid: true}}, hardware{Nodes: 8, Procs: 2, GPU: true}},
		{"idle-hybrid", recipe.Recipe{FSDP: &recipe.FSDP{Hybrid: true}}, hardware{Nodes: 2, Procs: 1}},
		{"idle-gpus", recipe.Recipe{Train: recipe.Train{UseCPU: true}}, hardware{Nodes: 1, Procs: 2}},
		{"idle-gpus", recipe.Recipe{}, hardware{Nodes: 1, Procs: 1, GPU: true}},
	} {
		var report Report
		report.findIdleHardware(&c.recipe, c.hardware, 2)
		got := ""
		for _, f := range report.Findings {
			got += f.Rule
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestWithoutPythonThereIsANote(t *testing.T) {
	for _, name := range []string{"PATH", "TUTTI_CACHE"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv("TUTTI_PYTHON", "")
	r := onGPU()
	r.Model.Name = filepath.Dir(write(t, t.TempDir()+"/config.json", llama8B))
	j, err := job.FromRecipe("test", &r)
	var report Report
	if err = errors.Join(err, report.Estimate(t.Context(), j, Target{GPU: true})); err != nil {
		t.Fatal(err)
	}
	if said := fmt.Sprint(report.Findings); report.Conclude() != nil || !strings.Contains(said, "needs Python 3.11") {
		t.Error(said)
	}
}

func TestBefore(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts Python")
	}
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/org/model/resolve/main/config.json" && r.Header.Get("Authorization") == "Bearer hf_test":
			fmt.Fprint(w, llama8B)
		case strings.HasPrefix(r.URL.Path, "/org/silent/"):
			<-r.Context().Done()
		default:
			http.NotFound(w, r)
		}
	}))
	defer hub.Close()
	cache := t.TempDir()
	for name, value := range map[string]string{"HF_ENDPOINT": hub.URL, "HF_TOKEN": "hf_test", "HF_HUB_CACHE": cache,
		"HF_HUB_OFFLINE": ""} {
		t.Setenv(name, value)
	}
	write(t, cache+"/models--org--cached/refs/main", "abc")
	folder := filepath.Dir(write(t, cache+"/models--org--cached/snapshots/abc/config.json", llama8B))

	for _, c := range []struct {
		model       string
		gibibytes   int64
		warns, errs bool
	}{
		{"org/model", 16, false, true}, {"org/cached", 16, false, true}, {folder, 16, false, true},
		{"org/model", 64, true, false}, {"org/model", 141, false, false}, {"org/model", 0, false, false},
		{"org/absent", 16, false, false}, {"org/silent", 16, false, false},
	} {
		r := onGPU()
		r.Model.Name, r.Placement.GPUs = c.model, new(1)
		j, err := job.FromRecipe("test", &r)
		if err != nil {
			t.Fatal(err)
		}
		warnings, _, err := Before(t.Context(), j, Target{Memory: c.gibibytes << 30})
		said := fmt.Sprint(warnings, err)
		if len(warnings) > 0 != c.warns || err != nil != c.errs ||
			strings.Contains(said, "--set") != (c.warns || c.errs) {
			t.Errorf("%s on %d GiB: %s", c.model, c.gibibytes, said)
		}
	}
}

func TestParseMemory(t *testing.T) {
	for text, want := range map[string]int64{"80Gi": 80 << 30, "24GB": 24 << 30, "1.5 gib": 3 << 29, "512M": 512 << 20,
		"80": 0, "0G": 0, "-1G": 0, "": 0} {
		if got, err := ParseMemory(text); got != want || err == nil == (want == 0) {
			t.Errorf("%q: %d, %v", text, got, err)
		}
	}
}
