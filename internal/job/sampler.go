package job

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

const samplerAgentFile, samplerRequestFile = "sampler-agent.json", "sampler.json"

// LoraRanks are the values that vLLM's --max-lora-rank takes.
var LoraRanks = []int{8, 16, 32, 64, 128, 256, 320, 512}

// SamplingFlags let vLLM sample for a GRPO run whose adapter has up to that rank.
func SamplingFlags(rank int) []string {
	at, _ := slices.BinarySearch(LoraRanks, rank)
	return []string{"--enable-lora", "--max-lora-rank=" + strconv.Itoa(LoraRanks[min(at, len(LoraRanks)-1)]),
		"--logprobs-mode=processed_logprobs"}
}

// DefaultSamplerRank is for a server that cannot know its adapters beforehand.
const DefaultSamplerRank = 64

// SamplerCommand serves the base model beside a replica, for a job that has had AddSampler.
func SamplerCommand() []string {
	return []string{"python3", trainerPath, "agent", path.Join(mountRoot, recipeVolume, samplerAgentFile)}
}

// AddSampler gives the job what SamplerCommand reads (trainer/tutti_trainer/commands/serve.py). With GPUs the engine
// is vLLM, which its image brings. root is a folder on shared storage, for packages.
func (j *Job) AddSampler(r *recipe.Recipe, root string) (err error) {
	const name, host = "base", "127.0.0.1"
	m, server := r.Model, r.Objective.SamplingServer()
	request := map[string]any{
		"engine": "transformers", "host": host, "port": server.LocalPort(), "name": name, "folder": "",
		"base":     recipe.Model{Name: m.Name, Revision: m.Revision, TrustRemoteCode: m.TrustRemoteCode},
		"attached": false, "sampler": true, "await_base": true,
	}
	agent := Agent{
		Format: 1,
		Root:   root,
		Exec:   []string{"serve", path.Join(mountRoot, recipeVolume, samplerRequestFile)},
	}
	if j.Resources.GPUs == 0 {
		agent.Requirements = trainer.ServerPackages(false)
		agent.Constraints = trainer.Own.Constraints + trainer.ServeConstraints
	} else {
		rank := r.Lora.R
		if m.Adapter != "" {
			rank = max(rank, DefaultSamplerRank)
		}
		arguments := append([]string{m.Name, "--served-model-name=" + name}, SamplingFlags(rank)...)
		arguments = append(arguments, "--tensor-parallel-size="+strconv.Itoa(server.Gpus), "--max-model-len=auto",
			"--middleware=tutti_trainer.serving.gate.Gate", "--disable-uvicorn-access-log",
			"--host="+host, "--port="+strconv.Itoa(server.LocalPort()))
		if !strings.HasPrefix(m.Name, "/") && m.Revision != "" {
			arguments = append(arguments, "--revision="+m.Revision)
		}
		if m.TrustRemoteCode {
			arguments = append(arguments, "--trust-remote-code")
		}
		request["engine"], request["arguments"], request["models"] = "vllm", arguments, []string{name}
	}
	for file, value := range map[string]any{recipeFile: r, samplerAgentFile: agent, samplerRequestFile: request} {
		if j.settings()[file], err = asJSON(value); err != nil {
			return err
		}
	}
	return nil
}
