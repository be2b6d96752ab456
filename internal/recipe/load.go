package recipe

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Options are what the command line adds to a recipe.
type Options struct {
	// Set holds KEY=VALUE overrides.
	Set []string
	// Flags add to the tutti block's lists and mappings, and replace its other values.
	Flags []Flag
	// ForTraining also checks that the output may be written.
	ForTraining bool
	// Target is what the run's target can do. A remote one places the output's paths itself.
	Target Capabilities
	// Stub returns a local tree of empty files that are named like a remote input's, or "" for a local name.
	Stub func(p *Placement, name string, kind InputKind) (string, error)
	// RecallPaths returns where this machine had the inputs of a record, if it knows.
	RecallPaths func(id string) []string
}

// Flag is a command-line flag that stands for a key. With Pairs, each value is NAME=VALUE.
type Flag struct {
	Name, Key   string
	Values      []string
	List, Pairs bool
}

func (d *Draft) readFlags(known []keys.Key) {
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
		if k, ok := keys.Find(known, f.Key); !ok {
			d.failAt(e, "works only with a result's provenance.json")
		} else if err := d.parse(k, e.value); err != nil {
			d.failAt(e, err.Error())
		}
	}
}

// Load validates the recipe in root, which was read from file. Its error lists every problem.
func Load(file string, root *yaml.Node, dialects []Dialect, options Options) (*Recipe, error) {
	if root.Kind != yaml.MappingNode {
		return nil, document.Problem{
			File:    file,
			Line:    root.Line,
			Message: "a recipe is a set of `key: value` lines, such as model_name_or_path: ...",
		}
	}
	if isRecord(root) {
		return loadRecord(file, root, dialects, options)
	}
	// The file alone decides, so that an override never changes the defaults.
	dialect := first(dialects, func(dialect Dialect) bool { return dialect.Signs.match(root) })
	if dialect.Refuse != nil {
		if err := dialect.Refuse(file, root); err != nil {
			return nil, err
		}
	}
	d := newDraft(file, dialect)
	d.options = options
	d.read(d.override(root, options.Set), dialect.Keys)
	d.readFlags(dialect.Keys)
	dialect.Settle(d)
	d.Ignore("a recipe's progress is watched; see tutti.hang_timeout", "tutti.silence_timeout")
	stubRemoteInputs(d)
	locateModel(d)
	dialect.LocateInputs(d)
	locateImages(d)
	locateOutput(d, options.ForTraining && !options.Target.Remote)
	return d.finish()
}

func (d *Draft) finish() (*Recipe, error) {
	d.noticeIgnoredKeys()
	d.nameRemoteInputs()
	if err := d.problems.Err(); err != nil {
		return nil, err
	}
	settleProvenance(d)
	d.Notices = d.notices
	return &d.Recipe, nil
}

func (r *keyReader) override(root *yaml.Node, set []string) []entry {
	r.problems = append(r.problems, document.Override(root, set)...)
	return r.entries(root, "", 0)
}

// entry is one key as it was written, with its block's name in front.
type entry struct {
	name  string
	line  int
	value *yaml.Node
	// file is set for an entry of another file than the recipe.
	file string
}

func (e entry) overridden() bool { return e.line == 0 }

func (r *keyReader) entries(mapping *yaml.Node, prefix string, depth int) []entry {
	var own, merged []entry
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		e := entry{name: prefix + strings.TrimSpace(key.Value), line: key.Line}
		e.value = document.Resolve(mapping.Content[i+1])
		switch isMapping := e.value.Kind == yaml.MappingNode; {
		case key.Value == "<<" && isMapping && depth < 2:
			merged = append(merged, r.entries(e.value, prefix, depth+1)...)
		case !slices.Contains(r.dialect.Blocks, e.name):
			own = append(own, e)
		case isMapping:
			own = append(own, r.entries(e.value, e.name+".", depth)...)
		case !document.IsNull(e.value):
			r.failAt(e, "expected indented `key: value` lines, found "+keys.Describe(e.value))
		}
	}
	isOwn := map[string]bool{}
	for _, e := range own {
		isOwn[e.name] = true
	}
	merged = slices.DeleteFunc(merged, func(m entry) bool { return isOwn[m.name] })
	return append(merged, own...)
}

// read picks one entry for each key, among its aliases and overrides, and parses it.
func (d *Draft) read(entries []entry, known []keys.Key) {
	byName := map[string]keys.Key{}
	for _, k := range known {
		for name := range strings.FieldsSeq(k.Names) {
			byName[name] = k
		}
	}
	chosen := map[string]entry{}
	for _, e := range entries {
		k, ok := byName[e.name]
		if !ok {
			d.failAt(e, d.unknownKey(e, known))
			continue
		}
		earlier, repeated := chosen[k.Name()]
		isPeer := repeated && earlier.overridden() == e.overridden()
		switch {
		case !repeated || e.overridden() && !earlier.overridden():
			chosen[k.Name()] = e
		case isPeer && !k.Nullable && (document.IsNull(e.value) || document.IsNull(earlier.value)):
			// A dump of transformers' arguments has both names of a renamed key, and null under one.
			if !document.IsNull(e.value) {
				chosen[k.Name()] = e
			}
		case len(d.problems) > document.ProblemsShown:
		case isPeer && !document.Equal(earlier.value, e.value):
			d.failAt(e, fmt.Sprintf("is %s, but %s says %s; keep one",
				keys.Describe(e.value), earlier.place(), keys.Describe(earlier.value)))
		}
	}
	for _, k := range known {
		e, ok := chosen[k.Name()]
		if !ok || document.IsNull(e.value) && !k.Nullable {
			continue
		}
		d.given[k.Name()] = e
		if k.Ignored != "" && (!d.dialect.WritesOffKeys || !keys.IsOff(e.value)) {
			d.Ignore(k.Ignored, k.Name())
		}
		if name := document.Contradicted(e.value); name != "" {
			// The values are not shown, because they may be secrets.
			d.failAt(e, fmt.Sprintf("gives %.60q two different values; keep one", name))
		} else if err := d.parse(k, e.value); err != nil {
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
