package recipe

import (
	"fmt"
	"strings"
	"testing"
)

const rewarded = "reward_funcs: [accuracy_reward]\n"

func TestConfigsOfOtherTrainersAreRefused(t *testing.T) {
	inFolder(t)
	for _, c := range []struct{ file, lines, want string }{
		{"reward_config.yaml", "beta: 0.1", "named after a reward model"},
		{"rloo_config.yaml", rewarded, "named after RLOO"},
		{"r.yaml", rewarded + "normalize_advantages: true", "a config for RLOO"},
		{"gmpo.yaml", rewarded, "named after GMPO"},
		{"llama-simpo-v2.yaml", "beta: 2.0", "named after CPO or SimPO"},
		{"bco.yaml", "beta: 0.1", "named after BCO"},
		{"orpo_config.yaml", "beta: 0.1", "named after ORPO"},
		{"online_dpo.yaml", "reward_model_path: a/b", "a config for PPO or online DPO"},
		{"r.yaml", "use_uld_loss: true", "a config for another kind of distillation"},
	} {
		_, err := load(c.file, minimal+c.lines)
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s with %q: got %v, want %q", c.file, c.lines, err, c.want)
		}
		if _, advice, found := strings.Cut(fmt.Sprint(err), "as in --set "); found {
			if _, err := load(c.file, minimal+c.lines, advice); err != nil {
				t.Errorf("%s: following the advice gives %v", c.file, err)
			}
		}
	}
}

func TestANameDecidesOnlyWhatTheKeysLeaveOpen(t *testing.T) {
	inFolder(t)
	for _, c := range []struct{ file, lines, want string }{
		{"kto_config.yaml", "", "kto"},
		{"dpo_config.yaml", "", "dpo"},
		{"reward_config.yaml", "", "reward"},
		{"r.yaml", "output_dir: Qwen2-0.5B-Reward-LoRA", "reward"},
		{"r.yaml", "center_rewards_coefficient: 0.01", "reward"},
		{"r.yaml", "use_peft: true\nlora_task_type: SEQ_CLS", "reward"},
		{"r.yaml", "disable_dropout: true", "dpo kto"},
		{"r.yaml", "teacher_model_name_or_path: a/b\nbeta: 0", "distill"},
		{"pre-dpo.yaml", "", "sft dpo kto"},
		{"reward_hacking.yaml", "", "sft dpo kto"},
		{"dpo_vs_simpo.yaml", "beta: 0.1", "dpo kto"},
		{"length_reward.yaml", rewarded, "grpo"},
		{"before_rloo.yaml", "", "sft dpo kto"},
		{"orpo.yaml", "tutti: {objective: orpo}", "orpo"},
		{"kto.yaml", "loss_type: ipo", "dpo"},
	} {
		r, err := load(c.file, minimal+c.lines)
		if err != nil {
			t.Errorf("%s: %v", c.file, err)
			continue
		}
		var got []string
		for _, candidate := range r.Objective.Candidates {
			got = append(got, candidate.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", c.file, got, c.want)
		}
	}
}
