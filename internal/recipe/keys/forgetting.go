package keys

import "go.yaml.in/yaml/v3"

var forgetting = []Key{
	{Names: "tutti.retain", Type: flagOrFile, Feeds: "train.retain train.retain.file", Unset: "`false`",
		Meaning: "`true`, or a file of prompts. [Holds the model to its base's own answers](forgetting.md#retain)."},
	{Names: "tutti.retain_weight", Type: Positive, Feeds: "train.retain.weight", Default: "1",
		Meaning: "The weight of that loss, beside the objective's."},
	{Names: "unfreeze_rank_ratio", Type: UpToOne, Field: "train.unfreeze_ratio", Unset: "0.25",
		Meaning: "With [`peft_method: osft`](forgetting.md#osft), the share of each matrix's directions that train."},
}

// Shipped is what tutti.retain holds for `true`: the prompts that come with tutti.
const Shipped = "true"

var flagOrFile = NewType(scalarSchema, func(into *string, node *yaml.Node) error {
	var on bool
	if parseFlag(&on, node) != nil {
		return parseWord(into, node)
	}
	if *into = ""; on {
		*into = Shipped
	}
	return nil
})

var retainSection = Section{
	Type: "Retain", Doc: "holds the model to its base's answers.", Stored: "file? weight",
	Derived: []Derived{
		{"file", "string", "The user's prompts, in place of tutti's.", byContent},
		{"weight", "float64", "", ""},
	},
}
