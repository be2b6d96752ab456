// Package fms reads fms-hf-tuning's JSON. It takes TRL's keys, and the table of keys has the defaults that differ.
package fms

import (
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/dialect/trl"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Dialect trains SFT, unless a file names another objective.
var Dialect = recipe.Dialect{
	Name: "fms",
	Signs: recipe.Signs{
		Any: []string{
			"training_data_path", "data_config_path", "peft_method", "accelerate_launch_args", "save_model_dir",
		},
		None: []string{"dataset_name", "use_peft", keys.Mixture},
	},
	Refuse:           trl.Dialect.Refuse,
	Keys:             keys.All,
	Blocks:           keys.Blocks,
	Start:            func(r *recipe.Recipe) { r.Data.DefaultLength = 4096 },
	Settle:           (*recipe.Draft).Reconcile,
	LocateInputs:     (*recipe.Draft).LocateTrainerInputs,
	Objectives:       []string{keys.SFT},
	ResumesByDefault: true,
	DataKey:          "training_data_path",
	AdapterKey:       "tutti.adapter",
	EnableLora:       "peft_method=lora",
}
