package keys

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	samplingServer = "objective.sampling.server."
	serverPlace    = "says where the server is, and when to give up on it"
)

var samplingServerSection = Section{
	Type: "SamplingServer", Paths: "objective.sampling.server", Doc: "says which server samples for GRPO.",
	Stored: "url timeout gpus correction mode clip_min clip_max max_gap",
	Derived: []Derived{
		{"url", "string", "", serverPlace},
		{"correction", "bool", "The loss is weighed by the ratio of the trainer's probabilities to the server's.", ""},
	},
}

// ServerKeys have an effect only with a sampling server.
var ServerKeys = []Key{
	{Names: "vllm_server_base_url", Type: Word, Unset: "from the host and the port",
		Meaning: "The server's address. On Kubernetes, tutti starts the server if that is in the pod itself."},
	{Names: "vllm_server_host", Type: Word, Default: "127.0.0.1", Meaning: "The server's host."},
	{Names: "vllm_server_port", Type: Whole(1, 65535), Default: "8000", Meaning: "The server's port."},
	{Names: "vllm_server_timeout", Type: Positive, Field: samplingServer + "timeout", Harmless: serverPlace,
		Unset: "240; 1800 for one that tutti starts", Meaning: "The seconds to wait for a server that is down."},
	{Names: "vllm_tensor_parallel_size", Type: Whole(1, 64), Field: samplingServer + "gpus", Default: "1",
		Harmless: serverPlace, Meaning: "The GPUs of a server that tutti starts on Kubernetes."},
	{Names: "vllm_importance_sampling_correction", Type: Flag, Feeds: samplingServer + "correction",
		Unset:   "on; off with `top_p`, `top_k` or `min_p`",
		Meaning: "[Weighs the loss](sampling-server.md#importance-sampling) by how the two models disagree."},
	{Names: "vllm_importance_sampling_mode", Field: samplingServer + "mode", Default: "sequence_mask",
		Type:    OneOf("sequence_mask", "sequence_truncate", "token_mask", "token_truncate"),
		Meaning: "Or `sequence_truncate`, `token_mask`, `token_truncate`."},
	{Names: "vllm_importance_sampling_clip_max", Type: upperBound, Nullable: true,
		Field: samplingServer + "clip_max", Default: "3", Meaning: "The highest weight; `null` is no bound."},
	{Names: "vllm_importance_sampling_cap", Type: Positive, Feeds: samplingServer + "clip_max",
		Meaning: "TRL's former name for the highest weight, which wins over the other, as in TRL."},
	{Names: "vllm_importance_sampling_clip_min", Type: notNegative, Field: samplingServer + "clip_min",
		Meaning: "The lowest weight."},
	{Names: "tutti.max_sampler_gap", Type: notNegative, Field: samplingServer + "max_gap", Default: "0.1",
		Harmless: serverPlace,
		Meaning: "The run stops if the server's log-probabilities differ from the trainer's by more, in the mean; " +
			"0 never stops it."},
}

var vllm = slices.Concat(
	[]Key{
		{Names: "use_vllm", Type: Flag, Feeds: "objective.sampling.server",
			Meaning: "With `vllm_mode: server`, [a server samples](sampling-server.md)."},
		{Names: "vllm_mode", Type: OneOf("colocate", "server"), Default: "colocate",
			Meaning: "`colocate` samples from the weights that train, with a notice."},
	},
	ServerKeys,
	ignored("no rank runs an engine of vLLM's, and weights reach a server as an adapter", Anything,
		"vllm_model_impl vllm_enable_sleep_mode vllm_group_port vllm_gpu_memory_utilization vllm_max_model_length"),
)

// upperBound gives 0 for null.
var upperBound = NewType(Positive.Schema, func(into *float64, node *yaml.Node) error {
	if node.ShortTag() == "!!null" {
		*into = 0
		return nil
	}
	return Positive.Parse(into, node)
})
