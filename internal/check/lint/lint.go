// Package lint finds known mistakes in manifests, and in the scripts and configs that they carry.
package lint

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/document"
)

// The severities.
const (
	// Error will fail, or do something else than it says.
	Error = "error"
	// Warning is likely to fail, or to waste the hardware.
	Warning = "warning"
	// Note matters on some clusters only, or is a matter of care.
	Note = "note"
)

// Finding is one mistake. Line is 0 where there is none.
type Finding struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Message  string `json:"message"`
}

// File is a manifest, a Python script or a shell script, told apart by its name.
type File struct{ Name, Text string }

// hit reports a place. The values fill the rule's message.
type hit func(at node, values ...any)

type rule struct {
	id, severity, message string
	find                  func(*subject, hit)
}

var rules = slices.Concat(scriptRules, jobRules, configRules, queueRules, servingRules, networkRules, nodeRules)

// subject is all the files, since some mistakes lie between two objects.
type subject struct {
	objects []node
	scripts []script
}

// Files applies every rule. A manifest that does not parse is still searched as text.
func Files(files []File) []Finding {
	s := new(subject)
	for _, f := range files {
		s.add(f)
	}
	var findings []Finding
	seen := map[Finding]bool{}
	for _, r := range rules {
		r.find(s, func(at node, values ...any) {
			if f := (Finding{r.id, r.severity, at.file, at.line, fmt.Sprintf(r.message, values...)}); !seen[f] {
				seen[f], findings = true, append(findings, f)
			}
		})
	}
	Sort(findings)
	return findings
}

// Sort orders findings by file and line.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
}

// IsScript reports whether a file's name is that of a Python or shell script.
func IsScript(name string) bool { return languageOf(name) != 0 }

func languageOf(name string) language {
	return map[string]language{".py": python, ".sh": shell, ".bash": shell}[strings.ToLower(filepath.Ext(name))]
}

func (s *subject) add(f File) {
	whole := script{text: f.Text, start: node{file: f.Name, line: 1}, verbatim: true, language: languageOf(f.Name)}
	if whole.language != 0 {
		s.scripts = append(s.scripts, whole)
		return
	}
	roots, err := document.Parse(f.Name, f.Text)
	if err != nil {
		whole.language = python | shell | unparsed
		s.scripts = append(s.scripts, whole)
	}
	for _, root := range roots {
		objects := []node{{root, f.Name, root.Line}}
		if strings.HasSuffix(objects[0].get("kind").text(), "List") {
			objects = objects[0].get("items").items()
		}
		for _, object := range objects {
			s.objects = append(s.objects, object)
			s.addScripts(object)
		}
	}
}

func (s *subject) addScripts(object node) {
	if object.get("kind").text() == "ConfigMap" {
		for name, value := range object.get("data").entries() {
			if IsScript(name) {
				s.scripts = append(s.scripts, value.script(languageOf(name)))
			}
		}
	}
	s.scripts = append(s.scripts, object.get("spec.entrypoint").script(shell))
	for _, c := range containersOf(object) {
		for _, word := range slices.Concat(c.get("command").items(), c.get("args").items()) {
			// The Kubeflow SDK puts a whole Python function into an argument.
			s.scripts = append(s.scripts, word.script(shell|python))
		}
	}
}

// kind lists the objects of some kinds.
func (s *subject) kind(kinds ...string) (found []node) {
	for _, object := range s.objects {
		if slices.Contains(kinds, object.get("kind").text()) {
			found = append(found, object)
		}
	}
	return found
}

// each makes a rule of a test that looks at one object of a kind.
func each(kind string, look func(object node, hit hit)) func(*subject, hit) {
	return func(s *subject, hit hit) {
		for _, object := range s.kind(kind) {
			look(object, hit)
		}
	}
}

// node is a value and its place. One that is absent has the place of its parent, so paths need no checks on the way.
type node struct {
	value *yaml.Node
	file  string
	line  int
}

func (n node) is(kind yaml.Kind) bool { return n.value != nil && n.value.Kind == kind }
func (n node) present() bool          { return n.value != nil && !document.IsNull(n.value) }
func (n node) isString() bool         { return n.is(yaml.ScalarNode) && n.value.ShortTag() == "!!str" }
func (n node) isTrue() bool           { return strings.EqualFold(n.text(), "true") }

func (n node) text() string {
	if !n.is(yaml.ScalarNode) || !n.present() {
		return ""
	}
	return n.value.Value
}

// get follows a dotted path; key takes a name that has dots of its own.
func (n node) get(path string) node {
	for name := range strings.SplitSeq(path, ".") {
		n = n.key(name)
	}
	return n
}

func (n node) key(name string) node {
	for _, owner := range []node{n, n.own("<<")} {
		if found := owner.own(name); found.value != nil {
			return found
		}
	}
	return node{nil, n.file, n.line}
}

func (n node) own(name string) node {
	if n.value != nil {
		if key, value := document.Find(n.value, name); key != nil {
			return node{value, n.file, key.Line}
		}
	}
	return node{}
}

func (n node) items() (items []node) {
	if n.is(yaml.SequenceNode) {
		for _, item := range n.value.Content {
			items = append(items, node{document.Resolve(item), n.file, item.Line})
		}
	}
	return items
}

func (n node) texts() (texts []string) {
	for _, item := range n.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (n node) entries() func(func(string, node) bool) {
	return func(yield func(string, node) bool) {
		for i := 0; n.is(yaml.MappingNode) && i+1 < len(n.value.Content); i += 2 {
			if key := n.value.Content[i]; !yield(key.Value, node{document.Resolve(n.value.Content[i+1]), n.file, key.Line}) {
				return
			}
		}
	}
}

// walk visits all that is under n. It does not follow aliases, whose targets are visited where they stand.
func (n node) walk(visit func(node)) {
	if n.value == nil {
		return
	}
	visit(n)
	for _, child := range n.value.Content {
		node{child, n.file, child.Line}.walk(visit)
	}
}

// parsed reads a string as the JSON or YAML that it holds, with the lines of the outer file.
func (n node) parsed() node {
	text := n.script(0)
	roots, err := document.Parse(n.file, text.text)
	if err != nil || len(roots) == 0 {
		return node{nil, n.file, n.line}
	}
	node{value: roots[0]}.walk(func(inner node) { inner.value.Line = text.place(inner.value.Line - 1).line })
	return node{roots[0], n.file, n.line}
}

func (n node) name() string      { return n.get("metadata.name").text() }
func (n node) namespace() string { return n.get("metadata.namespace").text() }
