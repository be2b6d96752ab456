package recipe

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestASuggestionNeverLeadsToAnotherMeaning(t *testing.T) {
	inFolder(t)
	for line, want := range map[string]string{
		"hub_revison: v2":                      "hub_revision",
		"reward_model_revision: v2":            "",
		"ref_model_name_or_path: a/b":          "",
		"min_length: 5":                        "",
		"max_new_length: 5":                    "",
		"adam_beta3: 0.9":                      "",
		"load_in_2bit: true":                   "",
		"rl: dpo":                              "tutti.objective",
		"orpo_alpha: 0.1":                      "beta",
		"top_n: 3":                             "",
		"lora_lr: 1e-4":                        "",
		"eval_dataset_name: rows.jsonl":        "",
		"adapter: qlora":                       "use_peft",
		"model_init_kwargs: {max_length: 20}":  "",
		"tutti: {objective: ppo}":              "",
		"tutti: {objective: gspo}":             "",
		"loss_type: sapo":                      "",
		"optim: adamw_4bit":                    "",
		"adapter: runs/first":                  "tutti.adapter",
		"learningRate: 1e-4":                   "learning_rate",
		"lora-alpha: 8":                        "lora_alpha",
		"warmup_step: 5":                       "warmup_steps",
		"max_lenght: 5":                        "max_length", //nolint:misspell // The typo is the case.
		"num_epoch: 5":                         "num_train_epochs",
		"gradient_acumulaton_steps: 2":         "gradient_accumulation_steps",
		"tutti: {seed: 1}":                     "seed",
		"model_init_kwargs: {load_in_4bit: 1}": "load_in_4bit",
	} {
		_, err := load("r.yaml", minimal+line)
		_, suggestion, _ := strings.Cut(fmt.Sprint(err), "did you mean ")
		if got, _, _ := strings.Cut(suggestion, "?"); err == nil || got != want {
			t.Errorf("%s: want the suggestion %q, got %v", line, want, err)
		}
	}
}

func TestAHubIDIsAdvisedOnlyWhereItIsTaken(t *testing.T) {
	inFolder(t, "team/x")
	for _, key := range strings.Fields("model_name_or_path tokenizer_name_or_path dataset_name tutti.eval_data " +
		"reward_model_name_or_path chat_template_path resume_from_checkpoint accelerate_config reward_funcs") {
		value := map[bool]string{false: "team/thing", true: "gone.py:f"}[key == "reward_funcs"]
		_, err := load("r.yaml", minimal, key+"="+value)
		if _, id, advised := strings.Cut(fmt.Sprint(err), "write "+hubPrefix); advised {
			if _, err := load("r.yaml", minimal, key+"="+hubPrefix+id); err != nil {
				t.Errorf("%s: following the advice gives %v", key, err)
			}
		} else if err == nil || strings.HasSuffix(key, "name_or_path") {
			t.Errorf("%s: got %v", key, err)
		}
	}
	if err := os.WriteFile("chat_template.jinja", []byte("{{ messages }}"), 0o600); err != nil {
		t.Fatal(err)
	}
	got := mustLoad(t, minimal, "chat_template_path=chat_template.jinja").Model.ChatTemplate
	if got != "{{ messages }}" {
		t.Error(got)
	}
}
