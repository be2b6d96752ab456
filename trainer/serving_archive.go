package trainer

import (
	"path"
	"regexp"
	"strings"
)

// The trainer imports its own modules in this one form.
var ownImport = regexp.MustCompile(`(?m)^\s*from (` + root + `[\w.]*) import (\([^)]*\)|.*)`)

// The agent imports this only after training.
const pushToHub = root + "/shipping/push_to_hub"

// ServingParts is Parts with only what a server and its agent import.
func ServingParts() ([]Part, error) {
	files := map[string]bool{}
	for _, module := range []string{"__main__", root + "/commands/agent", root + "/commands/serve"} {
		addWithImports(files, module)
	}
	return partsOf(func(file string) bool {
		// A module's data lies beside it, under its name.
		return files[strings.TrimSuffix(file, path.Ext(file))+".py"]
	})
}

// addWithImports takes a module's path without an ending. A name that is no module, such as a class, adds nothing.
func addWithImports(files map[string]bool, module string) {
	for _, file := range []string{module + ".py", module + "/__init__.py"} {
		text, err := source.ReadFile(file)
		if err != nil || files[file] || module == pushToHub {
			continue
		}
		files[file] = true
		addWithImports(files, path.Dir(module))
		for _, statement := range ownImport.FindAllStringSubmatch(string(text), -1) {
			from := strings.ReplaceAll(statement[1], ".", "/")
			addWithImports(files, from)
			for name := range strings.FieldsSeq(strings.NewReplacer("(", " ", ")", " ", ",",
				" ").Replace(statement[2])) {
				addWithImports(files, from+"/"+name)
			}
		}
	}
}
