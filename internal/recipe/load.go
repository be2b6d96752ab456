package recipe

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// Options are what the command line adds to a recipe.
type Options struct {
	// Set holds KEY=VALUE overrides.
	Set []string
	// Flags add to the tutti block's lists and mappings, and replace its other values.
	Flags []Flag
	// ForTraining also checks that the output may be written.
	ForTraining bool
	// OnCluster leaves the output's paths as they were written, for the target to place.
	OnCluster bool
	// OnRay says that the cluster is a running Ray cluster.
	OnRay bool
	// StandIn returns a path that has the names, if not the content, of an input that lies elsewhere, and otherwise "".
	StandIn func(p *Placement, name string, kind InputKind) (string, error)
	// RecallPaths returns where this machine had the inputs of a record, if it knows.
	RecallPaths func(id string) []string
}

// Flag is a command-line flag that stands for a key. With Pairs, each value is NAME=VALUE.
type Flag struct {
	Name, Key   string
	Values      []string
	List, Pairs bool
}

func (d *draft) readFlags(keys []key) {
	for _, f := range d.options.Flags {
		e := entry{name: "--" + f.Name, value: &yaml.Node{Kind: yaml.SequenceNode}}
		for _, value := range f.Values {
			parts := []string{value}
			if f.Pairs {
				if parts, e.value.Kind = strings.SplitN(value, "=", 2), yaml.MappingNode; len(parts) < 2 {
					d.failAt(e, "expected NAME=VALUE")
					continue
				}
			}
			for _, part := range parts {
				e.value.Content = append(e.value.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: part})
			}
		}
		if !f.List && !f.Pairs {
			e.value = e.value.Content[len(e.value.Content)-1]
		}
		d.given[f.Key] = e
		at := slices.IndexFunc(keys, func(k key) bool { return k.names[0] == f.Key })
		if at < 0 {
			d.failAt(e, "works only with a result's provenance.json")
		} else if err := keys[at].parse(e.value); err != nil {
			d.failAt(e, err.Error())
		}
	}
}

// Load validates the recipe in root, which was read from file. Its error lists every problem.
func Load(file string, root *yaml.Node, options Options) (*Recipe, error) {
	if root.Kind != yaml.MappingNode {
		return nil, document.Problem{File: file, Line: root.Line, Message: "a recipe is a set of `key: value` lines, such as model_name_or_path: ..."}
	}
	if isRecord(root) {
		return loadRecord(file, root, options)
	}
	if err := refuseAxolotl(file, root); err != nil {
		return nil, err
	}
	d := newDraft(file, dialectOf(root))
	if err := refuseOtherTrainers(file, root); err != nil && d.LlamaFactory == nil {
		return nil, err
	}
	d.options = options
	d.read(d.override(root, options.Set), d.keys())
	d.readFlags(d.keys())
	settle, locateInputs := d.reconcile, d.locateData
	if d.LlamaFactory != nil {
		settle, locateInputs = d.settleLlamaFactory, d.locateLlamaFactoryInputs
	}
	settle()
	d.ignore("a recipe's progress is watched; see tutti.hang_timeout", "tutti.silence_timeout")
	d.standInForRemoteInputs()
	d.locateModel()
	locateInputs()
	d.locateRewards()
	d.settleScoring()
	d.locateOutput(options.ForTraining && !options.OnCluster)
	return d.finish()
}

func (d *draft) finish() (*Recipe, error) {
	d.noticeIdleKeys()
	d.nameRemoteInputs()
	if err := d.problems.Err(); err != nil {
		return nil, err
	}
	d.settleProvenance()
	return &d.Recipe, nil
}

// LoadPlacement reads the overrides and flags of a script, which has a tutti block and nothing else. It also returns
// notices.
func LoadPlacement(options Options) (Placement, []string, error) {
	d := newDraft(document.SetFlag, TRL)
	d.options = options
	d.read(d.override(&yaml.Node{Kind: yaml.MappingNode}, options.Set), d.placementKeys())
	d.readFlags(d.placementKeys())
	d.settlePlacement()
	d.ignore("only recipes report their progress; see tutti.silence_timeout", "tutti.hang_timeout")
	d.noticeIdleKeys()
	return d.Placement, d.Notices, d.problems.Err()
}

