package recipe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAZeROStageBecomesFSDP(t *testing.T) {
	inFolder(t)
	write(t, "launch.yaml", "{distributed_type: DEEPSPEED, deepspeed_config: {deepspeed_config_file: ds.json}}")
	for section, want := range map[string]*FSDP{
		`{"stage": 0}`:                       nil,
		`{"stage": 1}`:                       {},
		`{"stage": 2, "overlap_comm": true}`: {},
		`{"stage": 3}`:                       {Reshard: true},
		`{"stage": 3, "offload_param": {"device": "none"}}`:    {Reshard: true},
		`{"stage": 2, "offload_optimizer": {"device": "cpu"}}`: {Offload: true},
	} {
		text := `{"zero_optimization": ` + section + `, "bf16": {"enabled": "auto"}, "gradient_clipping": 0.5,
			"optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.8, 0.95]}}}`
		write(t, "ds.json", text)
		for _, line := range []string{"deepspeed: ds.json", "deepspeed: " + text, "accelerate_config: launch.yaml"} {
			r := mustLoad(t, minimal+strings.ReplaceAll(line, "\t", " "))
			noticed, o := strings.Contains(fmt.Sprint(r.Notices), "without DeepSpeed"), r.Optimizer
			if diff := cmp.Diff([]any{want, want != nil, 0.5, 0.8, 0.95},
				[]any{r.FSDP, noticed, o.MaxGradNorm, o.Beta1, o.Beta2}); diff != "" {
				t.Errorf("%s in %s: %s", section, line, diff)
			}
		}
	}
}

func TestWhatElseADeepSpeedFileWouldChangeIsRefusedAtItsLine(t *testing.T) {
	inFolder(t)
	for setting, want := range map[string]string{
		`"scheduler": {"type": "WarmupLR"}`:                          "ds.json:2: scheduler: not supported",
		`"optimizer": {"type": "Lamb"}`:                              "ds.json:2: optimizer.type: not supported",
		`"gradient_accumulation_steps": 8`:                           "on line 3 says 2; write auto",
		`"train_batch_size": 64`:                                     "write auto",
		`"compression_training": {}`:                                 "compression_training: unknown key",
		`"zero_optimization": {"offload_param": {"device": "nvme"}}`: "host memory only",
		`"zero_optimization": {"zero_quantized_gradients": true}`:    "change the arithmetic",
	} {
		write(t, "ds.json", "{\n"+setting+"}")
		_, err := load("r.yaml", minimal+"gradient_accumulation_steps: 2\ndeepspeed: ds.json")
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %s", setting, got)
		}
	}
}

func TestASplitOfFilesMayBeSliced(t *testing.T) {
	inFolder(t, "folder/train.jsonl", "folder/test.jsonl")
	for split, want := range map[string]*Slice{
		"train": nil, "train[:20%]": {End: new(20), Percent: true}, "train[-1_000:]": {Start: new(-1000)},
		"train[0:0]": {Start: new(0), End: new(0)},
	} {
		for _, data := range []string{"rows.jsonl", "folder"} {
			got := mustLoad(t, minimal, "dataset_name="+data, "dataset_train_split="+split).Data.Train
			if diff := cmp.Diff(want, got.Slice); diff != "" || len(got.Files) != 1 {
				t.Errorf("%s of %s: %v %s", split, data, got.Files, diff)
			}
		}
	}
	for lines, want := range map[string]string{
		"dataset_train_split: train[:120%]":                   "goes past 100%",
		"dataset_train_split: train[5]":                       "write one slice",
		"dataset_test_split: train[:9]\neval_strategy: epoch": "takes rows that also train",
	} {
		if _, err := load("r.yaml", minimal+lines); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", lines, err)
		}
	}
}

func TestTheHandbooksFirstFormTrainsOnOneSplitAndEvaluatesOnTheOther(t *testing.T) {
	inFolder(t)
	data := mustLoad(t, modelOnly+"dataset_mixer: {acme/rows: 0.5}\ndataset_splits: [train_sft, test_sft]").Data
	want := []Source{
		{Name: "acme/rows", Hub: "acme/rows", Split: "train_sft", Sample: &Sample{InOrder: true, Share: 0.5}},
		{Name: "acme/rows", Hub: "acme/rows", Split: "test_sft"},
	}
	if diff := cmp.Diff(want, append(data.Train.Mixture, data.Eval.Mixture...)); diff != "" {
		t.Error(diff)
	}
}

func TestMistakesInADataConfigAreNamedInThatFile(t *testing.T) {
	inFolder(t)
	const source = "datasets:\n- name: a\n  data_paths: [rows.jsonl]\n"
	jinja := func(template string) string {
		return "  data_handlers: [{name: apply_custom_jinja_template, " +
			"arguments: {fn_kwargs: {template: '" + template + "'}}}]\n"
	}
	for text, want := range map[string]string{
		source + "  data_handlers: [{name: mine, arguments: {}}]": `data_handlers[0]: the handler "mine"`,
		source + "  split: {train: 0.9, validation: 0.2}":         "data.yaml:4: datasets[0].split: train and",
		source + "  split: {validation: 1}":                       "names no data set with rows to train on",
		source + "- {name: b, data_paths: [row.jsonl]}":           "data.yaml:4: datasets[1]: row.jsonl does",
		source + "dataprocessor: {type: odm}":                     "online data mixing is not built",

		source + jinja("{{a}}") + "- name: b\n  data_paths: [rows.jsonl]\n" + jinja("{{b}}"): "must have one template",

		"- a": "is not one set of keys and values",
	} {
		write(t, "data.yaml", text)
		_, err := load("r.yaml", modelOnly+"data_config_path: data.yaml")
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
