package outbound

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

const maxEntries = 20000

var (
	codeExtensions  = []string{".py", ".sh"}
	settingsEndings = []string{".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".txt", ".jinja"}
)

// Code is what goes along with a script. Its names are sorted, and relative to the script's folder.
type Code struct {
	// Sources are the script and the code around it. Others are the files that something names.
	Sources, Others []string
	// Withheld has a notice for each file that the script may miss.
	Withheld []string
	// HubUse says how the script reaches the Hugging Face Hub. It is "" if it does not.
	HubUse string
}

// Files lists all that is sent.
func (c Code) Files() []string { return slices.Concat(c.Sources, c.Others) }

// SelectCode takes the code in and under a script's folder. It takes another file only if include matches it, or if
// it is small and the script, a module that it imports, an argument or a file of settings names it. What looks like a
// credential needs include, or for code an import. Variables count as arguments, in the form NAME=VALUE.
func SelectCode(script string, args, include []string) (Code, error) {
	if _, err := document.ReadText(script); err != nil {
		return Code{}, err
	}
	s := selection{folder: filepath.Dir(script), named: newMentions(), sent: map[string]bool{}}
	if err := s.listFolder(); err != nil {
		return Code{}, document.Problem{File: script, Message: err.Error()}
	}
	s.send(filepath.Base(script))
	for _, pattern := range include {
		if err := s.include(pattern); err != nil {
			return Code{}, fmt.Errorf("--include %s: %w", pattern, err)
		}
	}
	for _, arg := range args {
		s.readArgument(arg)
	}
	for s.takeNamed() {
	}
	s.takeOtherCode()
	// A module of the user's own, such as evaluate.py, hides the library of that name.
	maps.DeleteFunc(s.named.packages, func(name string, _ bool) bool {
		return s.sent[name+".py"] || s.sent[name+"/__init__.py"]
	})
	code := Code{Withheld: s.withheld, HubUse: s.named.hubUse()}
	for _, name := range slices.Sorted(maps.Keys(s.sent)) {
		if isCode(name) {
			code.Sources = append(code.Sources, name)
		} else {
			code.Others = append(code.Others, name)
		}
	}
	return code, nil
}

func isCode(name string) bool { return slices.Contains(codeExtensions, extension(name)) }

type selection struct {
	folder string
	// undecided has the sizes of the folder's files that are neither sent nor withheld.
	undecided map[string]int64
	named     *mentions
	sent      map[string]bool
	withheld  []string
}

func (s *selection) listFolder() error {
	folder, seen := os.DirFS(s.folder), 0
	s.undecided = map[string]int64{}
	return fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if seen++; seen > maxEntries {
			return fmt.Errorf("its folder has more than the limit of %d files; give it a folder of its own", maxEntries)
		}
		if err != nil || name == "." {
			return nil
		}
		if entry.IsDir() && !mayHoldCode(folder, name) {
			return fs.SkipDir
		}
		if info, err := fs.Stat(folder, name); err == nil && info.Mode().IsRegular() {
			s.undecided[name] = info.Size()
		}
		return nil
	})
}

func mayHoldCode(folder fs.FS, name string) bool {
	_, notEnvironment := fs.Stat(folder, name+"/pyvenv.cfg")
	base := path.Base(name)
	installed := []string{"__pycache__", "node_modules", "site-packages"}
	return notEnvironment != nil && base[0] != '.' && !slices.Contains(installed, base)
}

func (s *selection) head(name string) []byte {
	return readHead(filepath.Join(s.folder, name), document.MaxSize)
}

// send selects a file, and scans it for the names of further files.
func (s *selection) send(name string) {
	delete(s.undecided, name)
	s.sent[name] = true
	if isCode(name) || slices.Contains(settingsEndings, extension(name)) && extension(name) != ".txt" {
		s.named.addFile(name, string(s.head(name)))
	}
}

func (s *selection) withhold(name, why string) {
	delete(s.undecided, name)
	s.withheld = append(s.withheld, fmt.Sprintf("%s stays here, since it %s; --include sends it", name, why))
}

// include looks under the working directory, and then beside the script.
func (s *selection) include(pattern string) error {
	matches, err := filepath.Glob(pattern)
	if len(matches) == 0 && err == nil {
		matches, err = filepath.Glob(filepath.Join(s.folder, pattern))
	}
	if len(matches) == 0 {
		return fmt.Errorf("no file matches it, under the working directory or beside the script%s",
			document.SuggestFile(pattern))
	}
	top, _ := filepath.Abs(s.folder)
	for _, match := range matches {
		match, _ = filepath.Abs(match)
		inside, _ := filepath.Rel(top, match)
		if !filepath.IsLocal(inside) {
			return fmt.Errorf("%s is not in or under the script's folder; give it to the script as an argument", match)
		}
		if info, err := os.Stat(match); err == nil && info.Mode().IsRegular() {
			s.send(inside)
		}
		for name := range s.undecided {
			isBelow := inside == "." || strings.HasPrefix(name, inside+"/")
			if isBelow && !looksLikeCredential(name, s.head(name)) {
				s.send(name)
			}
		}
	}
	return err
}

// readArgument leaves a file to be uploaded as an input, and reads what that names.
func (s *selection) readArgument(arg string) {
	value := arg
	name, after, joined := strings.Cut(arg, "=")
	if joined {
		value = after
	}
	isUploaded := !joined || strings.HasPrefix(name, "-")
	if info, err := os.Stat(value); err != nil || !info.Mode().IsRegular() || !isUploaded {
		s.named.addLiteral(value)
	} else if slices.Contains(settingsEndings, extension(value)) && info.Size() <= smallFile {
		s.named.addFile(filepath.Base(value), string(readHead(value, smallFile)))
	}
}

// takeNamed selects the files that are mentioned. It reports whether there were any, as those may mention more.
func (s *selection) takeNamed() (decided bool) {
	for _, name := range slices.Sorted(maps.Keys(s.undecided)) {
		size, isSettings := s.undecided[name], slices.Contains(settingsEndings, extension(name))
		inGroup := isSettings && size <= smallFile && path.Base(name)[0] != '.' && s.named.namesGroupOf(name)
		if !inGroup && !s.named.namesFile(name) {
			continue
		}
		if why := whyWithheld(name, size, s.head(name)); why == "" || isPython(name) && size <= document.MaxSize {
			s.send(name)
		} else {
			s.withhold(name, why)
		}
		decided = true
	}
	return decided
}

// whyWithheld says why a file that code names is not sent with it, or is "".
func whyWithheld(name string, size int64, head []byte) string {
	switch {
	case size > smallFile:
		return fmt.Sprintf("is larger than %d KiB", smallFile>>10)
	case looksLikeCredential(name, head) && !IsModelFile(name):
		return "looks like a credential, which belongs in a Secret"
	case bytes.IndexByte(head, 0) >= 0:
		return "is not text"
	}
	return ""
}

// takeOtherCode is for imports that the text does not show. The files that such code names are not sent, since the
// folder may have scripts for quite other jobs.
func (s *selection) takeOtherCode() {
	for _, name := range slices.Sorted(maps.Keys(s.undecided)) {
		switch {
		case !isCode(name) || path.Base(name)[0] == '.' || s.undecided[name] > document.MaxSize:
		case looksLikeCredential(name, s.head(name)):
			s.withhold(name, "looks like a credential, and nothing imports it")
		default:
			s.sent[name] = true
		}
	}
}
