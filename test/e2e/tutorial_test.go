//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// The cells run outside the cluster, whose DNS a workbench would have.
const clusterNames = `import socket, subprocess
resolve = socket.getaddrinfo
def as_in_a_pod(host, *more, **named):
    if str(host).endswith(".svc"):
        service, namespace, _ = host.split(".")
        ask = ["kubectl", "get", "service", service, "-n", namespace, "-o", "jsonpath={.spec.clusterIP}"]
        host = subprocess.check_output(ask, text=True)
    return resolve(host, *more, **named)
socket.getaddrinfo = as_in_a_pod
`

// Only the recipe differs from the page's, since this cluster reaches no Hub.
func TestTheCellsOfTheClusterTutorial(t *testing.T) {
	needFull(t)
	u := newTeam(parallelSpace(t)).withStorage().asEditor("edit")
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	const row = `{"messages": [{"role": "user", "content": "%d red"}, {"role": "assistant", "content": "cat dog"}]}`
	u.write("recipe.yaml", fmt.Sprintf(`{model_name_or_path: %q, dataset_name: %q, assistant_only_loss: true,
  use_peft: true, lora_target_modules: all-linear, learning_rate: 0.01, max_steps: 60,
  tutti: {holdout: 4, image: %q, package_index: %q, ca_config_map: company-ca, env: {OMP_NUM_THREADS: "1"}}}`,
		model, u.write("rows.jsonl", distinctRows(row)), image, index.url))
	page, err := os.ReadFile("../../docs/tutorial-cluster.md")
	must(t, err)
	cells := clusterNames
	for _, block := range regexp.MustCompile("(?s)```python\n(.*?)```").FindAllSubmatch(page, -1) {
		cells += string(block[1])
	}
	u.withPython("python3")
	printed, _ := u.tutti(0, u.write("cells.py", cells))
	must(t, contains(printed, "cat dog"))
	_, err = os.Stat(filepath.Join(u.dir, "adapter", "adapter_model.safetensors"))
	must(t, err)
	if left := u.kubectl("get", "pytorchjobs,deployments", "-o", "name"); left != "" {
		t.Errorf("the last cell has left %s", left)
	}
}
