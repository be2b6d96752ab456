package serve

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// isClassifier goes by a model's or an adapter's config. One that cannot be read is reported where it is needed.
func isClassifier(folder string) bool {
	var config struct {
		Architectures []string `json:"architectures"`
		Task          string   `json:"task_type"`
	}
	for _, file := range []string{modelConfig, adapterConfig} {
		text, _ := document.ReadText(filepath.Join(folder, file))
		_ = json.Unmarshal([]byte(text), &config)
	}
	return config.Task == "SEQ_CLS" || slices.ContainsFunc(config.Architectures,
		func(name string) bool { return strings.HasSuffix(name, "ForSequenceClassification") })
}

func writesNothing(name string) error {
	return fmt.Errorf("%s is a classifier or a reward model, and writes no answers to serve; use `tutti predict`, "+
		"or load it with transformers' AutoModelForSequenceClassification", name)
}
