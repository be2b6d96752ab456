package recipe

import (
	"os"
	"strings"
	"testing"
)

func TestOnlyAModelsConfigMarksAModelAndNoOtherIsReplaced(t *testing.T) {
	inFolder(t, "config.json")
	mustLoad(t, minimal, "output_dir=.", "use_peft=true")
	for _, overwrite := range []string{"overwrite_output_dir=false", "overwrite_output_dir=true"} {
		_, err := load("r.yaml", minimal, "output_dir=.", overwrite)
		if err == nil || !strings.Contains(err.Error(), "rename that file") {
			t.Errorf("%s: got %v", overwrite, err)
		}
	}
	if err := os.WriteFile("config.json", []byte(`{"model_type": "llama"}`), 0o600); err != nil || !HoldsModel(".") {
		t.Errorf("a model's config marks no model: %v", err)
	}
}
