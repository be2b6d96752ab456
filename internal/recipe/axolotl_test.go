package recipe

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tutti.dev/tutti/internal/recipe/keys"
)

const axolotlFile = "base_model: acme/model\nlearning_rate: 1e-4\ndatasets: [{path: rows.jsonl, type: alpaca}]\n"

const withLora = "adapter: qlora\nlora_r: 8\nlora_alpha: 16\n"

func TestAnAxolotlFileHasAxolotlsDefaults(t *testing.T) {
	inFolder(t)
	r := mustLoad(t, axolotlFile+withLora+"strict: false\nevals_per_epoch: 4\n")
	got := []any{r.Dialect, r.Data.MaxLength, r.Data.LongRows, r.Train.BatchSize, r.Train.EvalBatchSize, r.Train.Epochs,
		r.Optimizer.Schedule, r.Optimizer.Warmup, r.Optimizer.MaxWarmup, r.Lora.Dropout, r.Model.Bits,
		r.Model.DoubleQuant, r.Model.Dtype, r.Save.Strategy, r.Output.KeepCheckpoints, r.Eval.Strategy, r.Data.Holdout,
		r.Train.ModelRouterLoss, len(r.Notices)}
	want := []any{"axolotl", 512, "drop", 1, 1, 1.0, "cosine", 0.03, 100, 0.0, 4, true, "bfloat16", "epoch", 4, "no",
		0.0, false, 0}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff, r.Notices)
	}
}

func TestAxolotlsKeysMeanWhatTheyDoThere(t *testing.T) {
	inFolder(t)
	for _, c := range []struct {
		lines string
		got   func(*Recipe) any
		want  any
	}{
		{"num_epochs: 2\nval_set_size: 9\nevals_per_epoch: 4\nsaves_per_epoch: 1",
			func(r *Recipe) any { return []Cadence{r.Eval, r.Save} }, []Cadence{{"steps", 0.125}, {"steps", 0.5}}},
		{"val_set_size: 0\neval_steps: 5", func(r *Recipe) any { return r.Data.Holdout }, 0.0},
		{"test_datasets: [{path: acme/rows, name: [a, b], type: alpaca}]",
			func(r *Recipe) any { return r.Data.Eval.Mixture[1].Subset + " " + r.Data.Eval.Mixture[1].Split },
			"b test"},
		{"micro_batch_size: 2\nbatch_size: 8", func(r *Recipe) any { return r.Train.Accumulation }, 4},
		{"batch_size: 3", func(r *Recipe) any { return r.Train.Accumulation }, 3},
		{"warmup_steps: 1", func(r *Recipe) any { return r.Optimizer.Warmup }, 2.0},
		{"warmup_steps: 0\nwarmup_ratio: 0.1", func(r *Recipe) any { return r.Optimizer.Warmup }, 0.0},
		{"bf16: false", func(r *Recipe) any { return r.Model.Dtype }, "float32"},
		{"bf16: auto\ntf32: auto", func(r *Recipe) any { return r.Train.BF16 == nil && r.Train.TF32 == nil }, true},
		{"gradient_checkpointing: offload", func(r *Recipe) any { return *r.Layout.Offload }, true},
		{"fsdp_config: {fsdp_offload_params: true, reshard_after_forward: false}",
			func(r *Recipe) any { return *r.FSDP }, FSDP{Offload: true}},
		{"tensor_parallel_size: 2\ncontext_parallel_size: 2", func(r *Recipe) any { return r.Layout.Context }, 4},
		{"model_config: {output_router_logits: true}", func(r *Recipe) any { return r.Train.ModelRouterLoss }, true},
		{"curriculum_sampling: true\nsample_packing: true",
			func(r *Recipe) any { return r.Data.PacksInOrder && !r.Data.Shuffle }, true},
		{"wandb_project: p\nwandb_entity: e\nwandb_mode: offline",
			func(r *Recipe) any { return *r.Tracking.WandB }, WandB{Project: "p", Entity: "e", Mode: "offline"}},
		{"processor_type: AutoProcessor\nskip_prepare_dataset: true\nsequence_len: 8",
			func(r *Recipe) any { return []any{*r.Model.FreezeTower, r.Data.Images, r.Data.MaxLength} },
			[]any{false, true, 0}},
		{"processor_type: AutoProcessor\nfreeze_mm_modules: true",
			func(r *Recipe) any { return r.Model.FreezeTower == nil && r.Data.Images }, true},
		{"hub_model_id: acme/tuned", func(r *Recipe) any { return *r.Hub }, Hub{Repo: "acme/tuned", Private: true}},
		{"chat_template: jinja\nchat_template_jinja: '{{ x }}'", func(r *Recipe) any { return r.Model.ChatTemplate },
			"{{ x }}"},
	} {
		if diff := cmp.Diff(c.want, c.got(mustLoad(t, axolotlFile+c.lines))); diff != "" {
			t.Errorf("%s: %s", c.lines, diff)
		}
	}
	if !mustLoad(t, axolotlFile+"rl: kto", "datasets.0.type=llama3.ultra").Data.Shuffle {
		t.Error("KTO's rows are not shuffled")
	}
	r := mustLoad(t, axolotlFile+"rl: grpo\ntrl: {beta: 0.04, num_generations: 2, reward_funcs: [exact]}\n"+
		"micro_batch_size: 2\nsequence_len: 99", "datasets=[{path: rows.jsonl}]", "max_length=64")
	if r.Objective.Name() != GRPO || r.Objective.Beta != 0.04 || r.Data.MaxLength != 64 {
		t.Error(r.Objective, r.Data.MaxLength)
	}
}

