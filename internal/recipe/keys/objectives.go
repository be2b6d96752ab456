package keys

import (
	"slices"
	"strings"
)

// The objectives.
const (
	SFT  = "sft"
	DPO  = "dpo"
	KTO  = "kto"
	ORPO = "orpo"
	GRPO = "grpo"
)

// OurObjectives is for the messages that refuse another.
const OurObjectives = "tutti trains SFT, DPO, KTO, ORPO, GRPO, distillation, reward models and classifiers"

func forObjectives(objectives string, keys ...Key) []Key {
	for i := range keys {
		keys[i].Objectives = strings.TrimSpace(objectives + " " + keys[i].Objectives)
	}
	return keys
}

var objectives = slices.Concat(
	[]Key{
		{Names: "tutti.objective", Type: OneOf(SFT, DPO, KTO, ORPO, GRPO, Distill, Reward, Classify),
			Feeds: "objective.name", Unset: "by the keys and the rows",
			Meaning: "[`sft`, `dpo`, `kto`, `orpo` or `grpo`](post-training.md); [`distill`](distillation.md); " +
				"[`reward` or `classify`](heads.md)."},
		{Names: "loss_type", Type: Words, Field: "objective.loss_types", Unset: "the objective's first",
			Meaning: "SFT has `nll` and `chunked_nll`, which are the same here. " +
				"DPO has `sigmoid`, `hinge`, `ipo`, `sigmoid_norm`, `robust`, `sft`, `apo_zero` and " +
				"`apo_down`, and sums a list. " +
				"KTO has `kto` and `apo_zero_unpaired`. GRPO has `dapo`, `grpo`, `bnpo` and `dr_grpo`."},
		{Names: "shuffle_dataset", Type: Flag, Feeds: "data.shuffle", Default: "true",
			Meaning: "Shuffles the prompts of GRPO and distillation. It has no effect on other objectives."},
	},
	forObjectives("dpo kto orpo grpo distill reward classify",
		Key{Names: "disable_dropout", Type: choice, Feeds: "objective.disable_dropout",
			Unset: "on; off for GRPO, and for distillation other than GKD", Meaning: "Trains without dropout."},
	),
	forObjectives("dpo kto orpo grpo distill", slices.Concat(
		[]Key{
			{Names: "beta", Type: notNegative, Field: "objective.beta",
				Unset: "0.1; 0 for GRPO; 1 for distillation; 0.5 for GKD",
				Meaning: "The higher, the closer the model stays to the reference. In ORPO it weighs the odds ratio. " +
					"In distillation it [chooses the divergence](distillation.md#the-loss)."},
		},
		refused("sync_ref_model", "the reference stays the model that the run starts from"),
		ignored("the reference never moves", Anything, "ref_model_mixup_alpha ref_model_sync_steps"),
		// These are GRPO's, and also stand in older configs of DPO, KTO and ORPO.
		[]Key{
			{Names: "max_completion_length", Type: atLeast(1), Field: "objective.sampling.max_tokens", Default: "512",
				Meaning: "The most tokens that GRPO or distillation samples. It has no effect on the others."},
			{Names: "max_prompt_length", Type: limit(1),
				Meaning: "Where answers are sampled, a longer prompt is dropped and counted, and never cut."},
		},
	)...),
	forObjectives("dpo kto", ignored("each row's reference is computed once, when it first trains", Anything,
		"precompute_ref_log_probs precompute_ref_batch_size")...),
	forObjectives(DPO, slices.Concat(
		[]Key{
			{Names: "loss_weights", Type: numbers, Field: "objective.loss_weights", Unset: "1 each",
				Meaning: "Weighs the list in `loss_type`."},
			{Names: "label_smoothing", Type: belowHalf, Field: "objective.label_smoothing", Default: "0",
				Meaning: "Applies to `loss_type: robust`."},
		},
		refused("ld_alpha use_weighting", "remove the key"),
		refused("rpo_alpha", "write loss_type: [sigmoid, sft], with loss_weights"),
		refused("f_divergence_type", "the divergence is reverse_kl", "reverse_kl"),
		ignored("that loss is not supported", Anything, "f_alpha_divergence_coef discopop_tau"),
	)...),
	forObjectives(KTO,
		Key{Names: "desirable_weight", Type: Positive, Field: "objective.desirable_weight", Default: "1",
			Meaning: "Weighs the good rows. A notice suggests a value if the labels are uneven."},
		Key{Names: "undesirable_weight", Type: Positive, Field: "objective.undesirable_weight", Default: "1",
			Meaning: "Weighs the bad rows."},
	),
	teachersAndHeads,
	forObjectives(ORPO, slices.Concat(
		refused("generate_during_eval is_encoder_decoder", "remove the key"),
		ignored(NoPadding, Anything, "padding_value"),
	)...),
)

