package document

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// SetFlag stands for the file name in problems with an override. Nodes that an override made have no line.
const SetFlag = "--set"

// Override applies each KEY=VALUE, where KEY is dotted and VALUE is YAML.
func Override(root *yaml.Node, assignments []string) (problems Problems) {
	for _, assignment := range assignments {
		if mistake := assign(root, assignment); mistake != "" {
			problems = append(problems, Problem{File: SetFlag, Message: mistake})
		}
	}
	return problems
}

func assign(root *yaml.Node, assignment string) (mistake string) {
	path, text, ok := strings.Cut(assignment, "=")
	steps := strings.Split(strings.TrimSpace(path), ".")
	if !ok || slices.Contains(steps, "") {
		return strconv.Quote(assignment) + " must look like KEY=VALUE, as in learning_rate=1e-4"
	}
	value := parseValue(text)
	var over Problem
	if errors.As(checkLimits(SetFlag, value), &over) {
		return path + ": " + over.Message
	} else if len(steps) > MaxDepth {
		return fmt.Sprintf("%.60s...: nested deeper than the limit of %d levels", path, MaxDepth)
	}
	node, key := root, new(yaml.Node)
	for _, step := range steps {
		// A copy, so that other users of an anchor keep their value.
		*node = *clone(Resolve(node))
		index, err := strconv.Atoi(step)
		switch {
		case node.Kind != yaml.SequenceNode:
			key, node = claim(node, step)
		case err != nil || index < 0 || index >= len(node.Content):
			return path + ": the list has no item " + step
		default:
			key, node = new(yaml.Node), node.Content[index]
		}
	}
	*node, key.Line = *value, 0
	return ""
}

// claim returns the entry at name, and makes one if there is none.
func claim(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if mapping.Kind != yaml.MappingNode {
		*mapping = yaml.Node{Kind: yaml.MappingNode}
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i], mapping.Content[i+1]
		}
	}
	key, value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name}, &yaml.Node{Kind: yaml.MappingNode}
	mapping.Content = append(mapping.Content, key, value)
	return key, value
}

// clone copies a node and its direct children.
func clone(node *yaml.Node) *yaml.Node {
	copied := *node
	copied.Anchor, copied.Content = "", nil
	for _, child := range node.Content {
		copied.Content = append(copied.Content, new(*child))
	}
	return &copied
}

// parseValue reads quoted text, lists and mappings as YAML, and anything else as it stands. YAML would take
// "### Answer:" for a comment, and "Q: {{q}}" for a mapping.
func parseValue(text string) *yaml.Node {
	var parsed yaml.Node
	structured := text != "" && strings.ContainsRune(`"'[{`, rune(text[0])) && !strings.HasPrefix(text, "{{") &&
		!strings.HasPrefix(text, "{%")
	if !structured || yaml.Unmarshal([]byte(text), &parsed) != nil || len(parsed.Content) == 0 || hasAlias(&parsed) {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	}
	forgetLines(&parsed)
	return parsed.Content[0]
}

func hasAlias(node *yaml.Node) bool {
	return node.Kind == yaml.AliasNode || slices.ContainsFunc(node.Content, hasAlias)
}

func forgetLines(node *yaml.Node) {
	node.Line = 0
	for _, child := range node.Content {
		forgetLines(child)
	}
}
