package recipe

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe/keys"
)

var (
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// A hint writes a setting as `key: value` or `--set key=value`.
	suggestion = regexp.MustCompile(
		"(?:--set '?([a-z_.0-9]+)=|(?:[Ss]et|and|with|use) `?([a-z_.0-9]+): )(\\[\\w+\\]|\\w[\\w-]*)")
	markdownLink = regexp.MustCompile(`\]\([^)]*\)`)
	docsPath     = regexp.MustCompile(`(^|[^/\w])docs/|\b[a-z-]+\.md\b`)
)

// eachMessage calls see with each string in the product's Go and Python, outside comments.
func eachMessage(t *testing.T, see func(file, text string)) {
	t.Helper()
	visit := func(path string, _ fs.DirEntry, err error) error {
		kind := filepath.Ext(path)
		if err != nil || kind != ".go" && kind != ".py" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for line := range strings.Lines(string(source)) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "//") || strings.HasPrefix(line, "#") || strings.HasPrefix(line, `"""`) {
				continue
			}
			for _, text := range quoted.FindAllString(line, -1) {
				see(path, text)
			}
		}
		return err
	}
	for _, root := range []string{"..", "../../cmd", "../../trainer/tutti_trainer"} {
		if err := filepath.WalkDir(root, visit); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNoMessageCitesTheDocsWhichTheBinaryLacks(t *testing.T) {
	eachMessage(t, func(file, text string) {
		// The table's meanings are for the reference page, and the schema leaves their links out.
		if strings.Contains(file, "recipe/keys/") {
			text = markdownLink.ReplaceAllString(text, "")
		}
		if docsPath.MatchString(text) && !strings.Contains(file, "keys/generate/") {
			t.Errorf("%s: %s", file, text)
		}
	})
}

func TestEverySettingThatAHintSuggestsIsAccepted(t *testing.T) {
	known, suggested := keys.Names(keys.All), map[string]string{}
	eachMessage(t, func(file, text string) {
		for _, match := range suggestion.FindAllStringSubmatch(text, -1) {
			if key := match[1] + match[2]; slices.Contains(known, key) {
				suggested[key+"="+match[3]] = file
			}
		}
	})
	if len(suggested) < 10 {
		t.Fatalf("found only %v", suggested)
	}
	inFolder(t, "half/checkpoint-3/x")
	for setting, file := range suggested {
		var err error
		accepts := func(more string) bool {
			_, err = load("r.yaml", minimal+more, "output_dir=half", "overwrite_output_dir=true", setting)
			return err == nil
		}
		// A hint is given to a run of some kind.
		kinds := []string{"", "teacher_model_name_or_path: acme/large", "use_peft: true\nreward_funcs: [exact]",
			"use_peft: true"}
		if !slices.ContainsFunc(kinds, accepts) {
			t.Errorf("%s suggests %s: %v", file, setting, err)
		}
	}
}
