package keys

const (
	byTutti   = "[tutti chooses](layouts.md)"
	launchArg = " accelerate_launch_args.parallelism_config_"
)

var degree = Whole(1, MaxNodes*MaxProcs)

var layout = []Key{
	{
		Names: "context_parallel_size sequence_parallel_degree sequence_parallel_size ulysses_sequence_parallel_size " +
			"cp_size parallelism_config_cp_size parallelism_config_sp_size" + launchArg + "cp_size" +
			launchArg + "sp_size",
		Type: degree, Field: "layout.context", Unset: byTutti,
		Meaning: "The ranks that [share each row](layouts.md#long-rows). The batch then counts ranks ÷ this.",
	},
	{Names: "expert_parallel_size expert_model_parallel_size ep_size", Type: degree, Field: "layout.experts",
		Unset: byTutti, Meaning: "The ranks among which each layer's [experts are divided](layouts.md#experts)."},
	{Names: "activation_offloading enable_activation_offload", Type: choice, Field: "layout.offload", Unset: byTutti,
		Meaning: "Keeps the inputs of recomputed layers in host memory."},
	{Names: "tiled_mlp", Type: choice, Field: "layout.tiled", Unset: byTutti,
		Meaning: "Runs MLPs, experts and norms on one slice of the tokens at a time."},
	{Names: "tiled_mlp_num_shards", Type: Whole(1, 4096), Field: "layout.tiles", Unset: "by the tokens",
		Meaning: "The number of those slices."},
	{Names: "dp_shard_size parallelism_config_dp_shard_size" + launchArg + "dp_shard_size", Type: degree,
		Field: "layout.shards", Unset: "all ranks",
		Meaning: "Above 1, turns FSDP on. It shards over this × the context and expert degrees."},
	{Names: "dp_replicate_size parallelism_config_dp_replicate_size" + launchArg + "dp_replicate_size", Type: degree,
		Field: "layout.replicas", Unset: "1; with `hybrid_shard`, the nodes",
		Meaning: "The copies of a model that FSDP shards."},
}