// Keys lists every key under all its names.
func Keys() []string { return names(newDraft("", TRL).keys()) }

func names(keys []key) (all []string) {
	for _, k := range keys {
		all = append(all, k.names...)
	}
	return all
}

func (d *draft) override(root *yaml.Node, set []string) []entry {
	d.problems = append(d.problems, document.Override(root, set)...)
	return d.entries(root, "", 0)
}

// dialectOf looks at the file alone, so that an override never changes the defaults.
func dialectOf(root *yaml.Node) string {
	first := func(names ...string) *yaml.Node {
		for _, name := range names {
			if key, _ := document.Find(root, name); key != nil {
				return key
			}
		}
		return nil
	}
	if first("finetuning_type", "stage", "cutoff_len", "lora_target", "dataset_dir") != nil && first("dataset_name", "training_data_path") == nil {
		return LlamaFactory
	}
	if first("dataset_name", "use_peft", mixtureKey) == nil &&
		first("training_data_path", "peft_method", "accelerate_launch_args", "save_model_dir") != nil {
		return FMS
	}
	return TRL
}

// entry is one key as it was written, with its section's name in front.
type entry struct {
	name  string
	line  int
	value *yaml.Node
}

func (e entry) overridden() bool { return e.line == 0 }

var sections = []string{
	"tutti", "accelerate_launch_args", "fsdp_config", "dataset_kwargs", "model_init_kwargs",
	"gradient_checkpointing_kwargs", "activation_checkpointing_kwargs",
}

func (d *draft) entries(mapping *yaml.Node, prefix string, depth int) []entry {
	var own, merged []entry
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		e := entry{prefix + strings.TrimSpace(key.Value), key.Line, document.Resolve(mapping.Content[i+1])}
		switch isMapping := e.value.Kind == yaml.MappingNode; {
		case key.Value == "<<" && isMapping && depth < 2:
			merged = append(merged, d.entries(e.value, prefix, depth+1)...)
		case !slices.Contains(sections, e.name) || d.LlamaFactory != nil && e.name != "tutti":
			own = append(own, e)
		case isMapping:
			own = append(own, d.entries(e.value, e.name+".", depth)...)
		case !document.IsNull(e.value):
			d.failAt(e, "expected indented `key: value` lines, found "+describe(e.value))
		}
	}
	isOwn := map[string]bool{}
	for _, e := range own {
		isOwn[e.name] = true
	}
	merged = slices.DeleteFunc(merged, func(m entry) bool { return isOwn[m.name] })
	return append(merged, own...)
}

// read settles which entry speaks for each key, and then parses those.
func (d *draft) read(entries []entry, keys []key) {
	byName := map[string]key{}
	for _, k := range keys {
		for _, name := range k.names {
			byName[name] = k
		}
	}
	chosen := map[string]entry{}
	for _, e := range entries {
		k, known := byName[e.name]
		if !known {
			d.failAt(e, d.unknownKey(e, keys))
			continue
		}
		earlier, repeated := chosen[k.names[0]]
		isPeer := repeated && earlier.overridden() == e.overridden()
		switch {
		case !repeated || e.overridden() && !earlier.overridden():
			chosen[k.names[0]] = e
		case isPeer && !k.nullable && (document.IsNull(e.value) || document.IsNull(earlier.value)):
			// A dump of transformers' arguments has both names of a renamed key, and null under one.
			if !document.IsNull(e.value) {
				chosen[k.names[0]] = e
			}
		case len(d.problems) > document.ProblemsShown:
		case isPeer && describe(earlier.value) != describe(e.value):
			d.failAt(e, fmt.Sprintf("is %s, but %s says %s; keep one", describe(e.value), earlier.place(), describe(earlier.value)))
		}
	}
	for _, k := range keys {
		e, ok := chosen[k.names[0]]
		if !ok || document.IsNull(e.value) && !k.nullable {
			continue
		}
		d.given[k.names[0]] = e
		if err := k.parse(e.value); err != nil {
			d.failAt(e, err.Error())
		}
	}
}

func (e entry) place() string {
	if e.overridden() {
		return document.SetFlag + " " + e.name
	}
	return fmt.Sprintf("%s on line %d", e.name, e.line)
}
