package recipe

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// AllDialects is set in dialects_test.go.
var AllDialects []Dialect

const minimal = "model_name_or_path: acme/model\ndataset_name: rows.jsonl\n"

// inFolder moves to a new folder that holds rows.jsonl and the named files.
func inFolder(t *testing.T, files ...string) string {
	t.Helper()
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	for _, file := range append(files, "rows.jsonl") {
		if os.MkdirAll(filepath.Dir(file), 0o755) != nil || os.WriteFile(file, nil, 0o600) != nil {
			t.Fatal("cannot make", file)
		}
	}
	return dir
}

func load(file, text string, set ...string) (*Recipe, error) {
	nodes, err := document.Parse(file, text)
	if err != nil {
		return nil, err
	}
	return Load(file, nodes[0], AllDialects, Options{Set: set, ForTraining: true})
}

func mustLoad(t *testing.T, text string, set ...string) *Recipe {
	t.Helper()
	r, err := load("r.yaml", text, set...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestValuesAreReadByTheTypeOfTheirKey(t *testing.T) {
	inFolder(t)
	r := mustLoad(t, minimal+`
learning_rate: 2e-5
packing: "False"
gradient_checkpointing: "True"
eval_strategy: no
save_strategy: false
max_steps: "1_000"
peft_method: LoRA
target_modules: q_proj, v_proj
lr_scheduler_kwargs: {min_lr: "1e-6"}
`)
	got := []any{r.Optimizer.LearningRate, r.Data.Packing, *r.Train.Recompute, r.Eval.Strategy, r.Save.Strategy,
		r.Train.MaxSteps, r.Lora.Targets, r.Optimizer.ScheduleKwargs["min_lr"]}
	diff := cmp.Diff([]any{2e-5, false, true, "no", "no", 1000, []string{"q_proj", "v_proj"}, 1e-6}, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestOldAndNewNamesMeanTheSame(t *testing.T) {
	inFolder(t)
	old := mustLoad(t,
		minimal+"max_seq_length: 77\ntorch_dtype: bfloat16\nevaluation_strategy: epoch\nwarmup_ratio: 0.1\n")
	current := mustLoad(t, minimal+"max_length: 77\ndtype: bfloat16\neval_strategy: epoch\nwarmup_steps: 0.1\n")
	if diff := cmp.Diff(old, current); diff != "" || old.Data.MaxLength != 77 {
		t.Error(old.Data.MaxLength, diff)
	}
	if got := mustLoad(t, minimal+"max_seq_length: 77\n", "max_length=5").Data.MaxLength; got != 5 {
		t.Errorf("an override under the other name gave %d", got)
	}
}

func TestAllProblemsAreListedWithTheirLines(t *testing.T) {
	inFolder(t)
	_, err := load("r.yaml", `model_name_or_path: acme/model
dataset_name: rowz.jsonl
lerning_rate: 1e-4
num_train_epochs: three
use_peft: true
load_in_4bit: true
load_in_8bit: true
max_seq_length: 2048
max_length: 1024
nodes: 2
tutti:
  procs: 0
`, "seed=-1")
	want := `8 problems:
  r.yaml:2: dataset_name: rowz.jsonl does not exist; did you mean rows.jsonl?
  r.yaml:3: lerning_rate: unknown key; did you mean learning_rate?
  r.yaml:4: num_train_epochs: expected a number above 0, found "three"
  r.yaml:7: load_in_8bit: contradicts load_in_4bit on line 6; choose one
  r.yaml:9: max_length: is "1024", but max_seq_length on line 8 says "2048"; keep one
  r.yaml:10: nodes: unknown key; did you mean tutti.nodes?
  r.yaml:12: tutti.procs: expected a whole number from 1 up, found "0"
  --set: seed: expected a whole number from 0 up, found "-1"`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func TestRefusals(t *testing.T) {
	inFolder(t, "done/adapter_config.json", "half/checkpoint-3/x", "base/config.json", "notes.md", "empty/readme.txt")
	for lines, want := range map[string]string{
		"seed: 1\nseed: 2":                                            "but seed on line 3",
		"learning_rate: 0,001":                                        "expected a number",
		"learning_rate: .nan":                                         "expected a number",
		"max_steps: 2.5":                                              "expected a whole number",
		"bf16: true\nfp16: true":                                      "contradicts bf16",
		"load_in_4bit: true":                                          "set use_peft",
		"use_peft: true\npeft_method: none":                           "contradicts use_peft",
		"peft_method: pt":                                             "expected one of lora, osft, none",
		"fsdp: full_shard hybrid_shard":                               "choose one",
		"fsdp: ful_shard":                                             "did you mean full_shard",
		"packing: true\nmax_length: null":                             "needs max_length",
		"lr_scheduler_type: cosin":                                    "did you mean cosine",
		"lr_scheduler_type: reduce_lr_on_plateau":                     "set eval_strategy",
		"response_template: {{x}}":                                    "put it in quotes",
		"deepspeed: zero3.json":                                       "does not exist",
		"hub_token: hf_abcdefgh":                                      "export HF_TOKEN",
		"tutti: {env: {HF_TOKEN: hf_abcdefgh}}":                       "looks like a secret",
		"tutti: 2":                                                    "expected indented",
		"chat_template_path: none.jinja":                              "does not exist",
		"validation_data_path: notes.md":                              "not a data file",
		"validation_data_path: empty":                                 "has no data file",
		"validation_data_path: s3://b/x.jsonl":                        "cannot read s3://b/x.jsonl",
		"tokenizer_name_or_path: ./missing":                           "does not exist",
		"output_dir: done":                                            "already holds a finished model",
		"save_model_dir: done":                                        "already holds a finished model",
		"output_dir: half":                                            "holds checkpoints",
		"output_dir: rows.jsonl/out":                                  "not a folder that you can write to",
		"resume_from_checkpoint: true":                                "holds no checkpoint",
		"resume_from_checkpoint: half/x":                              "does not exist",
		"output_dir: done\nresume_from_checkpoint: half/checkpoint-3": "already holds a finished model",
		"dataset_text_field: body\ndata_formatter_template: '{{a}}'":  "contradicts data_formatter_template",
		"accelerate_launch_args: {num_processes: 3, num_machines: 2}": "do not divide",
	} {
		_, err := load("r.yaml", minimal+lines)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hf_abcdefgh") {
			t.Errorf("%s: got %v, want %q", lines, err, want)
		}
	}
	for set, want := range map[string]string{
		"model_name_or_path=done":   "does not describe a LoRA adapter",
		"model_name_or_path=half":   "has no config.json",
		"model_name_or_path=half/x": "for a Hub id, write hf://half/x",
		"model_name_or_path=":       "is required",
		"model_name_or_path=base output_dir=./base overwrite_output_dir=true": "is the base model's folder",
	} {
		_, err := load("r.yaml", minimal, strings.Fields(set)...)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", set, err, want)
		}
	}

}

func TestExistingOutputIsUsedOnlyWhenAsked(t *testing.T) {
	inFolder(t, "done/model.safetensors", "done/checkpoint-3/x", "half/checkpoint-3/x")
	mustLoad(t, minimal, "output_dir=done", "overwrite_output_dir=true")
	mustLoad(t, minimal, "output_dir=done", "resume_from_checkpoint=true")
	const fms = "model_name_or_path: a/b\ntraining_data_path: rows.jsonl\n"
	if got := mustLoad(t, fms, "output_dir=half").Output.Resume; got != ResumeAuto {
		t.Errorf("fms-hf-tuning resumes by itself, but got %q", got)
	}
	if _, err := load("r.json", fms, "output_dir=done"); err == nil {
		t.Error("fms-hf-tuning's own resuming overwrote a finished model")
	}
}

func TestNothingIsIgnoredSilently(t *testing.T) {
	inFolder(t)
	for _, line := range []string{"lora_r: 4", "use_liger: true", "use_flash_attn: true",
		"attn_implementation: flash_attention_2", "fp16: true",
		"report_to: [clearml]", "optim: paged_adamw_8bit", "dataset_config: main", "dataloader_num_workers: 4",
		"warmup_steps: 5\nlr_scheduler_type: constant", "save_steps: 5\nsave_strategy: epoch",
		`response_template: 'A:\n'`, "fsdp: full_shard\nuse_peft: true\nload_in_8bit: true"} {
		key, _, _ := strings.Cut(line, ":")
		if notices := mustLoad(t, minimal+line).Notices; len(notices) != 1 || !strings.Contains(notices[0], key) {
			t.Errorf("%s: got the notices %q", line, notices)
		}
	}
	if notices := mustLoad(t,
		minimal+"report_to: none\nuse_liger: false\npush_to_hub: false\n").Notices; len(notices) > 0 {
		t.Errorf("settings that ask for nothing gave %q", notices)
	}
}

func TestDataIsFound(t *testing.T) {
	dir := inFolder(t, "sub/rows.jsonl", "sub/only.csv", "set/train.jsonl", "set/test.jsonl", "set/latest.jsonl",
		"hub/main/train-0.parquet", "hub/main/train-1.parquet", "hub/other/train-0.parquet", "loose/a.csv",
		"loose/b.csv", "loose/README.txt")
	files := func(names ...string) *Source {
		s := new(Source)
		for _, name := range names {
			s.Files = append(s.Files, filepath.Join(dir, name))
		}
		return s
	}
	for name, want := range map[string][2]*Source{
		"rows.jsonl":  {files("rows.jsonl"), nil},
		"only.csv":    {files("sub/only.csv"), nil},
		"set":         {files("set/train.jsonl"), files("set/test.jsonl")},
		"hub":         {files("hub/main/train-0.parquet", "hub/main/train-1.parquet"), nil},
		"loose":       {files("loose/a.csv", "loose/b.csv"), nil},
		"loose/*.csv": {files("loose/a.csv", "loose/b.csv"), nil},
		"gsm8k": {{Hub: "openai/gsm8k", Subset: "main", Split: "train"},
			{Hub: "openai/gsm8k", Subset: "main", Split: "test"}},
	} {
		r, err := load("sub/r.yaml", minimal+"dataset_config: main\neval_strategy: epoch\n", "dataset_name="+name)
		if err != nil {
			t.Fatal(err)
		}
		diff := cmp.Diff(want, [2]*Source{&r.Data.Train, r.Data.Eval})
		if diff != "" || (r.Data.Holdout > 0) != (want[1] == nil) {
			t.Errorf("%s: holdout %v, %s", name, r.Data.Holdout, diff)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/keys.md")
	if err != nil {
		t.Fatal(err)
	}
	names := keys.Names(keys.All)
	for i, key := range names {
		if slices.Contains(names[:i], key) {
			t.Errorf("%s is defined twice", key)
		}
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("the docs do not list %s", key)
		}
	}
	for _, k := range keys.All {
		if k.Meaning+k.Ignored+k.Refused == "" {
			t.Errorf("%s has no meaning", k.Name())
		}
	}
}

func TestEveryKeyFitsItsFieldAndNamesRealDialects(t *testing.T) {
	d := newDraft("r.yaml", Dialect{})
	for _, k := range keys.All {
		if k.Field != "" && reflect.TypeOf(d.field(k.Field)) != reflect.TypeOf(k.Type.New()) {
			t.Errorf("%s is no %s", k.Field, k.Type.GoType)
		}
		for name := range k.Defaults {
			if !slices.ContainsFunc(AllDialects, func(dialect Dialect) bool { return dialect.Name == name }) {
				t.Errorf("%s has a default for %s, which is no dialect", k.Name(), name)
			}
		}
	}
}

func TestAnyValueForAnyKeyIsAcceptedOrRefusedByName(t *testing.T) {
	inFolder(t)
	rng, names := rand.New(rand.NewPCG(3, 4)), keys.Names(keys.All)
	values := []string{"", "0", "1", "-1", "0.5", "1e400", "99999999999", "true", "no", "x", "[a]", "[[1]]",
		"{a: {1: .inf}}", "/", "*", "\x00"}
	for range 3000 {
		key := names[rng.IntN(len(names))]
		set := key + "=" + values[rng.IntN(len(values))]
		r, err := load("r.yaml", minimal, set)
		if err == nil {
			_, err = json.Marshal(r)
		} else if strings.Contains(err.Error(), key) || strings.Contains(err.Error(), "is required") {
			continue
		}
		if err != nil {
			t.Fatalf("%q: %v", set, err)
		}
	}
}

func TestASlipInAnyKeyGetsASuggestion(t *testing.T) {
	inFolder(t)
	rng, names := rand.New(rand.NewPCG(5, 6)), keys.Names(keys.All)
	for _, key := range names {
		at := strings.LastIndex(key, ".") + 1
		at += rng.IntN(len(key) - at)
		slip := key[:at] + "q" + key[at:]
		if _, err := load("r.yaml", minimal, slip+"=1"); !strings.Contains(fmt.Sprint(err), "did you mean "+key+"?") {
			t.Errorf("%s: %v", slip, err)
		}
	}
}

func TestARefusedKeyIsSuggestedOnlyAsOne(t *testing.T) {
	_, err := load("r.yaml", minimal+"optim_arg: x\nlearning_rte: 1\n")
	said := fmt.Sprint(err)
	if !strings.Contains(said, "optim_args? That is not supported") || !strings.HasSuffix(said, "learning_rate?") {
		t.Error(said)
	}
}
