package recipe

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// otherNames are the names that other tools, or habit, give to our keys.
var otherNames = map[string]string{
	"model": "model_name_or_path", "model_name": "model_name_or_path", "base_model": "model_name_or_path",
	"model_path": "model_name_or_path", "dataset": "dataset_name", "data": "dataset_name", "lr": "learning_rate",
	"epochs": "num_train_epochs", "num_epochs": "num_train_epochs", "lora_rank": "lora_r", "steps": "max_steps",
	"batch_size": "per_device_train_batch_size", "per_device_batch_size": "per_device_train_batch_size",
	"micro_batch_size": "per_device_train_batch_size", "eval_batch_size": "per_device_eval_batch_size",
	"cutoff_len": "max_length", "max_len": "max_length", "max_seq_len": "max_length", "sequence_len": "max_length",
	"val_size": "tutti.holdout", "max_samples": "max_train_samples",
	"gradient_accumulation": "gradient_accumulation_steps", "lr_scheduler": "lr_scheduler_type", "optimizer": "optim",
	"lora_target": "lora_target_modules",
	"rl":          "tutti.objective", "orpo_alpha": "beta",
}

// unknownKey is what to say of a key that is not known.
func (r *keyReader) unknownKey(e entry, known []keys.Key) string {
	if len(r.problems) >= document.ProblemsShown {
		// This problem will be counted but not shown, so the slow search for a suggestion is skipped.
		return "unknown key"
	}
	meant := meantKey(e, keys.Names(known))
	k, _ := keys.Find(known, meant)
	switch {
	case meant == "":
		return cmp.Or(r.dialect.UnknownKey, "unknown key; check its spelling, or remove it")
	case k.Refused != "" && k.Objectives == "":
		return "unknown key; did you mean " + meant + "? That is not supported, so remove it"
	}
	return "unknown key; did you mean " + meant + "?"
}

// meantKey returns a known key with the same meaning, or "". One that only looks alike would change the run.
func meantKey(e entry, known []string) string {
	candidates := []string{otherNames[e.name], strings.TrimPrefix(e.name, "tutti."), "tutti." + e.name}
	if e.name == "adapter" && strings.HasSuffix(e.value.Value, "lora") && !strings.Contains(e.value.Value, "/") {
		// Axolotl's names a method, and tutti.adapter a folder.
		candidates = []string{"use_peft"}
	}
	if loading, ok := strings.CutPrefix(e.name, "model_init_kwargs."); ok && strings.Contains(loading, "bit") {
		candidates = []string{loading}
	}
	misspelt := document.MisspeltKey(e.name, slices.Concat(known, slices.Sorted(maps.Keys(otherNames))))
	for _, candidate := range append(candidates, misspelt, otherNames[misspelt]) {
		if slices.Contains(known, candidate) {
			return candidate
		}
	}
	return ""
}
