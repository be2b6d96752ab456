// Package axolotl reads Axolotl's YAML, with its defaults and meanings. tutti's own trainer runs it, so TRL's names for
// the same keys work in it too.
package axolotl

import (
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Dialect needs more than base_model, which alone is taken for a wrong name and gets a suggestion.
var Dialect = recipe.Dialect{
	Name: "axolotl",
	Signs: recipe.Signs{
		All: []string{"base_model"},
		Any: []string{
			keys.Mixture, "pretraining_dataset", "adapter", "sequence_len", "micro_batch_size", "sample_packing",
			"val_set_size",
		},
		None: []string{"model_name_or_path"},
	},
	Keys:          allKeys(),
	Blocks:        append(strings.Fields("trl bnb_config_kwargs model_config peft peft.loftq_config"), keys.Blocks...),
	WritesOffKeys: true,
	ModelsOnHub:   true,
	OwnSources:    true,
	Settle:        settle,
	LocateInputs:  (*recipe.Draft).LocateTrainerInputs,
	Objectives:    []string{keys.SFT},
	DataKey:       keys.Mixture,
	AdapterKey:    "lora_model_dir",
	EnableLora:    "use_peft=true",
}

// settle says in tutti's keys what Axolotl's mean, and then adds what has no key.
func settle(d *recipe.Draft) {
	implyObjective(d)
	implyImages(d)
	listSources(d)
	implyAdapter(d)
	implyPrecision(d)
	implyBatch(d)
	implySchedule(d)
	implyCadence(d)
	implyLayout(d)
	implyReports(d)
	d.Reconcile()

	d.Data.HoldoutUncapped = d.Data.Holdout > 0
	d.Train.ModelRouterLoss = d.Train.RouterLoss == nil && d.Flag("model_config.output_router_logits")
	settleImages(d)
	settleWarmup(d)
	settleWandB(d)
}

func text(d *recipe.Draft, key string) string { return recipe.Value[string](d, key) }

// imply is for a key that follows from another that is on.
func imply(d *recipe.Draft, from, key string, value any) {
	if part := d.Part(from); !part.IsOff() {
		d.Imply(part, key, value)
	}
}

func require(d *recipe.Draft, key, why string) {
	if !d.Has(key) && !d.Reported(key) {
		d.Fail(key, "is required%s", why)
	}
}
