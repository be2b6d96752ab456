//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	runs "tutti.dev/tutti/internal/record/run"
)

const hooksFile = `from .text import wording

def rows(row):
    return {"prompt": wording.asked(row["n"]), "completion": " red"}

def loss(log_probs, row):
    return -log_probs.sum()

def enough(metrics):
    return {"stop": metrics["step"] == 2}

def seven(prediction, reference, row):
    return -7
`

func TestHooksGoToThePodsWithTheirPackage(t *testing.T) {
	u := newTeam(parallelSpace(t)).withStorage()
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	u.write("own/__init__.py", "")
	u.write("own/text/wording.py", "def asked(n):\n    return f'{n} cat'\n")
	file := u.write("own/hooks.py", hooksFile)
	recipe := u.write("recipe.yaml", fmt.Sprintf(`{model_name_or_path: %q, dataset_name: %q, max_steps: 20,
  logging_steps: 1, tutti: {preprocess: "%[3]s:rows", loss: "%[3]s:loss", callbacks: ["%[3]s:enough"], holdout: 4,
  image: %q, package_index: %q, ca_config_map: company-ca, packages: [boto3], env: {OMP_NUM_THREADS: "1"}}}`,
		model, u.write("rows.jsonl", distinctRows(`{"n": %d}`)), file, image, index.url))
	status := asJSON[runs.Status](u, "run", recipe, "--on", "k8s", "--nodes", "2", "--memory", "2Gi")
	if status.State != runs.Succeeded || status.Step != 2 {
		t.Errorf("got %+v", status)
	}
	report := asJSON[runs.Evaluation](u, "eval", status.Name, "--metric", file+":seven")
	if report.Rows != 4 || report.Results[1].Metrics["seven"].Value != -7 {
		t.Errorf("got %+v", report)
	}
}
