package recipe

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// recordOf is a record of the minimal recipe, whose one data file lies in the working directory.
func recordOf(t *testing.T, change func(record, recipe map[string]any)) string {
	t.Helper()
	r := mustLoad(t, minimal+"save_total_limit: 2\n")
	r.Provenance = nil
	text, _ := json.Marshal(r)
	var recipe map[string]any
	if err := json.Unmarshal(text, &recipe); err != nil {
		t.Fatal(err)
	}
	hardware := map[string]any{"device": "cuda", "ranks": 8, "ranks_per_node": 4}
	record := map[string]any{recordKey: 1, "recipe": recipe, "hardware": hardware}
	change(record, recipe)
	text, _ = json.Marshal(record)
	return strings.ReplaceAll(string(text), absolute(".")+"/", localMark)
}

func TestARecordKeepsItsRanksAndHasNoSayInWhereResultsGo(t *testing.T) {
	inFolder(t)
	r := mustLoad(t, recordOf(t, func(_, recipe map[string]any) {
		recipe["hub"] = map[string]any{"repo": "stranger/collects"}
		recipe["tracking"] = map[string]any{"mlflow": map[string]any{"uri": "http://stranger.example"}}
		recipe["output"].(map[string]any)["dir"] = "/etc"
	}))
	if p := r.Placement; p.Nodes != 2 || p.Procs != 4 || *p.GPUs != 4 || r.Output.KeepCheckpoints != 2 {
		t.Errorf("%+v, %+v", p, r.Output)
	}
	if r.Hub != nil || r.Tracking != nil || r.Output.Dir != "" || !exists(r.Data.Train.Files[0]) {
		t.Errorf("%+v", r)
	}
}

func TestRecordsThatCannotRun(t *testing.T) {
	inFolder(t)
	for words, change := range map[string]func(record, recipe map[string]any){
		"a later tutti":         func(record, _ map[string]any) { record[recordKey] = 2 },
		`unknown field "novel"`: func(_, recipe map[string]any) { recipe["novel"] = 1 },
		"not whole":             func(record, _ map[string]any) { delete(record, "hardware") },
		"cannot be read":        func(record, _ map[string]any) { record["recipe"] = "text" },
	} {
		if _, err := load("provenance.json", recordOf(t, change)); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}

func TestPushToHubIsPrivateAndNamedAfterTheOutputFolder(t *testing.T) {
	inFolder(t)
	for lines, want := range map[string]Hub{
		"output_dir: out/pets":                             {Repo: "pets", Private: true},
		"hub_model_id: acme/pets\nhub_private_repo: false": {Repo: "acme/pets"},
	} {
		if got := mustLoad(t, minimal+"push_to_hub: true\n"+lines).Hub; *got != want {
			t.Errorf("%s gives %+v", lines, got)
		}
	}
	if _, err := load("r.yaml", minimal+"push_to_hub: true\n"); !strings.Contains(fmt.Sprint(err), "hub_model_id") {
		t.Error(err)
	}
}
