package outbound

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// The trainer identifies a hook by the same files (trainer/tutti_trainer/spec/local_imports.py). Both pass the cases
// in trainer/tests/rules/local_imports.json.

const packageFile = "__init__.py"

var (
	moduleName   = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)
	importByName = regexp.MustCompile(`\bimport_module\(\s*["'](\w[\w.]*)["']`)
)

// importRoot is the folder from which a Python file is imported: its own, or the one above its outermost package.
func importRoot(file string) string {
	folder := filepath.Dir(file)
	for isFile(filepath.Join(folder, packageFile)) && moduleName.MatchString(filepath.Base(folder)) {
		folder = filepath.Dir(folder)
	}
	return folder
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// LocalImports lists a Python file with the local modules that it imports, directly or not, and apart from them the
// other files that their strings name. All paths are absolute, and sorted. Nothing is run.
func LocalImports(file string) (modules, named []string) {
	walk := importWalk{root: importRoot(file), modules: map[string]bool{}, named: map[string]bool{}}
	walk.folders = []string{walk.root, filepath.Dir(file)}
	for folder := filepath.Dir(file); folder != walk.root; folder = filepath.Dir(folder) {
		walk.read(filepath.Join(folder, packageFile))
	}
	walk.read(file)
	maps.DeleteFunc(walk.named, func(name string, _ bool) bool { return walk.modules[name] })
	return slices.Sorted(maps.Keys(walk.modules)), slices.Sorted(maps.Keys(walk.named))
}

type importWalk struct {
	root string
	// folders are where absolute imports are looked for.
	folders        []string
	modules, named map[string]bool
}

func (w *importWalk) read(file string) {
	if inside, _ := filepath.Rel(w.root, file); w.modules[file] || !filepath.IsLocal(inside) || !isFile(file) {
		return
	}
	w.modules[file] = true
	text := strings.NewReplacer("\ufeff", "", "\r\n", "\n").Replace(string(readHead(file, document.MaxSize)))
	for _, match := range pythonText.FindAllStringSubmatch(text, -1) {
		literal := strings.Trim(match[1], `"'`)
		if name := filepath.Join(filepath.Dir(file), literal); filepath.IsLocal(literal) && isFile(name) {
			w.named[name] = true
		}
	}
	for _, match := range importByName.FindAllStringSubmatch(text, -1) {
		w.follow(file, match[1])
	}
	code := strings.ReplaceAll(pythonText.ReplaceAllString(text, ""), "\\\n", " ")
	for _, match := range pythonImport.FindAllStringSubmatch(code, -1) {
		for item := range strings.SplitSeq(strings.Trim(match[2], "()"), ",") {
			if words := strings.Fields(item); len(words) > 0 {
				w.follow(file, joinModules(match[1], words[0]))
			}
		}
	}
}

func joinModules(from, name string) string {
	if strings.Trim(from, ".") == "" {
		return from + name
	}
	return from + "." + name
}

// follow reads each package and module on the way to a dotted name, whose last part may be no module.
func (w *importWalk) follow(importer, dotted string) {
	name, folders := strings.TrimLeft(dotted, "."), w.folders
	if level := len(dotted) - len(name); level > 0 {
		folders = []string{filepath.Join(filepath.Dir(importer), strings.Repeat("../", level-1))}
	}
	for _, at := range folders {
		for part := range strings.SplitSeq(name, ".") {
			at = filepath.Join(at, part)
			w.read(filepath.Join(at, packageFile))
			w.read(at + ".py")
		}
	}
}

// SelectModules picks what must go with the Python files of hooks, rewards and metrics. Files that are imported from
// one folder share an upload, so that they share their modules as they do here.
func SelectModules(files []string) ([]Upload, error) {
	byRoot := map[string][]string{}
	for _, file := range files {
		byRoot[importRoot(file)] = append(byRoot[importRoot(file)], file)
	}
	var uploads []Upload
	for _, root := range slices.Sorted(maps.Keys(byRoot)) {
		u, err := selectUnder(root, byRoot[root])
		if err != nil {
			return nil, err
		}
		uploads = append(uploads, u)
	}
	return uploads, nil
}

func selectUnder(root string, entries []string) (Upload, error) {
	isModule := map[string]bool{}
	for _, entry := range entries {
		modules, named := LocalImports(entry)
		for _, file := range slices.Concat([]string{entry}, modules, named) {
			isModule[file] = isModule[file] || !slices.Contains(named, file)
		}
	}
	u := Upload{From: root, purpose: pythonModules}
	for _, file := range slices.Sorted(maps.Keys(isModule)) {
		info, err := os.Stat(file)
		if err != nil {
			return u, err
		}
		name, _ := filepath.Rel(root, file)
		head := readHead(file, document.MaxSize)
		if why := whyWithheld(name, info.Size(), head); why != "" && !isModule[file] {
			u.Left = append(u.Left, name+" ("+why+")")
			continue
		}
		// The file that the user named is sent as it is, like a script.
		if knownToken.Match(head) && !slices.Contains(entries, file) {
			return u, fmt.Errorf(
				"%s is imported by %s, and seems to hold a credential, which would go to the cluster; "+
					"read that from a variable, and give it with a Secret",
				file,
				filepath.Base(entries[0]),
			)
		}
		u.Files, u.Size = append(u.Files, name), u.Size+info.Size()
		u.HubUse = cmp.Or(u.HubUse, hubUseOf(file))
	}
	if len(u.Files) == 1 {
		u.From, u.Single, u.Files = entries[0], true, nil
	}
	return u, nil
}

// Inside is the path of one of the upload's files in its copy, which for a single file is "".
func (u Upload) Inside(file string) (string, bool) {
	if u.Single {
		return "", file == u.From
	}
	name, _ := filepath.Rel(u.From, file)
	return name, importRoot(file) == u.From && u.Has(name)
}
