package serve

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/job"
)

// mostLorasInBatch bounds the GPU memory that vLLM sets aside for adapters.
const mostLorasInBatch = 8

// vllmArguments follow `vllm serve`, here and in a pod. gate is the module that holds the Gate middleware.
func vllmArguments(m Model, o Options, gate string) []string {
	var args []string
	if m.Adapter == nil {
		args = []string{m.Folder, "--served-model-name=" + m.Name}
	} else {
		// The served name is the base model's, so the run's name must go to the adapter.
		args = append([]string{m.Base.Name, "--served-model-name=" + BaseName(m.Name)}, loraArguments(m.adapters())...)
		if m.Base.Revision != "" && m.Base.Revision != "main" {
			args = append(args, "--revision="+m.Base.Revision)
		}
		// vLLM reads only weights from an adapter's folder.
		if m.HasTokenizer {
			args = append(args, "--tokenizer="+m.Folder)
		}
		if m.HasStops {
			args = append(args, "--generation-config="+m.Folder)
		}
	}
	if o.Sampler {
		args = append(args, job.SamplingFlags(job.DefaultSamplerRank)...)
	}
	if m.HasTemplate {
		args = append(args, "--chat-template="+path.Join(m.Folder, templateFile))
	}
	if m.Base.TrustRemoteCode {
		args = append(args, "--trust-remote-code")
	}
	if o.GPUs > 1 {
		args = append(args, "--tensor-parallel-size="+strconv.Itoa(o.GPUs))
	}
	args = append(args,
		// A repetition penalty in the base model's generation config would distort the answers that were trained.
		// And vLLM would drop the special tokens that they hold; it leaves out the stop token in any case.
		`--override-generation-config={"repetition_penalty":1.0,"skip_special_tokens":false}`,
		"--max-model-len=auto",
		"--middleware="+gate+".Gate",
		"--disable-uvicorn-access-log",
		"--host="+o.Host, "--port="+strconv.Itoa(o.Port))
	return append(args, o.Extra...)
}

func loraArguments(adapters []Other) []string {
	var modules []string
	rank := 0
	for _, adapter := range adapters {
		modules = append(modules, loraModule(adapter))
		rank = max(rank, adapter.Adapter.rankLimit())
	}
	args := []string{"--enable-lora", "--lora-modules=" + modules[0]}
	if len(modules) > 1 {
		inBatch := "--max-loras=" + strconv.Itoa(min(len(modules), mostLorasInBatch))
		args = append([]string{"--enable-lora", inBatch, "--lora-modules"}, modules...)
	}
	// Without this vLLM skips those matrices, and only logs a warning.
	if slices.ContainsFunc(adapters, func(o Other) bool { return o.Adapter.adaptsEmbeddings() }) {
		args = append(args, "--enable-lora-embedding-modules")
	}
	return append(args, "--max-lora-rank="+strconv.Itoa(rank))
}

func loraModule(m Other) string {
	if !strings.Contains(m.Folder, ",") {
		return m.Name + "=" + m.Folder
	}
	// vLLM takes anything with a comma for JSON.
	text, _ := json.Marshal(map[string]string{"name": m.Name, "path": m.Folder})
	return string(text)
}
