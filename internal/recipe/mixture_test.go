package recipe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const modelOnly = "model_name_or_path: acme/model\n"

func TestADatasetsListBecomesAMixture(t *testing.T) {
	dir := inFolder(t, "my rows.xlsx", "set/extra/a.csv", "set/extra/b.csv", "set/test.jsonl", "set/train.jsonl")
	r := mustLoad(t, modelOnly+`test_split_size: 0.1
datasets:
  - {path: my rows.xlsx, fraction: 3, name: null}
  - {path: json, data_files: {train: rows.jsonl, test: set/test.jsonl}, columns: [text], fraction: 1}
  - {path: set, data_dir: extra, data_files: "*.csv", weight: 0.5}
  - {path: set, split: test, fraction: 1}
  - {path: acme/rows, name: main, split: "train[:9]", data_files: [a.jsonl], fraction: 1}
`)
	at := func(name string) string { return filepath.Join(dir, name) }
	want := []Source{
		{Name: "my rows.xlsx", Files: []string{at("my rows.xlsx")}, Fraction: 3},
		{Name: "rows.jsonl", Files: []string{at("rows.jsonl")}, Fraction: 1, Columns: []string{"text"}},
		{Name: "set", Files: []string{at("set/extra/a.csv"), at("set/extra/b.csv")}, Fraction: 0.5},
		{Name: "set", Files: []string{at("set/test.jsonl")}, Fraction: 1},
		{
			Name: "acme/rows (main)", Hub: "acme/rows", Subset: "main", Split: "train[:9]",
			HubFiles: []string{"a.jsonl"}, Fraction: 1,
		},
	}
	if diff := cmp.Diff(want, r.Data.Train.Mixture); diff != "" || r.Data.Holdout != 0.1 {
		t.Error(r.Data.Holdout, diff)
	}
	inputs := 0
	r.EachInput(func(*string) { inputs++ })
	if unused := r.Data.UnusedPackages(); inputs != 6 || unused["datasets"] || unused["openpyxl"] {
		t.Errorf("a cluster would get %d inputs, and do without %v", inputs, unused)
	}
}

func TestMistakesInDataAndLaunchKeysAreNamedOnce(t *testing.T) {
	inFolder(t)
	for text, want := range map[string]string{
		"datasets: rows.jsonl":                                             "r.yaml:2: datasets: expected a list",
		"datasets:\n- rows.jsonl":                                          "r.yaml:3: datasets[0]: expected `path",
		"datasets:\n- split: train":                                        "r.yaml:3: datasets[0]: needs a path",
		"datasets:\n- path: rows.jsonl\n- path: row.jsonl":                 "r.yaml:4: datasets[1]: row.jsonl does not exist",
		"datasets:\n- path: rows.jsonl\n  type: alpaca":                    "r.yaml:4: datasets[0].type: unknown key",
		"datasets:\n- path: rows.jsonl\n  fraction: -1":                    "r.yaml:4: datasets[0].fraction: expected a",
		"datasets:\n- {path: rows.jsonl, fraction: 1}\n- path: rows.jsonl": "datasets[1]: give a fraction to every source",
		"datasets:\n- {path: json, data_files: {test: rows.jsonl}}":        `names nothing for the split "train"`,
		"dataset_name: rows.jsonl\naccelerate_config: zero4":               `"zero4" is neither a file nor one of`,
		"dataset_name: rows.jsonl\naccelerate_config: rows.jsonl":          "is not an accelerate config",
		"dataset_name: rows.jsonl\nchat_template_kwargs: {a b: 1}":         `"a b" cannot be a variable`,
	} {
		_, err := load("r.yaml", modelOnly+text)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestAFolderFromSaveToDiskGivesTheShardsOfItsLastSave(t *testing.T) {
	const shard, stale = "saved/train/data-00000-of-00001.arrow", "saved/train/data-00001-of-00002.arrow"
	const held = "saved/test/data-00000-of-00001.arrow"
	dir := inFolder(t, shard, stale, held, "saved/dataset_dict.json", "saved/test/cache-1f.arrow",
		"saved/test/state.json")
	state := `{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}`
	if err := os.WriteFile("saved/train/state.json", []byte(state), 0o600); err != nil {
		t.Fatal(err)
	}
	data := mustLoad(t, modelOnly+"dataset_name: saved\neval_strategy: epoch").Data
	want := [][]string{{filepath.Join(dir, shard)}, {filepath.Join(dir, held)}}
	if diff := cmp.Diff(want, [][]string{data.Train.Files, data.Eval.Files}); diff != "" {
		t.Error(diff)
	}
}

func TestAccelerateConfigsFillInWhatTheRecipeLeavesOpen(t *testing.T) {
	inFolder(t)
	own := "distributed_type: FSDP\nmixed_precision: 'no'\nnum_processes: 4\nnum_machines: 2\ndebug: false\n" +
		"fsdp_config: {fsdp_reshard_after_forward: false, fsdp_offload_params: true}"
	if err := os.WriteFile("own.yaml", []byte(own), 0o600); err != nil {
		t.Fatal(err)
	}
	type outcome struct {
		FSDP  *FSDP
		Procs int
		BF16  bool
	}
	for text, want := range map[string]outcome{
		"single_gpu":                      {nil, 1, true},
		"multi_gpu\nnum_processes: 2":     {nil, 2, true},
		"fsdp1":                           {&FSDP{Reshard: true}, 0, true},
		"fsdp2\nbf16: false":              {&FSDP{Reshard: true}, 0, false},
		"fsdp2\nfsdp: false":              {nil, 0, true},
		"zero1":                           {&FSDP{}, 0, true},
		"zero2":                           {&FSDP{}, 0, true},
		"zero3":                           {&FSDP{Reshard: true}, 0, true},
		"own.yaml":                        {&FSDP{Offload: true}, 2, false},
		"own.yaml\nmixed_precision: bf16": {&FSDP{Offload: true}, 2, true},
	} {
		r := mustLoad(t, minimal+"accelerate_config: "+text)
		if diff := cmp.Diff(want, outcome{r.FSDP, r.Placement.Procs, *r.Train.BF16}); diff != "" || r.Dialect != "trl" {
			t.Errorf("%s: %s %s", text, r.Dialect, diff)
		}
	}
}

func TestTemplateVariablesMeanWhatTheySay(t *testing.T) {
	inFolder(t)
	r := mustLoad(t, minimal+"chat_template_kwargs: {enable_thinking: off, effort: low, day: 2026-01-31, budget: 9}")
	want := map[string]any{"enable_thinking": false, "effort": "low", "day": "2026-01-31", "budget": 9}
	if diff := cmp.Diff(want, r.Model.ChatTemplateKwargs); diff != "" {
		t.Error(diff)
	}
}