func TestMistakesInAnAxolotlFileAreNamedOnceAtTheirLine(t *testing.T) {
	inFolder(t)
	const head = "base_model: acme/model\nlearning_rate: 1e-4\n"
	entry := func(lines string) string { return head + "datasets:\n- path: rows.jsonl\n  " + lines }
	for text, want := range map[string]string{
		axolotlFile + "sequence_lenn: 8":            "unknown key; did you mean sequence_len?",
		axolotlFile + "adapter: lora\nlora_r: 8":    "lora_alpha: is required",
		axolotlFile + "plugins: [my.own.Plugin]":    "plugins: not supported; tutti lacks the plugin Plugin",
		axolotlFile + "model_config: {rope: 2}":     "model_config.rope: unknown key",
		axolotlFile + withLora + "load_in_4bit: no": "r.yaml:7: load_in_4bit: must be on for qlora",
		axolotlFile + "loraplus_lr_ratio: 16":       "tutti lacks LoRA+",
		axolotlFile + "unfrozen_parameters: a[:9]":  "a range of rows is not supported",
		axolotlFile + "chat_template: jinja":        "chat_template_jinja: is required",

		axolotlFile + withLora + "use_dora: true\npeft_init_lora_weights: loftq": "choose LoftQ or DoRA",
		axolotlFile + "qat: {group_size: 8}":                                     "qat.weight_dtype: is required",
		axolotlFile + "qat: {weight_dtype: nvfp4, group_size: 8}":                "must be 16 for nvfp4",
		axolotlFile + "qat: {weight_dtype: int4, activation_dtype: nvfp4}":       "must be int8 for weights in int4",
		axolotlFile + withLora + "qat: {weight_dtype: int4}":                     "not supported with an adapter",
		axolotlFile + "lisa_n_layers: 2":                                         "lisa_step_interval: is required",

		head + "sequence_len: 8": "datasets: is required",

		entry("type: sharegpt"):          `r.yaml:5: datasets[0].type: not supported; tutti lacks the type "sharegpt"`,
		entry("field_mesages: a"):        "r.yaml:5: datasets[0].field_mesages: unknown key; did you mean",
		entry("train_on_eos: sometimes"): "expected one of turn, all, last, none",
		entry("type: {format: '{a.b}'}"): "{a.b} is not one of {instruction}, {input}",
		entry("split: train[:9]+test"):   "write one slice",
		entry("weight: 2"):               "expected a number above 0, up to 1",
		entry("type: chat_template\n- {path: rows.jsonl, type: chat_template, chat_template: llama3}"): "r.yaml:6: " +
			"datasets[1]: not supported; all chats must have one chat template",
	} {
		_, err := load("r.yaml", text)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestNoDialectHasANameTwice(t *testing.T) {
	for _, dialect := range AllDialects {
		names := slices.Sorted(slices.Values(keys.Names(dialect.Keys)))
		for i := 1; i < len(names); i++ {
			if names[i] == names[i-1] {
				t.Error(dialect.Name, names[i])
			}
		}
	}
}

func TestNoValueOfAnAxolotlKeyPanics(t *testing.T) {
	inFolder(t)
	for _, name := range keys.Names(DialectNamed(AllDialects, "axolotl").Keys) {
		for _, value := range []string{"1", "[{a: [1]}]"} {
			_, _ = load("r.yaml", axolotlFile, name+"="+value)
		}
	}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
