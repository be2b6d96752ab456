package schema

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"tutti.dev/tutti/internal/recipe/dialect"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// validator returns the schema's verdict on a YAML or JSON text.
func validator(t *testing.T) func(text string) error {
	t.Helper()
	text, err := JSON(dialect.All)
	if err != nil || bytes.Contains(text, []byte(".md")) {
		t.Fatal("the schema cannot be made, or cites the docs:", err)
	}
	parsed, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("tutti.schema.json", parsed); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("tutti.schema.json")
	return func(text string) error {
		var value any
		nodes, err := document.Parse("r.yaml", text)
		if err != nil || nodes[0].Decode(&value) != nil {
			t.Fatal("cannot read", text, err)
		}
		encoded, _ := json.Marshal(value)
		value, _ = jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
		return schema.Validate(value)
	}
}

func validateFiles(t *testing.T, least int, patterns ...string) {
	t.Helper()
	validate, count := validator(t), 0
	for _, pattern := range patterns {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			text, err := document.ReadText(file)
			if err != nil {
				t.Fatal(err)
			}
			if strings.Contains(text, "apiVersion:") || filepath.Base(file) == "cluster-roce.yaml" {
				continue
			}
			count++
			if err := validate(text); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
	if count < least {
		t.Errorf("found only %d recipes", count)
	}
}

func TestEveryExampleIsValid(t *testing.T) {
	validateFiles(t, 6, "../../../examples/*.yaml", "../../../examples/*/*.yaml")
}

func TestTheRecipesOfOtherToolsAreValid(t *testing.T) {
	const folder = "../../../../shared/cases/recipes"
	if _, err := os.Stat(folder); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	validateFiles(t, 4, folder+"/*")
}

func TestValuesAreJudgedByTheirKeyAndDialect(t *testing.T) {
	validate := validator(t)
	for text, isValid := range map[string]bool{
		`{learning_rate: "2e-5", packing: "False", eval_strategy: false, peft_method: LoRA}`: true,
		`{max_steps: -1, max_length: null, tutti.procs: 2, tutti: {env: {A: 1}}}`:            true,
		`{stage: sft, cutoff_len: 8}`:        true,
		`{dataset_name: a, cutoff_len: 8}`:   false,
		`{stage: sft, use_peft: true}`:       false,
		`{base_model: a, sequence_len: 8}`:   true,
		`{base_model: a, adapter: lisa}`:     false,
		`{lerning_rate: 1}`:                  false,
		`{learning_rate: fast}`:              false,
		`{lora_dropout: 1}`:                  false,
		`{packing: perhaps}`:                 false,
		`{dtype: float8}`:                    false,
		`{tutti: {procs: 0}}`:                false,
		`{tutti: {learning_rate: 0.1}}`:      false,
		`{per_device_train_batch_size: 1.5}`: false,
	} {
		if err := validate(text); (err == nil) != isValid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestEveryDefaultIsValid(t *testing.T) {
	validate := validator(t)
	for _, k := range keys.All {
		if err := validate(k.Name() + ": " + k.Default); err != nil {
			t.Errorf("%s: %v", k.Name(), err)
		}
	}
}
