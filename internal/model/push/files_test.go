package push

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"tutti.dev/tutti/internal/record/provenance"
)

func TestAPushHidesWhereTheBaseModelWas(t *testing.T) {
	var rules struct {
		RecordedName string `json:"recorded_name"`
		Published    map[string]string
	}
	text, err := os.ReadFile("../../../trainer/tests/rules/base_paths.json")
	must(t, err)
	if err := json.Unmarshal(text, &rules); err != nil || len(rules.Published) == 0 {
		t.Fatal("cannot read the cases:", err)
	}
	record := new(provenance.Record)
	record.Base.Name = rules.RecordedName
	for base, want := range rules.Published {
		file := filepath.Join(t.TempDir(), adapterConfig)
		must(t, os.WriteFile(file, []byte(`{"base_model_name_or_path": "`+base+`"}`), 0o644))
		must(t, config(t, "", "").hideBasePath(file, record))
		var sent map[string]string
		text, _ := os.ReadFile(file)
		must(t, json.Unmarshal(text, &sent))
		if got := sent["base_model_name_or_path"]; got != want {
			t.Errorf("%s is published as %s, not %s", base, got, want)
		}
	}
}
