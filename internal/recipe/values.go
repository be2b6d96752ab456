package recipe

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// A parser reads a value by the type of its key, not by its looks: 2e-5 and "False" mean what they say.
type parser func(*yaml.Node) error

func describe(node *yaml.Node) string {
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

func expected(what string, node *yaml.Node) error {
	return fmt.Errorf("expected %s, found %s", what, describe(node))
}

func text(into *string) parser {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.ScalarNode {
			return expected("text (put it in quotes)", node)
		}
		*into = node.Value
		return nil
	}
}

// word is text whose surrounding space means nothing, such as a path.
func word(into *string) parser {
	return func(node *yaml.Node) error {
		err := text(into)(node)
		*into = strings.TrimSpace(*into)
		return err
	}
}

func truth(node *yaml.Node) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(node.Value)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

func flag(into *bool) parser {
	return func(node *yaml.Node) (err error) {
		var ok bool
		if *into, ok = truth(node); !ok {
			err = expected("true or false", node)
		}
		return err
	}
}

// choice is a flag whose absence matters.
func choice(into **bool) parser { return present(into, flag) }

func numeric(node *yaml.Node) (float64, bool) {
	value, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(node.Value), "_", ""), 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
}

// bounds describes the numbers that a key takes.
type bounds struct {
	what   string
	allows func(float64) bool
}

var (
	positive    = bounds{"a number above 0", func(v float64) bool { return v > 0 && v <= math.MaxInt32 }}
	notNegative = bounds{"a number from 0 up", func(v float64) bool { return v >= 0 && v <= math.MaxInt32 }}
	share       = bounds{"a number from 0 to below 1", func(v float64) bool { return v >= 0 && v < 1 }}
	amount      = bounds{"a whole number, or a share below 1", func(v float64) bool {
		return notNegative.allows(v) && (v < 1 || v == math.Trunc(v))
	}}
	interval = bounds{"a whole number above 0, or a share below 1", func(v float64) bool { return v > 0 && amount.allows(v) }}
)

func number(into *float64, b bounds) parser {
	return func(node *yaml.Node) error {
		value, ok := numeric(node)
		if !ok || !b.allows(value) {
			return expected(b.what, node)
		}
		*into = value
		return nil
	}
}

func whole(into *int, least, most int) parser {
	return func(node *yaml.Node) error {
		value, ok := numeric(node)
		if ok && value == math.Trunc(value) && value >= float64(least) && value <= float64(most) {
			*into = int(value)
			return nil
		}
		if value > float64(most) {
			return expected(fmt.Sprintf("a whole number up to %d", most), node)
		}
		return expected(fmt.Sprintf("a whole number from %d up", least), node)
	}
}

func atLeast(into *int, least int) parser { return whole(into, least, math.MaxInt32) }

// limit reads a whole number, where null and -1 mean no limit, which is stored as 0.
func limit(into *int, least int) parser {
	return func(node *yaml.Node) error {
		if document.IsNull(node) || node.Value == "-1" || node.Value == "None" {
			*into = 0
			return nil
		}
		return atLeast(into, least)(node)
	}
}

// oneOf takes options in any case. An option written "a=b" is another spelling of b.
func oneOf(into *string, options ...string) parser {
	return func(node *yaml.Node) error {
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
		return fmt.Errorf("%w%s", expected("one of "+strings.Join(names, ", "), node), document.SuggestKey(node.Value, names))
	}
}

// words takes a list, or text with commas or spaces between the items.
func words(into *[]string) parser {
	return func(node *yaml.Node) error {
		if node.Kind == yaml.ScalarNode {
			*into = strings.FieldsFunc(node.Value, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
			return nil
		}
		for _, item := range node.Content {
			if item = document.Resolve(item); node.Kind != yaml.SequenceNode || item.Kind != yaml.ScalarNode {
				return expected("a list of names", node)
			}
			*into = append(*into, strings.TrimSpace(item.Value))
		}
		return nil
	}
}

func textMap(into *map[string]string) parser {
	return func(node *yaml.Node) error {
		// The value is not shown, because it may hold a secret.
		if node.Kind != yaml.MappingNode || node.Decode(into) != nil {
			return errors.New("expected `NAME: value` lines")
		}
		return nil
	}
}

// maxArgumentDepth leaves Jinja's parser, which recurses a dozen times for each level, within Python's stack.
const maxArgumentDepth = 20

func decodeArguments(node *yaml.Node, into *map[string]any) error {
	if node.Decode(into) != nil && json.Unmarshal([]byte(node.Value), into) != nil {
		return expected("`name: value` lines", node)
	}
	if document.Depth(*into) > maxArgumentDepth {
		return fmt.Errorf("nested deeper than the limit of %d levels", maxArgumentDepth)
	}
	return nil
}

// keywords takes arguments for a Python function, as a mapping or as JSON text.
func keywords(into *map[string]any) parser {
	return func(node *yaml.Node) error {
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
			return expected("plain numbers and text", node)
		}
		return nil
	}
}

// isOff reports whether a value asks for nothing, or for one of the given defaults.
func isOff(node *yaml.Node, defaults ...string) bool {
	if node.Kind != yaml.ScalarNode {
		return len(node.Content) == 0
	}
	on, isFlag := truth(node)
	value, isNumber := numeric(node)
	spelt := strings.ToLower(node.Value)
	return isFlag && !on || isNumber && value == 0 || spelt == "" || spelt == "none" || slices.Contains(defaults, spelt)
}
