package check

import (
	"fmt"
	"math/bits"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The estimate runs without Python, and so repeats some of the trainer's choices.
func TestTheEstimateAssumesWhatTheTrainerDoes(t *testing.T) {
	value := func(file, name string) string {
		source, err := os.ReadFile("../../trainer/tutti_trainer/" + file)
		found := regexp.MustCompile(`(?m)^` + name + ` = (\([^)]*\)|.*)`).FindSubmatch(source)
		if found == nil {
			t.Fatalf("%s does not set %s (%v)", file, name, err)
		}
		return string(found[1])
	}
	names := func(tuple string) []string {
		return regexp.MustCompile(`\w+`).FindAllString(strings.ToLower(strings.ReplaceAll(tuple, "MLP", "")), -1)
	}
	chunks := fmt.Sprintf(`{"cpu": 1 << %d, "cuda": 1 << %d}`, bits.Len(cpuChunkLogits)-1, bits.Len(gpuChunkLogits)-1)
	here := slices.Concat(flatKinds, inexact, fusedMLP, []string{fmt.Sprint(cpuMicroBatchTokens), chunks})
	there := slices.Concat(
		names(value("model/attention.py", "EXACT")),
		names(value("model/attention.py", "_INEXACT_OPTIONS")),
		names(value("model/fused_lora.py", "_GATED")),
		[]string{value("training/engine.py", "_CPU_MICRO_BATCH_TOKENS"), value("model/head.py", "_CHUNK_LOGITS")},
	)
	if diff := cmp.Diff(there, here); diff != "" {
		t.Error(diff)
	}
}
