package keys

// Mixture is the key that lists several sources of data.
const Mixture = "datasets"

const whichTokens = "[Which tokens train](data.md#shapes-and-which-tokens-train)."

var data = []Key{
	{Names: "dataset_name training_data_path", Type: Word, Unset: "required", Meaning: "File, glob, folder or Hub id."},
	{Names: Mixture, Type: Sources, Meaning: "[Several sources](data.md#mixtures), in place of `dataset_name`."},
	{Names: "dataset_mixture", Type: Mapping,
		Meaning: "The Alignment Handbook's [list of sources](recipes.md#the-alignment-handbook)."},
	{Names: "dataset_mixer", Type: Mapping, Meaning: "The Handbook's earlier form: each data set's share of its rows."},
	{Names: "dataset_splits", Type: Words, Default: "train,test", Meaning: "The splits of `dataset_mixer`."},
	{Names: "dataset_configs", Type: Words, Meaning: "The subset of each data set in `dataset_mixer`."},
	{Names: "data_config_path", Type: Word,
		Meaning: "fms-hf-tuning's [data config](recipes.md#fms-hf-tunings-data-config)."},
	{Names: "dataset_config", Type: Word, Meaning: "A Hub data set's subset, or a subfolder."},
	{Names: "dataset_train_split", Type: Word, Default: "train",
		Meaning: "The split to train on. It may be [sliced](recipes.md#sliced-splits), as in `train[:20%]`."},
	{Names: "dataset_test_split", Type: Word, Default: "test", Meaning: "The split to evaluate on."},
	{Names: "tutti.eval_data validation_data_path", Type: Word, Meaning: "Rows to evaluate on."},
	{Names: "tutti.holdout test_split_size", Type: amount, Field: "data.holdout",
		Meaning: "Takes that many training rows to evaluate on; below 1, that share, up to 1,000 rows. " +
			"[Copies stay together](data.md#held-out-rows)."},
	{Names: "max_train_samples", Type: limit(1), Field: "data.max_train_rows", Unset: "all",
		Meaning: "Reads only the first training rows."},
	{Names: "max_eval_samples", Type: limit(1), Field: "data.max_eval_rows", Unset: "all",
		Meaning: "Reads only the first held-out rows."},
	{Names: "dataset_text_field dataset_conversation_field", Type: Word, Field: "data.text_field", Unset: "by shape",
		Objectives: "sft classify", Meaning: "The column with the text or the messages."},
	{Names: "data_formatter_template", Type: Text, Field: "data.template", Objectives: "sft classify",
		Meaning: "Jinja over the columns."},
	{Names: "response_template", Type: Text, Field: "data.response_marker", Objectives: SFT,
		Meaning: "The text before each answer."},
	{Names: "instruction_template", Type: Text, Field: "data.instruction_marker",
		Meaning: "The text before each question."},
	{Names: "assistant_only_loss", Type: choice, Field: "data.assistant_only", Unset: "by shape", Meaning: whichTokens},
	{Names: "completion_only_loss", Type: choice, Field: "data.completion_only", Unset: "by shape; off for ORPO",
		Meaning: whichTokens + " On keeps ORPO from learning the prompts too."},
	{Names: "dataset_kwargs.add_special_tokens", Type: Flag, Field: "data.add_bos", Default: "true",
		Meaning: "Off leaves out the start token of plain text."},
	{Names: "max_length max_seq_length", Type: limit(2), Nullable: true, Field: "data.max_length",
		Feeds: "data.pack_length", Unset: "the model's limit", Harmless: byTokens,
		Meaning: "Tokens per row or pack. Without it, packs have 1024, or in fms 4096."},
	{Names: "tutti.long_rows", Type: OneOf("truncate", "drop", "fail"), Field: "data.long_rows", Default: "truncate",
		Harmless: byTokens, Meaning: "Or `drop`, `fail`: for [rows over that limit](data.md#long-rows)."},
	{Names: "min_sample_len", Type: atLeast(0), Field: "data.min_length", Harmless: byTokens, Objectives: SFT,
		Meaning: "Drops rows of fewer tokens."},
	{Names: "dataset_exact_deduplication", Type: Flag, Field: "data.deduplicate",
		Meaning: "Keeps only the first of the rows that have the same tokens."},
	{Names: "packing", Type: Flag, Field: "data.packing", Objectives: SFT,
		Meaning: "Fills packs with rows. The batch size then counts packs."},
	{Names: "packing_strategy", Type: OneOf("bfd", "bfd_split", "ffd=bfd", "bfd-requeue=bfd_split"), Default: "bfd",
		Meaning: "`bfd_split` splits every row that is longer than a pack."},
	{Names: "sample_packing_sequentially", Type: Flag, Field: "data.packs_in_order",
		Meaning: "Fills each pack with the next rows, and not with those that fit best."},
	{Names: "train_sampling_strategy", Type: OneOf("random", "sequential", "group_by_length"), Feeds: "data.shuffle",
		Unset: "`random`; `sequential` for KTO", Meaning: "The order of rows. `group_by_length` has no effect."},
	{Names: "dataloader_drop_last", Type: Flag, Field: "data.drop_last",
		Meaning: "Leaves out an epoch's last step if it is not full."},
	{Names: "data_seed", Type: seed, Field: "data.seed", Unset: "`seed`",
		Meaning: "Fixes the order of rows, and which are held out."},
}

var chat = []Key{
	{Names: "tutti.system_prompt system_prompt", Type: Text, Field: "model.system_prompt",
		Meaning: "For every chat that has none of its own. " +
			"[Saved with the model](data.md#system-prompt-and-template-variables)."},
	{Names: "chat_template_kwargs", Type: templateVariables, Field: "model.chat_template_kwargs",
		Meaning: "Variables for the chat template, such as `{enable_thinking: false}`. Saved with the model."},
}
