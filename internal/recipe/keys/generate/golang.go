package main

import (
	"go/format"
	"log"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

var initialisms = strings.Fields("bf16 bos cpu cuda eos gpu oom tf32 url")

func goName(name string) (joined string) {
	for word := range strings.SplitSeq(name, "_") {
		switch {
		case slices.Contains(initialisms, word):
			joined += strings.ToUpper(word)
		case word == "rslora":
			joined += "RSLora"
		default:
			joined += strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return joined
}

func goTypes() string {
	var out lines
	out.add("// %s\n\npackage recipe", banner)
	for _, section := range keys.Sections {
		out.add("\n// %[1]s %[2]s\ntype %[1]s struct {", section.Type, section.Doc)
		for _, f := range fieldsOf(section) {
			if f.Doc != "" {
				out.add("// %s", f.Doc)
			}
			tag := f.Name
			if f.optional {
				tag += ",omitempty"
			}
			out.add("%s %s `json:%q`", goName(f.Name), f.GoType, tag)
		}
		out.add("}")
	}
	source, err := format.Source([]byte(out.String()))
	if err != nil {
		log.Fatal(err)
	}
	return string(source)
}
