package keys

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// Describe shows a value in a message.
func Describe(node *yaml.Node) string {
	if node.Kind == yaml.ScalarNode {
		return fmt.Sprintf("%.60q", node.Value)
	}
	var value any
	if node.Decode(&value) == nil {
		if encoded, err := json.Marshal(value); err == nil {
			return fmt.Sprintf("%.200s", encoded)
		}
	}
	return "a nested value"
}

// Expected is the error for a value of the wrong type.
func Expected(what string, node *yaml.Node) error {
	return fmt.Errorf("expected %s, found %s", what, Describe(node))
}

func parseText(into *string, node *yaml.Node) error {
	if node.Kind != yaml.ScalarNode {
		return Expected("text (put it in quotes)", node)
	}
	*into = node.Value
	return nil
}

func parseWord(into *string, node *yaml.Node) error {
	err := parseText(into, node)
	*into = strings.TrimSpace(*into)
	return err
}

var trueWords, falseWords = []string{"true", "yes", "on", "1"}, []string{"false", "no", "off", "0"}

// Truth reads a value that may be a flag.
func Truth(node *yaml.Node) (value, ok bool) {
	word := strings.ToLower(strings.TrimSpace(node.Value))
	value = slices.Contains(trueWords, word)
	return value, value || slices.Contains(falseWords, word)
}

func parseFlag(into *bool, node *yaml.Node) (err error) {
	var ok bool
	if *into, ok = Truth(node); !ok {
		err = Expected("true or false", node)
	}
	return err
}

func numeric(node *yaml.Node) (float64, bool) {
	value, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(node.Value), "_", ""), 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
}

func isCountable(v float64) bool { return v >= 0 && v <= math.MaxInt32 }

func isAmount(v float64) bool { return isCountable(v) && (v < 1 || v == math.Trunc(v)) }

func number(what string, bounds Schema, allows func(float64) bool) Type {
	return NewType(numberSchema("number", bounds), func(into *float64, node *yaml.Node) error {
		value, ok := numeric(node)
		if !ok || !allows(value) {
			return Expected(what, node)
		}
		*into = value
		return nil
	})
}

func below(what string, end float64) Type {
	return number(what, Schema{"minimum": 0, "exclusiveMaximum": end},
		func(v float64) bool { return v >= 0 && v < end })
}

func atLeast(least int) Type { return Whole(least, math.MaxInt32) }

// Whole is a whole number between two others, or one of them.
func Whole(least, most int) Type {
	return NewType(
		numberSchema("integer", Schema{"minimum": least, "maximum": most}),
		func(into *int, node *yaml.Node) error {
			value, ok := numeric(node)
			if ok && value == math.Trunc(value) && value >= float64(least) && value <= float64(most) {
				*into = int(value)
				return nil
			}
			if value > float64(most) {
				return Expected(fmt.Sprintf("a whole number up to %d", most), node)
			}
			return Expected(fmt.Sprintf("a whole number from %d up", least), node)
		},
	)
}

// limit reads a whole number, where null and -1 mean no limit, which is stored as 0.
func limit(least int) Type {
	return NewType(
		anyOf(atLeast(least).Schema, Schema{"enum": []any{-1, "None"}}),
		func(into *int, node *yaml.Node) error {
			if document.IsNull(node) || node.Value == "-1" || node.Value == "None" {
				*into = 0
				return nil
			}
			return atLeast(least).Parse(into, node)
		},
	)
}

// OneOf takes options in any case. An option written "a=b" is another spelling of b.
func OneOf(options ...string) Type {
	return NewType(oneOfSchema(options...), func(into *string, node *yaml.Node) error {
		var names []string
		for _, option := range options {
			spelling, meaning, isAlias := strings.Cut(option, "=")
			if !isAlias {
				meaning, names = spelling, append(names, spelling)
			}
			if node.Kind == yaml.ScalarNode && strings.EqualFold(strings.TrimSpace(node.Value), spelling) {
				*into = meaning
				return nil
			}
		}
		return fmt.Errorf("%w%s", Expected("one of "+strings.Join(names, ", "), node),
			document.SuggestKey(node.Value, names))
	})
}

func parseWords(into *[]string, node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*into = strings.FieldsFunc(node.Value, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
		return nil
	}
	*into = nil
	for _, item := range node.Content {
		if item = document.Resolve(item); node.Kind != yaml.SequenceNode || item.Kind != yaml.ScalarNode {
			return Expected("a list of names", node)
		}
		*into = append(*into, strings.TrimSpace(item.Value))
	}
	return nil
}

func parseNumbers(into *[]float64, node *yaml.Node) error {
	var items []string
	err := parseWords(&items, node)
	for _, item := range items {
		value, ok := numeric(&yaml.Node{Value: item})
		if *into = append(*into, value); !ok {
			return Expected("a list of numbers", node)
		}
	}
	return err
}

func parseTextMap(into *map[string]string, node *yaml.Node) error {
	// The value is not shown, because it may hold a secret.
	if node.Kind != yaml.MappingNode || node.Decode(into) != nil {
		return errors.New("expected `NAME: value` lines")
	}
	return nil
}

// maxArgumentDepth leaves Jinja's parser, which recurses a dozen times for each level, within Python's stack.
const maxArgumentDepth = 20

func decodeArguments(node *yaml.Node, into *map[string]any) error {
	if node.Decode(into) != nil && json.Unmarshal([]byte(node.Value), into) != nil {
		return Expected("`name: value` lines", node)
	}
	if document.Depth(*into) > maxArgumentDepth {
		return fmt.Errorf("nested deeper than the limit of %d levels", maxArgumentDepth)
	}
	return nil
}

func parseKeywords(into *map[string]any, node *yaml.Node) error {
	if err := decodeArguments(node, into); err != nil {
		return err
	}
	for name, value := range *into {
		if s, isText := value.(string); isText {
			if n, ok := numeric(&yaml.Node{Value: s}); ok {
				(*into)[name] = n
			}
		}
	}
	if _, err := json.Marshal(*into); err != nil {
		return Expected("plain numbers and text", node)
	}
	return nil
}

// IsOff reports whether a value asks for nothing, or for one of the given defaults.
func IsOff(node *yaml.Node, defaults ...string) bool {
	if node.Kind != yaml.ScalarNode {
		return len(node.Content) == 0
	}
	on, isFlag := Truth(node)
	value, isNumber := numeric(node)
	spelt := strings.ToLower(node.Value)
	return isFlag && !on || isNumber && value == 0 || spelt == "" || spelt == "none" || slices.Contains(defaults, spelt)
}

var rowRange = regexp.MustCompile(`.\[\d*(:\d*)?\]$`)

// parseWeightPatterns takes Axolotl's patterns, but for those that end in a range of rows.
func parseWeightPatterns(into *[]string, node *yaml.Node) error {
	err := parseWords(into, node)
	if at := slices.IndexFunc(*into, rowRange.MatchString); at >= 0 {
		return fmt.Errorf("%q: a range of rows is not supported; a weight trains whole or not at all", (*into)[at])
	}
	return err
}
