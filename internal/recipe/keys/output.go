package keys

var strategy = OneOf("no", "steps", "epoch", "false=no")

const stepsOrShare = "Below 1, a share of the run."

var output = []Key{
	{Names: "output_dir", Type: Word, Field: "output.dir", Unset: "`$TUTTI_HOME/outputs/NAME`",
		Meaning: "Checkpoints, `events.jsonl`, and the result."},
	{Names: "save_model_dir", Type: Word, Field: "output.model_dir", Unset: "`output_dir`", Meaning: "The result."},
	{
		Names: "overwrite_output_dir",
		Type:  Flag,
		Field: "output.overwrite",
		Meaning: "Replaces an earlier result and its checkpoints, " +
			"and [removes nothing else](faults.md#the-output-folder).",
	},
	{Names: "resume_from_checkpoint", Type: Word, Unset: "off; fms: `auto`",
		Meaning: "`true` (the latest), `auto` (the latest, if any) or a path."},
	{Names: "save_strategy", Type: strategy, Field: "save.strategy", Default: "steps", Defaults: fms("epoch"),
		Meaning: "`no`, `steps` or `epoch`."},
	{Names: "save_steps", Type: interval, Field: "save.steps", Default: "500", Meaning: stepsOrShare},
	{Names: "save_total_limit", Type: limit(0), Field: "output.keep_checkpoints", Unset: "all",
		Meaning: "How many checkpoints are kept."},
	{
		Names:   "tutti.save_every",
		Type:    saveEvery,
		Field:   "output.save_every",
		Default: "auto",
		Meaning: "Time between [interim checkpoints](faults.md#checkpoints). " +
			"With `save_strategy: no` the default is `off`.",
	},
	{Names: "eval_strategy evaluation_strategy", Type: strategy, Field: "eval.strategy", Feeds: "eval.cadence",
		Default: "no", Meaning: "Or `steps`, `epoch`. Uses the test split, or else holds out 5% with a notice."},
	{Names: "eval_steps", Type: interval, Field: "eval.steps", Feeds: "eval.cadence", Unset: "`logging_steps`",
		Meaning: stepsOrShare},
	{Names: "do_eval", Type: Flag, Meaning: "Without `eval_strategy`, evaluates by steps."},
	{Names: "eval_on_start", Type: Flag, Field: "output.eval_on_start", Default: "true",
		Meaning: "Measures the held-out loss before training. It is always measured at the end."},
	{Names: "logging_strategy", Type: strategy, Field: "log.strategy", Default: "steps", Defaults: fms("epoch"),
		Meaning: "A logged loss is the mean since the last one. The last step and evaluated steps are logged too."},
	{Names: "logging_steps", Type: interval, Field: "log.steps", Default: "10", Defaults: fms("500"),
		Meaning: stepsOrShare},
	{Names: "logging_first_step", Type: Flag, Field: "output.log_first_step", Meaning: "Logs the first step too."},
	{Names: "log_level", Type: OneOf("debug", "info", "warning", "error", "critical", "passive=warning"),
		Field: "output.log_level", Default: "warning", Meaning: "Of transformers, in the rank logs."},
	{Names: "tutti.sample_prompt", Type: Text, Field: "output.sample_prompt",
		Meaning: "Answered before and after training, except under FSDP."},
}

var scoring = []Key{
	{Names: "tutti.compare", Type: Flag, Field: "scoring.compare", Default: "true", Harmless: reported,
		Meaning: "Ends the run with scores before and after, and the general questions."},
	{
		Names:    "tutti.metrics",
		Type:     Words,
		Field:    "scoring.metrics",
		Harmless: reported,
		Meaning: "[Built-in metrics](evaluation.md#metrics) but `chrf`, or [`FILE.py:NAME`](hooks.md#metrics), " +
			"taken on all held-out rows at each evaluation, as `eval_NAME`. " +
			"Under FSDP every token gathers the weights, which is slow.",
	},
	{Names: "load_best_model_at_end", Type: Flag, Field: "scoring.load_best", Harmless: runLength,
		Meaning: "The run's model is that of the best evaluation."},
	{Names: "metric_for_best_model", Type: Word, Field: "scoring.best_metric", Unset: "`loss`; `reward` for GRPO",
		Meaning: "Or any [figure of a metric](evaluation.md#metrics), which is then taken, or " +
			"[of the objective](post-training.md), or `FILE.py:NAME`. " +
			"`exact+general` also counts [what the model still knows](forgetting.md#choosing-by-it)."},
	{Names: "greater_is_better", Type: choice, Feeds: "scoring.greater_is_better", Unset: "on for all but `loss`",
		Meaning: "Which way `metric_for_best_model` improves."},
	{Names: "early_stopping_patience", Type: limit(0), Field: "scoring.patience", Harmless: runLength,
		Meaning: "Stops after so many evaluations without a gain."},
	{
		Names:    "early_stopping_threshold",
		Type:     notNegative,
		Field:    "scoring.threshold",
		Default:  "0",
		Harmless: runLength,
		Meaning:  "Only a gain above this counts.",
	},
}

// Trackers are the keys that say where metrics go. They mean the same in every dialect.
var Trackers = []Key{
	{Names: "report_to", Type: Words,
		Meaning: "`tensorboard`, `aim`, `mlflow`, `wandb`. Others, such as `clearml` and `all`, give a notice."},
	{Names: "trackers", Type: Words, Meaning: "Adds to `report_to`."},
	{Names: "run_name", Type: Word, Unset: "the run's name", Meaning: "Its name in the tracker."},
	{
		Names:   "experiment project",
		Type:    Word,
		Unset:   "Aim: `default`; MLflow: `tutti`; W&B: `$WANDB_PROJECT`, or `tutti`",
		Meaning: "The experiment, or W&B's project.",
	},
	{Names: "logging_dir", Type: Word, Unset: "`OUTPUT/runs/NAME`", Meaning: "TensorBoard's folder."},
	{Names: "aim_repo", Type: Word, Unset: "the output folder", Meaning: "A folder, or `aim://host:port`."},
	{Names: "aim_remote_server_ip", Type: Word, Meaning: "An Aim server. It wins over `aim_repo`."},
	{Names: "aim_remote_server_port", Type: Whole(1, 65535), Default: "53800", Meaning: "That server's port."},
	{Names: "mlflow_tracking_uri", Type: Word, Unset: "`$MLFLOW_TRACKING_URI`, or `OUTPUT/mlflow.db`",
		Meaning: "A server, or `sqlite:///FILE`. A password goes in `MLFLOW_TRACKING_PASSWORD`."},
	{Names: "mlflow_experiment", Type: Word, Unset: "`experiment`, or `$MLFLOW_EXPERIMENT_NAME`",
		Meaning: "MLflow's own experiment."},
}

// Hub are the keys that push the result. They mean the same in every dialect.
var Hub = []Key{
	{Names: "push_to_hub", Type: Flag, Meaning: "Pushes the finished model. " +
		"The repository, and the token's right to write to it, are checked before training starts."},
	{Names: "hub_model_id", Type: Word, Unset: "the name of `output_dir`",
		Meaning: "The repository. Without an owner it belongs to the token's user."},
	{Names: "hub_private_repo", Type: Flag, Default: "true", Meaning: "Set it to `false` for a public repository."},
	{Names: "hub_strategy", Type: OneOf("end", "every_save", "checkpoint", "all_checkpoints"), Unset: "`end`",
		Meaning: "The other values give a notice, because checkpoints are never pushed."},
	{Names: "tutti.hub_overwrite", Type: Flag, Meaning: "Replaces a model that the repository already holds."},
}
