package trl

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// otherTrainer is one of TRL's that tutti lacks. TRL takes the trainer from the command line, so its config can have
// the very keys of one of our objectives.
type otherTrainer struct {
	name string
	// keys are in none of the configs that tutti reads.
	keys string
	// runsAs is the objective that its config is taken for without those keys. A file or an output folder that is
	// named after the trainer, by one of words, is then the only sign.
	runsAs, words string
}

var otherTrainers = []otherTrainer{
	{"RLOO", "normalize_advantages reward_clip_range rloo_k", keys.GRPO, "rloo"},
	{"CPO or SimPO", "cpo_alpha simpo_gamma", keys.DPO, "cpo simpo"},
	{"TPO", "tpo_alpha tpo_l_gamma", keys.DPO, "tpo"},
	{"BCO", "prompt_sample_size min_density_ratio max_density_ratio", keys.KTO, "bco"},
	{"GMPO", "", keys.GRPO, "gmpo"},
	{"SDPO", "use_successful_as_teacher distillation_weight", keys.GRPO, "sdpo"},
	{"A2PO", "num_value_samples filter_all_incorrect", keys.GRPO, "a2po"},
	{"asynchronous GRPO or distillation", "max_staleness weight_sync_steps", "", ""},
	{"PPO or online DPO", "reward_model_path num_ppo_epochs missing_eos_penalty", "", ""},
	{"another kind of distillation", "teacher_model_server_url teacher_model_kind use_uld_loss rkl_advantage", "", ""},
}

// refuseOtherTrainers gives one problem for such a file. Removing its unknown keys would train something else.
func refuseOtherTrainers(file string, root *yaml.Node) error {
	for _, trainer := range otherTrainers {
		for name := range strings.FieldsSeq(trainer.keys) {
			if key, _ := document.Find(root, name); key != nil {
				return document.Problem{File: file, Line: key.Line,
					Message: name + ": this is a config for " + trainer.name + ", and " + keys.OurObjectives}
			}
		}
	}
	return nil
}

var (
	nameWord = regexp.MustCompile(`[a-z0-9]+`)
	// fillerWord says nothing of what is trained.
	fillerWord = regexp.MustCompile(`^(config|model|modell?ing|train|trainer|training|q?lora|full|v?\d+)$`)
)

// trainerWord returns the word by which a file or folder is named after a trainer. It returns none for a name with
// several such words.
func trainerWord(name string) string {
	words := slices.DeleteFunc(nameWord.FindAllString(strings.ToLower(name), -1), fillerWord.MatchString)
	var found []string
	for i, word := range words {
		if i > 0 && slices.Contains([]string{"before", "pre", "for"}, words[i-1]) {
			continue
		}
		isOther := slices.ContainsFunc(otherTrainers, func(t otherTrainer) bool { return t.isNamed(word) })
		// These two are also plain words, as in reward_hacking.yaml.
		if (word == "reward" || word == "rm") && i == len(words)-1 {
			found = append(found, keys.Reward)
		} else if isOther || slices.Contains([]string{keys.SFT, keys.DPO, keys.KTO, keys.ORPO, keys.GRPO}, word) {
			found = append(found, word)
		}
	}
	if len(found) != 1 {
		return ""
	}
	return found[0]
}

func (t otherTrainer) isNamed(word string) bool {
	return slices.Contains(strings.Fields(t.words), word)
}

// narrowByName goes by the name of the file, or else of output_dir, where the keys allow `possible` and the recipe
// does not name its objective.
func narrowByName(d *recipe.Draft, possible, allowed []string) []string {
	name := filepath.Base(d.File)
	word := trainerWord(strings.TrimSuffix(name, filepath.Ext(name)))
	if word == "" && !d.Overridden("output_dir") {
		name = filepath.Base(d.Output.Dir)
		word = trainerWord(name)
	}
	const key = "tutti.objective"
	isOpen := len(possible) > 1 && slices.Contains(possible, keys.DPO)
	switch {
	case (word == keys.DPO || word == keys.KTO) && isOpen && name == filepath.Base(d.File):
		// The rows cannot decide: KTO takes DPO's pairs too, and pairs often have a column that SFT would train on.
		d.Notice("the objective is %s, because of the name %s; %s names another", strings.ToUpper(word), name, key)
		return []string{word}
	case word == keys.Reward && slices.Contains(allowed, word) && len(allowed) > 1:
		d.Notice("the objective is REWARD, because of the name %s; %s names another", name, key)
		return []string{word}
	case word == keys.Reward && isOpen:
		d.Fail(key, "is required: %s is named after a reward model, and has keys of others; name one, "+
			"as in --set %s=%s", name, key, keys.DPO)
	case word == keys.ORPO && isOpen && filepath.Base(filepath.Dir(d.File)) == word:
		// The Alignment Handbook keeps each objective's files in a folder of its name.
		d.Notice("the objective is ORPO, because of the folder orpo and the name %s; %s names another", name, key)
		return []string{word}
	case word == keys.ORPO && isOpen:
		d.Fail(key, "is required: %s is named after ORPO, whose keys DPO has too; write orpo, or another", name)
	}
	for _, trainer := range otherTrainers {
		if trainer.isNamed(word) && slices.Contains(possible, trainer.runsAs) {
			d.Fail(key, "is required: %s is named after %s, and %s. If you mean one of those, name it, "+
				"as in --set %s=%s", name, trainer.name, keys.OurObjectives, key, trainer.runsAs)
		}
	}
	return possible
}
