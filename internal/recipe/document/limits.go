package document

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// What one document may hold, with its aliases written out. Deeper values overflow Python's stack, and YAML compares
// each key of a mapping with every other.
const (
	MaxDepth  = 64
	MaxKeys   = 5000
	MaxValues = 500_000
)

// checkLimits stops at the first limit, so an alias that holds itself, or a billion others, is refused quickly.
func checkLimits(file string, root *yaml.Node) error {
	values := 0
	var walk func(node *yaml.Node, depth int) error
	walk = func(node *yaml.Node, depth int) error {
		refuse := func(format string, limit int) error {
			return Problem{File: file, Line: node.Line, Message: fmt.Sprintf(format, limit)}
		}
		value := Resolve(node)
		switch values++; {
		case depth > MaxDepth:
			return refuse("nested deeper than the limit of %d levels; remove the brackets that are too many", MaxDepth)
		case value.Kind == yaml.MappingNode && len(value.Content) > 2*MaxKeys:
			return refuse("more than the limit of %d keys in one mapping; is this a data file?", MaxKeys)
		case values > MaxValues:
			return refuse("more than the limit of %d keys and values; is this a data file?", MaxValues)
		}
		for _, child := range value.Content {
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(root, 0)
}

// Depth counts the lists and mappings around the innermost part of a decoded value.
func Depth(value any) (depth int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			depth = max(depth, 1+Depth(item))
		}
	case map[string]any:
		for _, item := range value {
			depth = max(depth, 1+Depth(item))
		}
	}
	return depth
}
