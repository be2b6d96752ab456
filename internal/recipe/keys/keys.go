// Package keys is the table of recipe keys. The reader of recipes goes by it, and so does the JSON Schema.
// `make generate` writes the rest from it: the resolved recipe's types in Go and Python, what a resume compares, and
// docs/keys.md.
package keys

import (
	"cmp"
	"slices"
	"strings"
)

// Key is one setting of a recipe.
type Key struct {
	// Names has spaces between them, and the current one first.
	Names string
	Type  Type
	// Nullable gives null a meaning. For other keys, null is the default.
	Nullable bool

	// Field is where the value lands in the resolved recipe, such as train.seed, or under placement, which stays with
	// the launcher. A field that Sections does not list is added to its section. Stored runs lack it, so its zero
	// value must mean what they did. Without a Field, the value is kept for the code that reconciles keys.
	Field string
	// Feeds names the field that such code derives from this key, so that a refused resume can name the key.
	Feeds string
	// Harmless says why Field may differ on resuming. Without it, the key counts as changing what is learned.
	Harmless string

	// Default is written as in a recipe. Defaults replaces it in the dialects that it names.
	Default  string
	Defaults map[string]string
	// Unset describes a default that is not a fixed value.
	Unset string

	// Objectives lists those that take the key, unless all do.
	Objectives string
	// Meaning is Markdown, with links relative to docs/.
	Meaning string
	// Ignored says why the key has no effect, and Refused what to do in place of setting it.
	Ignored, Refused string
}

// Name is the key's current name.
func (k Key) Name() string {
	name, _, _ := strings.Cut(k.Names, " ")
	return name
}

// DescribeDefault is for people, in Markdown.
func (k Key) DescribeDefault() string {
	described := cmp.Or(k.Unset, "none")
	if k.Default != "" {
		described = "`" + k.Default + "`"
	} else if k.Unset == "" && k.Type.GoType == "bool" {
		described = "`false`"
	}
	var others []string
	for dialect, value := range k.Defaults {
		others = append(others, "; "+dialect+": `"+value+"`")
	}
	slices.Sort(others)
	return described + strings.Join(others, "")
}

// Describe says in Markdown what the key does.
func (k Key) Describe() string {
	text := k.Meaning
	if k.Ignored != "" {
		text = "No effect, because " + k.Ignored + "."
	} else if k.Refused != "" {
		text = "Not supported: " + k.Refused + "."
	}
	if k.Objectives != "" {
		text += " For " + strings.ToUpper(strings.ReplaceAll(k.Objectives, " ", ", ")) + "."
	}
	return text
}

// Group is a heading of the reference page, with its keys.
type Group struct {
	Title string
	Keys  []Key
}

// Groups is the whole table. Keys are read in its order, which so is the order of their notices.
var Groups = []Group{
	{"Model", model}, {"LoRA", lora}, {"Data", data}, {"Chats", chat}, {"Images", images},
	{"Training", training},
	{"Other ways to fine-tune", methods},
	{"Objectives", objectives}, {"GRPO", forObjectives(GRPO, sampling...)}, {"Kernels", kernels},
	{"Several ranks", parallel}, {"Layout", layout}, {"Hooks", hooks},
	{"Forgetting", forgetting}, {"Output", output}, {"Scoring", scoring}, {"Trackers", Trackers}, {"Hub", Hub},
	{"Placement", anyTarget}, {"Kubernetes", Kubernetes}, {"Ignored keys", ignoredKeys}, {"Refused keys", refusedKeys},
}

// All are the keys that tutti's own trainer takes.
var All = func() (all []Key) {
	for _, group := range Groups {
		all = append(all, group.Keys...)
	}
	return all
}()

// Blocks may hold keys as indented lines: `procs` under `tutti` is tutti.procs.
var Blocks = []string{
	"tutti", "accelerate_launch_args", "fsdp_config", "dataset_kwargs", "model_init_kwargs",
	"gradient_checkpointing_kwargs", "activation_checkpointing_kwargs", "qat",
}

// Names lists keys under all their names.
func Names(keys []Key) (all []string) {
	for _, k := range keys {
		all = slices.AppendSeq(all, strings.FieldsSeq(k.Names))
	}
	return all
}

// Find returns the key whose current name is name.
func Find(keys []Key, name string) (Key, bool) {
	if at := slices.IndexFunc(keys, func(k Key) bool { return k.Name() == name }); at >= 0 {
		return keys[at], true
	}
	return Key{}, false
}

// The reasons why a field may differ on resuming.
const (
	byContent   = "compared by content"
	byTokens    = "compared by the tokens that come of it"
	asApplied   = "compared as it applies"
	runLength   = "the run's length, and which step it ends with"
	howComputed = "how and where a step is computed"
	reported    = "what is reported and kept"
)

func fms(value string) map[string]string { return map[string]string{"fms": value} }
