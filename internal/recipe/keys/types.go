package keys

import (
	"math"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Type says how a key's value is read, held and described.
type Type struct {
	// GoType is as in Go's source, and New returns a pointer to its zero value.
	GoType string
	New    func() any
	// Parse writes through such a pointer.
	Parse  func(into any, node *yaml.Node) error
	Schema Schema
}

// Schema is a piece of JSON Schema.
type Schema = map[string]any

// NewType makes a Type whose values are held as T.
func NewType[T any](schema Schema, parse func(into *T, node *yaml.Node) error) Type {
	return Type{
		GoType: strings.ReplaceAll(reflect.TypeFor[T]().String(), "interface {}", "any"),
		New:    func() any { return new(T) },
		Parse:  func(into any, node *yaml.Node) error { return parse(into.(*T), node) },
		Schema: schema,
	}
}

// Read returns a value of the type.
func (t Type) Read(node *yaml.Node) (any, error) {
	into := t.New()
	err := t.Parse(into, node)
	return reflect.ValueOf(into).Elem().Interface(), err
}

// Check is for a key whose value is not kept.
func Check(check func(*yaml.Node) error) Type {
	return NewType(Schema{}, func(_ *struct{}, node *yaml.Node) error { return check(node) })
}

// nested is for a value that the reader of recipes takes apart, so that each problem has its own line.
func nested(schema Schema) Type {
	return NewType(schema, func(*struct{}, *yaml.Node) error { return nil })
}

// optional is for a value whose absence matters.
func optional[T any](t Type) Type {
	return NewType(t.Schema, func(into **T, node *yaml.Node) error {
		*into = new(T)
		return t.Parse(*into, node)
	})
}

func orAuto(t Type) Type {
	return NewType(anyOf(t.Schema, oneOfSchema("auto")), func(_ *struct{}, node *yaml.Node) error {
		if strings.EqualFold(node.Value, "auto") {
			return nil
		}
		return t.Parse(t.New(), node)
	})
}

// The types that dialects with keys of their own need too.
var (
	Anything = Check(func(*yaml.Node) error { return nil })
	Flag     = NewType(flagSchema, parseFlag)
	Text     = NewType(scalarSchema, parseText)
	// Word is text whose surrounding space means nothing, such as a path.
	Word = NewType(scalarSchema, parseWord)
	// Words is a list, or text with commas or spaces between the items.
	Words = NewType(listSchema, parseWords)
	// Keywords are arguments for a Python function, as a mapping or as JSON text.
	Keywords  = NewType(kinds("object", "string"), parseKeywords)
	TextMap   = NewType(textMapSchema, parseTextMap)
	AnyNumber = number("a number", Schema{}, func(float64) bool { return true })
	Sources   = nested(Schema{"type": "array", "items": kinds("object")})
	Mapping   = nested(kinds("object"))
	UpToOne   = number(
		"a number above 0, up to 1",
		Schema{"exclusiveMinimum": 0, "maximum": 1},
		func(v float64) bool {
			return v > 0 && v <= 1
		},
	)
	Positive = number("a number above 0", Schema{"exclusiveMinimum": 0}, func(v float64) bool {
		return v > 0 && isCountable(v)
	})
)

var (
	choice      = optional[bool](Flag)
	seed        = Whole(0, math.MaxUint32)
	numbers     = NewType(listSchema, parseNumbers)
	notNegative = number("a number from 0 up", Schema{"minimum": 0}, isCountable)
	share       = below("a number from 0 to below 1", 1)
	belowHalf   = below("a number from 0 to below 0.5", 0.5)
	amount      = number("a whole number, or a share below 1", Schema{"minimum": 0}, isAmount)
	interval    = number(
		"a whole number above 0, or a share below 1",
		Schema{"exclusiveMinimum": 0},
		func(v float64) bool {
			return v > 0 && isAmount(v)
		},
	)
	templateVariables = NewType(Keywords.Schema, parseTemplateVariables)

	duration         = NewType(scalarSchema, parseDuration)
	optionalDuration = optional[time.Duration](duration)
	saveEvery        = NewType(scalarSchema, parseSaveEvery)
	gpuMemory        = NewType(scalarSchema, parseGPUMemory)
	gpuResource      = NewType(scalarSchema, parseGPUResource)
	objectName       = checked(validation.IsDNS1123Subdomain)
	labelValue       = checked(validation.IsValidLabelValue)
	labels           = labelMap(validation.IsValidLabelValue)
	annotations      = labelMap(func(string) []string { return nil })
	requirements     = NewType(listSchema, parseRequirements)
	tolerations      = NewType(kinds("array", "object", "string"), parseTolerations)
	podTemplate      = NewType(kinds("object"), parsePodTemplate)

	weightPatterns = NewType(listSchema, parseWeightPatterns)
	taskType       = OneOf("CAUSAL_LM", "SEQ_CLS")
)
