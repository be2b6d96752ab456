package keys

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// reservedVariables are set for each chat, or are words of Jinja's own.
var reservedVariables = []string{
	"messages", "add_generation_prompt", "tokenize", "chat_template", "true", "false", "none", "True", "False", "None",
}

var jinjaName = regexp.MustCompile(`^[A-Za-z]\w*$`)

// parseTemplateVariables takes a mapping, or JSON text. In Jinja any text is true, so `off` must not stay text.
func parseTemplateVariables(into *map[string]any, node *yaml.Node) error {
	if err := decodeArguments(node, into); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(*into)) {
		if !jinjaName.MatchString(name) || slices.Contains(reservedVariables, name) {
			return fmt.Errorf("%q cannot be a variable of the template", name)
		}
		if value, isText := (*into)[name].(string); isText && value != "0" && value != "1" {
			if on, isFlag := Truth(&yaml.Node{Value: value}); isFlag {
				(*into)[name] = on
			}
		}
	}
	// YAML would make a time of 2026-01-31.
	for pair := range slices.Chunk(node.Content, 2) {
		if len(pair) == 2 && pair[1].ShortTag() == "!!timestamp" {
			(*into)[pair[0].Value] = pair[1].Value
		}
	}
	if _, err := json.Marshal(*into); err != nil {
		return Expected("plain numbers and text", node)
	}
	return nil
}
