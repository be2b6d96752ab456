//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	runs "tutti.dev/tutti/internal/record/run"
)

func TestGRPOTakesItsRewardFileToThePods(t *testing.T) {
	needFull(t)
	u := newTeam(parallelSpace(t)).withStorage()
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	rows := u.write("rows.jsonl", distinctRows(`{"prompt": "%d red"}`))
	reward := u.write("marks.py", "def odd(completion_ids, **_):\n    return [ids[0] % 2 for ids in completion_ids]\n")
	recipe := u.write(
		"recipe.yaml",
		fmt.Sprintf(`{model_name_or_path: %q, dataset_name: %q, reward_funcs: [%q], max_steps: 80,
  max_completion_length: 2, learning_rate: 1e-2, tutti: {holdout: 4, image: %q, package_index: %q, ca_config_map: company-ca,
  packages: [boto3], env: {OMP_NUM_THREADS: "1"}}}`, model, rows, reward+":odd", image, index.url),
	)
	status := asJSON[runs.Status](u, "run", recipe, "--on", "k8s", "--nodes", "2", "--memory", "2Gi")
	if reward := status.Summary.Headline; reward == nil || *reward.After <= *reward.Before {
		t.Errorf("got %+v", status.Summary)
	}
	report := asJSON[runs.Evaluation](u, "eval", status.Name)
	if report.Rows != 4 || report.Results[1].Metrics["reward"].Value != 1 {
		t.Errorf("two nodes found %+v", report)
	}
}

func TestGRPOStartsItsSamplingServerInItsPods(t *testing.T) {
	needFull(t)
	u := newTeam(parallelSpace(t)).withStorage()
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	rows := u.write("rows.jsonl", distinctRows(`{"prompt": "%d red"}`))
	reward := u.write("marks.py", "def odd(completion_ids, **_):\n    return [ids[0] % 2 for ids in completion_ids]\n")
	recipe := u.write("recipe.yaml", fmt.Sprintf(`{model_name_or_path: %q, dataset_name: %q, reward_funcs: [%q],
  max_steps: 4, max_completion_length: 2, learning_rate: 1e-2, use_peft: true, use_vllm: true, vllm_mode: server,
  logging_steps: 1, tutti: {image: %q, package_index: %q, ca_config_map: company-ca, packages: [boto3],
  max_sampler_gap: 0.001, env: {OMP_NUM_THREADS: "1"}}}`, model, rows, reward+":odd", image, index.url))
	status := asJSON[runs.Status](u, "run", recipe, "--on", "k8s", "--memory", "2Gi")
	if status.State != runs.Succeeded || status.Step != 4 {
		t.Errorf("got %+v", status)
	}
}
