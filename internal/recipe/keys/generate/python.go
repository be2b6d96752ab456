package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

const pythonHead = `# %s
"""The resolved recipe. Go has validated it and filled in every default."""

from dataclasses import dataclass, field
from typing import Any

from tutti_trainer.spec import reader

FORMAT = %d
SFT = %q`

// pythonMembers are what classes have besides their fields.
var pythonMembers = map[string]string{
	"Data": `
    @property
    def pack_length(self) -> int:
        return self.max_length or self.default_length`,
	"Objective": `
    def names(self) -> list[str]:
        return [candidate.name for candidate in self.candidates or []] or [SFT]

    @property
    def name(self) -> str:
        return self.names()[0]`,
	"Recipe": `    # The JSON itself, for the result's record.
    resolved: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)


def parse(raw: dict[str, Any]) -> Recipe:
    return reader.read_recipe(Recipe, raw, FORMAT)`,
}

var (
	pythonScalars = map[string]string{"string": "str", "int": "int", "int64": "int", "float64": "float", "bool": "bool"}
	pythonZeros   = map[string]string{"str": `""`, "int": "0", "float": "0", "bool": "False"}
)

func pythonType(goType string) string {
	if inner, ok := strings.CutPrefix(goType, "*"); ok {
		return pythonType(inner) + " | None"
	}
	switch item, isList := strings.CutPrefix(goType, "[]"); {
	case goType == "[]Reward":
		// GRPO always has one, while Go writes other empty lists as null.
		return "list[Reward]"
	case isList:
		return "list[" + pythonType(item) + "] | None"
	case strings.HasPrefix(goType, "map[string]"):
		return "dict[str, Any] | None"
	}
	if goType == strings.ToUpper(goType) {
		goType = goType[:1] + strings.ToLower(goType[1:])
	}
	return cmp.Or(pythonScalars[goType], goType)
}

func pythonTypes() string {
	var out lines
	out.add(pythonHead, banner, keys.Format, keys.SFT)
	for _, section := range append(slices.Clone(keys.Sections), keys.Root) {
		class := pythonType(section.Type)
		out.add("\n\n@dataclass(frozen=True, kw_only=True)\nclass %[1]s:\n    \"\"\"%[1]s %[2]s\"\"\"\n",
			class, section.Doc)
		for _, f := range fieldsOf(section) {
			if f.Doc != "" {
				out.add("    # %s", f.Doc)
			}
			annotation := pythonType(f.GoType)
			if strings.TrimLeft(f.GoType, "*[]") == section.Type {
				annotation = `"` + annotation + `"`
			}
			if f.optional || section.Absent != nil {
				annotation += " = " + cmp.Or(section.Absent[f.Name], pythonZeros[annotation], "None")
			}
			out.add("    %s: %s", f.Name, annotation)
		}
		if members := pythonMembers[class]; members != "" {
			out.add("%s", members)
		}
	}
	out.add("\n\n# The fields and whole sections that may differ on resuming, and why.")
	pythonDict(&out, "HARMLESS", harmlessFields())
	out.add("\n# The user's key for each field that is not named like it.")
	pythonDict(&out, "KEYS", keysOfFields())
	return out.String()
}

func pythonDict(out *lines, name string, entries map[string]string) {
	out.add("%s = {", name)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		out.add("    %q: %q,", key, entries[key])
	}
	out.add("}")
}

func harmlessFields() map[string]string {
	reasons := map[string]string{"resolved": "repeats the other fields"}
	for _, section := range append(slices.Clone(keys.Sections), keys.Root) {
		for _, derived := range section.Derived {
			for path := range strings.SplitSeq(section.Paths, " ") {
				if derived.Harmless != "" {
					reasons[strings.TrimPrefix(path+"."+derived.Name, ".")] = derived.Harmless
				}
			}
		}
	}
	for _, k := range keys.All {
		if k.Harmless != "" {
			reasons[k.Field] = k.Harmless
		}
	}
	return reasons
}

// keysOfFields leaves out the fields that no refusal names.
func keysOfFields() map[string]string {
	names, harmless := map[string]string{}, harmlessFields()
	for _, k := range keys.All {
		if section, _ := split(k.Field); section == "placement" || harmless[section] != "" || k.Harmless != "" {
			k.Field = ""
		}
		for _, field := range strings.Fields(k.Field + " " + k.Feeds) {
			names[field] = strings.TrimPrefix(names[field]+" or "+k.Name(), " or ")
		}
	}
	maps.DeleteFunc(names, func(field, key string) bool { return strings.HasSuffix(field, "."+key) })
	return names
}
