// Package trl reads the flat YAML of TRL's scripts, whose names and defaults are those of the table of keys.
package trl

import (
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Dialect has no signs: a file is TRL's unless it is another's.
var Dialect = recipe.Dialect{
	Name:             "trl",
	Refuse:           refuseOtherTrainers,
	Keys:             keys.All,
	Blocks:           keys.Blocks,
	Start:            func(r *recipe.Recipe) { r.Data.DefaultLength = 1024 },
	Settle:           (*recipe.Draft).Reconcile,
	LocateInputs:     (*recipe.Draft).LocateTrainerInputs,
	Objectives:       []string{keys.SFT, keys.DPO, keys.KTO, keys.GRPO, keys.Distill, keys.Reward},
	NarrowObjectives: narrowByName,
	ModelRouterLoss:  true,
	DataKey:          "dataset_name",
	AdapterKey:       "tutti.adapter",
	EnableLora:       "use_peft=true",
}
