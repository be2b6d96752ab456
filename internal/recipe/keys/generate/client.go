package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

// From Python, dataKeys also take rows in memory, and functionKeys take functions.
var (
	dataKeys     = []string{"dataset_name", "tutti.eval_data"}
	functionKeys = []string{"tutti.preprocess", "tutti.loss", "tutti.callbacks", "tutti.metrics", "reward_funcs",
		"tools", "environment_factory"}
)

// clientTypes writes the recipe's types for the Python package, from each key's schema.
func clientTypes() string {
	var out lines
	out.add("# %s\n%s\n", banner, `"""The types of a recipe as a dict. docs/keys.md says what each key means."""`)
	out.add("from collections.abc import Callable, Iterable, Mapping, Sequence\nfrom os import PathLike")
	out.add("from typing import Any, Literal, TypedDict\n")
	// A source of a mixture has its rows under path.
	names := []string{"path"}
	for _, name := range dataKeys {
		k, _ := keys.Find(keys.All, name)
		for alias := range strings.FieldsSeq(k.Names) {
			_, last := split(alias)
			names = append(names, last)
		}
	}
	out.add("DATA_KEYS = (%s)", quoted(names))
	for _, block := range append(slices.Clone(keys.Blocks), "") {
		out.add("\n\nclass %s(TypedDict, total=False):", className(block))
		if block == "" {
			for _, inner := range keys.Blocks {
				out.add("    %s: %s | None", inner, className(inner))
			}
		}
		for _, k := range keys.All {
			for alias := range strings.FieldsSeq(k.Names) {
				if path, name := split(alias); path == block && !slices.Contains(keys.Blocks, alias) {
					out.add("    %s: %s", name, annotation(k))
				}
			}
		}
	}
	return out.String()
}

func className(block string) (name string) {
	if block == "" {
		return "Recipe"
	}
	for word := range strings.SplitSeq(block, "_") {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	return name
}

func annotation(k keys.Key) string {
	options := typesOf(k.Type.Schema)
	switch isList := strings.HasPrefix(k.Type.GoType, "[]"); {
	case slices.Contains(dataKeys, k.Name()):
		options = []string{"str", "PathLike[str]", "Iterable[Any]"}
	case slices.Contains(functionKeys, k.Name()) && isList:
		options = []string{"str", "Callable[..., Any]", "Sequence[str | Callable[..., Any]]"}
	case slices.Contains(functionKeys, k.Name()):
		options = []string{"str", "Callable[..., Any]"}
	case k.Type.GoType == "string" && slices.Contains(options, "str") && k.Name() != "tutti.cpu":
		options = []string{"str", "PathLike[str]"}
	case k.Type.GoType == "[]string":
		options = []string{"str", "Sequence[str]"}
	case strings.HasSuffix(k.Type.GoType, "bool"):
		options = []string{"bool"}
	case len(options) == 0:
		return "Any"
	}
	return strings.Join(append(options, "None"), " | ")
}

var pythonNames = map[string]string{
	"string": "str", "number": "float", "integer": "int", "boolean": "bool",
	"array": "Sequence[Any]", "object": "Mapping[str, Any]",
}

// typesOf leaves out what only a file needs, such as a number written as text, or a choice in other letters.
func typesOf(schema keys.Schema) (types []string) {
	if choices, ok := schema["enum"].([]any); ok && len(choices) > 0 {
		var values []string
		for _, choice := range choices {
			values = append(values, strings.NewReplacer("true", "True", "false", "False").Replace(fmt.Sprint(choice)))
			if text, isText := choice.(string); isText {
				values[len(values)-1] = strconv.Quote(text)
			}
		}
		return []string{"Literal[" + strings.Join(values, ", ") + "]"}
	}
	kinds, _ := schema["type"].([]string)
	if kind, single := schema["type"].(string); single {
		kinds = []string{kind}
	}
	for _, kind := range kinds {
		if pythonNames[kind] != "" && (kind != "string" || schema["pattern"] == nil) {
			types = append(types, pythonNames[kind])
		}
	}
	alternatives, _ := schema["anyOf"].([]keys.Schema)
	for _, alternative := range alternatives {
		for _, name := range typesOf(alternative) {
			if !slices.Contains(types, name) {
				types = append(types, name)
			}
		}
	}
	return types
}

func quoted(names []string) string {
	return `"` + strings.Join(names, `", "`) + `"`
}