var sampling = alsoForDistill(
	[]Key{
		{Names: "reward_funcs", Type: Words, Feeds: "objective.sampling.reward_names",
			Meaning: "[Functions and built-in rewards](post-training.md#rewards)."},
		{Names: "reward_model_name_or_path", Type: Word, Meaning: "A sequence classifier with one output."},
		{Names: "reward_weights", Type: numbers, Unset: "1 each", Meaning: "The reward model's comes first."},
		{Names: "num_generations", Type: atLeast(2), Field: "objective.sampling.generations", Default: "8",
			Meaning: "A group's size. **The batch size counts completions**, so a round must hold whole groups."},
		{Names: "num_generations_eval", Type: atLeast(1), Field: "objective.sampling.eval_generations",
			Unset: "`num_generations`", Meaning: "A group's size on held-out rows."},
		{Names: "temperature", Type: Positive, Field: "objective.sampling.temperature", Default: "1",
			Meaning: "Divides the logits."},
		{Names: "top_p", Type: UpToOne, Field: "objective.sampling.top_p", Default: "1", Meaning: "Nucleus sampling."},
		{Names: "top_k", Type: limit(0), Field: "objective.sampling.top_k", Default: "0",
			Meaning: "Samples among so many tokens; 0 is all."},
		{Names: "min_p", Type: share, Field: "objective.sampling.min_p", Default: "0",
			Meaning: "The least probability to sample, as a share of the highest."},
		{Names: "num_iterations", Type: atLeast(1), Field: "objective.sampling.iterations", Default: "1",
			Meaning: "How often a round's completions train."},
		{Names: "steps_per_generation", Type: atLeast(1), Feeds: "objective.sampling.steps", Unset: "one step's",
			Meaning: "A round's size, in micro-batches."},
		{Names: "generation_batch_size", Type: atLeast(2), Field: "objective.sampling.batch", Unset: "one step's",
			Meaning: "A round's size, in completions."},
		{Names: "epsilon", Type: notNegative, Field: "objective.sampling.epsilon", Default: "0.2",
			Meaning: "Clips the probability ratio from below."},
		{Names: "epsilon_high", Type: notNegative, Field: "objective.sampling.epsilon_high", Unset: "`epsilon`",
			Meaning: "Clips the probability ratio from above."},
		{Names: "scale_rewards", Type: OneOf("group", "batch", "none", "true=group", "false=none"),
			Field: "objective.sampling.scale", Default: "group", Meaning: "Or `batch`, `none`."},
		{Names: "importance_sampling_level", Type: OneOf("token", "sequence"), Field: "objective.sampling.level",
			Default: "token", Meaning: "`sequence` is GSPO."},
		{Names: "mask_truncated_completions", Type: Flag, Field: "objective.sampling.mask_truncated",
			Meaning: "Completions that were cut do not train."},
		{Names: "use_bias_correction_kl", Type: Flag, Field: "objective.sampling.bias_correction", Default: "true",
			Meaning: "Weighs the KL term by the probability ratio."},
	},
	tools,
	vllm,
	ignored("tutti batches its sampling itself",
		Anything, "use_transformers_continuous_batching use_transformers_paged "+
			"transformers_continuous_batching_config cache_implementation ds3_gather_for_generation"),
	ignored("`tutti ui` always shows GRPO's completions", Anything,
		"log_completions num_completions_to_print log_unique_prompts log_multimodal"),
	ignored("that loss is not supported", Anything,
		"sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg"),
	ignored("there is no entropy bonus", Anything,
		"entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target"),
	refused("repetition_penalty top_entropy_quantile", "remove the key", "1", "1.0"),
	refused("multi_objective_aggregation", "rewards are summed, and then normalised", "sum_then_normalize"),
	refused("generation_kwargs", "use temperature, top_p, top_k and min_p"),
	refused("delta entropy_coef use_adaptive_entropy off_policy_mask_threshold cast_lm_head_to_fp32 "+
		"vllm_structured_outputs_regex log_completions_hub_repo", "remove the key"),
)
