//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "tutti.dev/tutti/api/v1"
)

func TestTrainingSDK(t *testing.T) {
	s := parallelSpace(t)
	function := regexp.MustCompile(`(?s)def train_func\(\):.*?destroy_process_group\(\)\n`).
		Find(readShared(t, "guides/training-operator.txt"))
	if function == nil {
		t.Fatal("the guide has no train_func")
	}
	source := filepath.Join(t.TempDir(), "notebook.py")
	must(t, os.WriteFile(source, function, 0o600))

	out := run(t, os.Getenv("TUTTI_E2E_PYTHON"), "testdata/sdk_client.py", s.namespace, image, source)
	var seen struct {
		Team         string
		Listed, Pods []string
		Succeeded    bool
		MasterLogs   map[string]string `json:"master_logs"`
		Logs         map[string]string
		Events       map[string][]string
	}
	lines := strings.Split(strings.TrimSpace(out), "\n")
	must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &seen))
	if seen.Team != "a" || !seen.Succeeded || !slices.Equal(seen.Listed, []string{"notebook"}) ||
		len(seen.MasterLogs) != 1 ||
		!slices.Equal(seen.Pods, []string{"notebook-master-0", "notebook-worker-0"}) ||
		len(seen.Events["pytorchjob/notebook"]) == 0 {
		t.Errorf("the SDK saw %+v", seen)
	}
	must(t, contains(seen.MasterLogs["notebook-master-0"], "Rank 0/2 initialized"))
	must(t, contains(seen.Logs["notebook-worker-0"], "Rank 1: Tensor value 1.0"))

	s.awaitGone("notebook", &v1.PyTorchJob{})
	s.awaitGone("notebook-master-0", &corev1.Pod{})
}
