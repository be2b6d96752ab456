package job

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/document"
)

const (
	codeFile = "code.zip"
	// A larger file with one of these endings is data.
	maxSettingsFile = 64 << 10
	maxEntries      = 20000
)

var (
	codeEndings     = []string{".py", ".sh"}
	settingsEndings = []string{".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".txt", ".jinja"}
	mayHoldSecrets  = regexp.MustCompile(`(?i)secret|credential|password|kubeconfig|(^|[^a-z])(token|key)s?([^a-z]|$)`)
)

// packCode zips a script with the code and the small settings files in and under its folder.
func packCode(script string) ([]byte, error) {
	if _, err := document.ReadText(script); err != nil {
		return nil, err
	}
	tooMuch := document.Problem{File: script, Message: fmt.Sprintf("the code beside it must fit in %d KiB, compressed, and %d files; "+
		"give the script a folder of its own, or install the rest with tutti.packages", maxScript>>10, maxEntries)}
	var archive bytes.Buffer
	writer, folder, seen := zip.NewWriter(&archive), os.DirFS(filepath.Dir(script)), 0
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if seen++; seen > maxEntries || archive.Len() > maxScript {
			return tooMuch
		}
		if err != nil || name == "." {
			return nil
		}
		if entry.IsDir() && !holdsCode(folder, name) {
			return fs.SkipDir
		}
		if name != filepath.Base(script) && !isUploaded(folder, name) {
			return nil
		}
		content, err := fs.ReadFile(folder, name)
		if err != nil {
			return err
		}
		file, err := writer.Create(name)
		if err == nil {
			_, err = file.Write(content)
		}
		return err
	})
	if err == nil {
		err = writer.Close()
	}
	if err == nil && archive.Len() > maxScript {
		err = tooMuch
	}
	return archive.Bytes(), err
}

func holdsCode(folder fs.FS, name string) bool {
	_, notEnvironment := fs.Stat(folder, name+"/pyvenv.cfg")
	base := filepath.Base(name)
	return notEnvironment != nil && base[0] != '.' && !slices.Contains([]string{"__pycache__", "node_modules", "site-packages"}, base)
}

func isUploaded(folder fs.FS, name string) bool {
	info, err := fs.Stat(folder, name)
	if err != nil || !info.Mode().IsRegular() || info.Name()[0] == '.' {
		return false
	}
	ending := strings.ToLower(filepath.Ext(name))
	return slices.Contains(codeEndings, ending) && info.Size() <= document.MaxSize ||
		slices.Contains(settingsEndings, ending) && info.Size() <= maxSettingsFile && !mayHoldSecrets.MatchString(name)
}
