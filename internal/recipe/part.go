package recipe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// maxItems bounds a list whose items each name files.
const maxItems = 1000

// Part is a key's value or something within it, such as datasets[0].path. Its problems are reported at its own line.
type Part struct {
	reader *keyReader
	at     entry
}

// Part returns a key's value, which is null if the key was not given.
func (r *keyReader) Part(key string) Part {
	if e, given := r.given[key]; given {
		return Part{r, e}
	}
	return Part{r, entry{name: key, value: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}}}
}

// fileAt returns what a key holds as indented lines, or else the YAML or JSON file that it names.
func (f *inputFinder) fileAt(key, name string) (Part, bool) {
	part := f.Part(key)
	if part.IsMapping() {
		return part, true
	}
	path := f.Find(name)
	if path == "" {
		// The file is read here, so a cluster's volume cannot stand for it.
		f.Fail(key, "%s does not exist on this machine%s", name, f.suggestFile(name))
		return part, false
	}
	documents, err := document.Read(path)
	if err != nil {
		f.Fail(key, "%v", err)
		return part, false
	} else if len(documents) != 1 || documents[0].Kind != yaml.MappingNode {
		f.Fail(key, "%s is not one set of keys and values", name)
		return part, false
	}
	return Part{f.keyReader, entry{file: name, line: documents[0].Line, value: documents[0]}}, true
}

// Node is the value as it was written.
func (p Part) Node() *yaml.Node { return p.at.value }

// IsMapping reports whether the part has keys of its own.
func (p Part) IsMapping() bool { return p.at.value.Kind == yaml.MappingNode }

// IsOff is keys.IsOff, and also true for null.
func (p Part) IsOff(defaults ...string) bool {
	return document.IsNull(p.at.value) || keys.IsOff(p.at.value, defaults...)
}

// Fail records a problem with the part.
func (p Part) Fail(format string, args ...any) { p.reader.failAt(p.at, fmt.Sprintf(format, args...)) }

// Read parses the part as a key's type would.
func (p Part) Read(t keys.Type, into any) { p.check(t.Parse(into, p.at.value)) }

func (p Part) check(err error) {
	if err != nil {
		p.reader.failAt(p.at, err.Error())
	}
}

// Items returns those of a list. example shows how one begins.
func (p Part) Items(example string) (items []Part) {
	switch node := p.at.value; {
	case document.IsNull(node):
	case node.Kind != yaml.SequenceNode:
		p.check(keys.Expected("a list, with `- "+example+"` for each item", node))
	case len(node.Content) > maxItems:
		p.Fail("has more than the limit of %d items", maxItems)
	default:
		for i, item := range node.Content {
			at := entry{fmt.Sprintf("%s[%d]", p.at.name, i), item.Line, document.Resolve(item), p.at.file}
			items = append(items, Part{p.reader, at})
		}
	}
	return items
}

// Each calls see with every entry of a mapping that is not null.
func (p Part) Each(see func(name string, value Part)) {
	if !p.IsMapping() {
		if !document.IsNull(p.at.value) {
			p.check(keys.Expected("indented `key: value` lines", p.at.value))
		}
		return
	}
	prefix := strings.TrimPrefix(p.at.name+".", ".")
	for _, e := range p.reader.entries(p.at.value, prefix, 0) {
		if e.file = p.at.file; !document.IsNull(e.value) {
			see(strings.TrimPrefix(e.name, prefix), Part{p.reader, e})
		}
	}
}

// Fields says where each entry of a mapping goes: to a *string, *[]string, *map[string]string, *bool, *int (from 0) or
// *float64 (above 0), or to a func(Part). Nil accepts an entry that has no effect.
type Fields map[string]any

// Decode reads a mapping, and refuses the entries that fields lacks. It reports whether all was well.
func (p Part) Decode(fields Fields) bool {
	problems := len(p.reader.problems)
	p.Each(func(name string, value Part) {
		target, known := fields[name]
		switch into := target.(type) {
		case *string:
			value.Read(keys.Word, into)
		case *[]string:
			value.check(parseList(into, value.Node()))
		case *map[string]string:
			value.Read(keys.TextMap, into)
		case *bool:
			value.Read(keys.Flag, into)
		case *int:
			value.Read(keys.Whole(0, 1<<32-1), into)
		case *float64:
			value.Read(keys.Positive, into)
		case func(Part):
			into(value)
		case nil:
			if !known {
				value.failUnknown(name, slices.Sorted(maps.Keys(fields)))
			}
		default:
			panic(fmt.Sprintf("%s cannot be read into a %T", name, target))
		}
	})
	return len(p.reader.problems) == problems
}

func (p Part) failUnknown(name string, known []string) {
	if hint := document.SuggestKey(name, known); hint != "" {
		p.Fail("unknown key%s", hint)
	} else {
		p.Fail("unknown key; this takes %s", strings.Join(known, ", "))
	}
}

// Unsupported is for a field that is accepted only while it is off, or at one of the defaults.
func Unsupported(remedy string, defaults ...string) func(Part) {
	return func(p Part) {
		if !p.IsOff(defaults...) {
			p.Fail("not supported; %s", remedy)
		}
	}
}

// parseList takes one name or several. Unlike keys.Words, it leaves spaces in a name alone.
func parseList(into *[]string, node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*into = []string{strings.TrimSpace(node.Value)}
		return nil
	}
	return keys.Words.Parse(into, node)
}

// Imply gives a key the value that follows from this part, unless the key is given itself. Messages about the key
// then point to the part.
func (d *Draft) Imply(from Part, key string, value any) {
	if d.Has(key) {
		return
	}
	e := from.at
	e.value = &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	d.given[key] = e
	k, _ := keys.Find(keys.All, key)
	if err := d.parse(k, e.value); err != nil {
		d.failAt(e, key[strings.Index(key, ".")+1:]+": "+err.Error())
	}
}
