package keys

// Format is the version of the resolved recipe: the JSON that the trainer reads, and that runs store.
const Format = 1

// Section is one type of the resolved recipe, in Go and in Python.
type Section struct {
	Type string
	// Paths are where it stands in the JSON, as a Key's Field begins.
	Paths string
	Doc   string
	// Stored lists fields in the order of the JSON. One that ends in ? is left out while it is zero. A new key needs no
	// entry: its field follows these, as if it had a ?.
	Stored string
	// Absent is set if stored runs may lack the whole section. It has the Python values that their fields then take,
	// other than zero. A resume compares a field only where it differs from that value, so these must never change.
	Absent map[string]string
	// Derived are the fields in which no key lands as it was written.
	Derived []Derived
}

// Derived is a field whose value comes from several keys, or from the launcher.
type Derived struct {
	Name, GoType, Doc string
	// Harmless is as in a Key. On a section, it covers all of its fields.
	Harmless string
}

// Root is the trainer's view of the whole. Go's recipe.Recipe also has the parts that only the launcher builds.
var Root = Section{
	Type: "Recipe", Doc: "has every default filled in and every path absolute.",
	Stored: "dialect model lora data optimizer train kernels scoring objective fsdp layout log eval save output hub?",
	Derived: []Derived{
		{"dialect", "string", "", "only gives defaults"},
		{"model", "Model", "", ""}, {"lora", "*Lora", "", ""}, {"data", "Data", "", ""},
		{"optimizer", "Optimizer", "", ""}, {"train", "Train", "", ""}, {"kernels", "Kernels", "", howComputed},
		{"scoring", "Scoring", "", ""}, {"objective", "Objective", "", ""}, {"fsdp", "*FSDP", "", howComputed},
		{"log", "Cadence", "", reported}, {"eval", "Cadence", "", asApplied}, {"save", "Cadence", "", reported},
		{"output", "Output", "", reported}, {"hub", "*Hub", "", reported}, {"layout", "Layout", "", howComputed},
	},
}

// Sections come after those that they hold.
var Sections = []Section{
	sliceSection, sampleSection, conversionSection, retainSection,
	{Type: "Model", Paths: "model", Doc: "names the base model.",
		Stored: "name revision tokenizer dtype attention trust_remote_code chat_template eos_token pad_token bits " +
			"quant_type double_quant adapter? origin? system_prompt? chat_template_kwargs? " +
			"learn_markers? fallback_chat_template? bits_as_adapter?",
		Derived: []Derived{
			{"bits", "int", "4 or 8 for a quantised base, and otherwise 0.", ""},
			{"origin", "string", "What the user called a model that was copied to its present place.", byContent},
			{"learn_markers", "bool",
				"A template's missing or untrained markers become new tokens. Stored runs without it leave them.",
				asApplied},
			{"bits_as_adapter", "bool",
				"The recipe left quantisation to the adapter that goes on training, so the two must agree.", asApplied},
			{"fallback_chat_template", "string", "For a tokenizer without a template of its own.", byTokens},
		}},
	{Type: "Lora", Paths: "lora", Doc: "describes the adapter. No targets means peft's choice for the architecture.",
		Stored: "r alpha dropout targets modules_to_save bias init rslora dora parameters? choose_in_tower?",
		Derived: []Derived{
			{"choose_in_tower", "bool", "In a vision tower that is not frozen, only the targets get an adapter.", ""},
		}},
	{Type: "Function", Doc: "is a user's code, which a recipe names as FILE.py:NAME.", Stored: "file name",
		Derived: []Derived{{"file", "string", "", ""}, {"name", "string", "", ""}}},
	{Type: "Source", Doc: "is local files, one split of a Hub data set, or a mixture of such sources.",
		Stored: "files? hub? subset? split? revision? mixture? name? fraction? columns? hub_dir? hub_files? " +
			"slice? sample? conversion?",
		Derived: []Derived{
			{"files", "[]string", "", ""},
			{"hub", "string", "", ""},
			{"subset", "string", "", ""},
			{"split", "string", "", ""},
			{"revision", "string", "The commit to which a record pins a Hub data set.", ""},
			{"mixture", "[]Source", "", ""},
			{"name", "string", "This and the rest are for the sources of a mixture.", ""},
			{"fraction", "float64", "0 takes all rows.", ""},
			{"columns", "[]string", "", ""},
			{"hub_dir", "string", "", ""},
			{"hub_files", "[]string", "", ""},
			{"slice", "*Slice", "Of local files. A split on the Hub has its own.", ""},
			{"sample", "*Sample", "", ""},
			{"conversion", "*Conversion", "", ""},
		}},
	{Type: "Data", Paths: "data", Doc: "says what to read and which tokens train. A limit of 0 is no limit.",
		Stored: "train eval holdout max_train_rows max_eval_rows text_field template response_marker " +
			"instruction_marker assistant_only completion_only add_bos max_length long_rows packing shuffle " +
			"drop_last seed default_length? holdout_copies_together? prompts_as_served? " +
			"preprocess? keep_rows? prefer_tokens? holdout_uncapped? oversample?",
		Derived: []Derived{
			{"train", "Source", "", byTokens},
			{"eval", "*Source", "", byTokens},
			{"shuffle", "bool", "", ""},
			{"holdout_uncapped", "bool", "A share of held-out rows rounds up, and has no limit.", byTokens},
			{"oversample", "bool", "A mixture repeats its smaller sources to fill their fractions.", byTokens},
			{"default_length", "int", "Without max_length: a pack's size, and the assumed length of unread rows.",
				byTokens},
			{"holdout_copies_together", "bool", "Stored runs without it held out other rows.", byTokens},
			{"prompts_as_served", "bool", "Stored runs without it tokenised prompts by earlier rules.", byTokens},
			{"preprocess", "*Function", "", byTokens},
			{"keep_rows", "bool", "Each example keeps its row, for the user's loss.", byTokens},
			{"prefer_tokens", "bool", "A row's input_ids win over its text. Stored runs without it took the text.",
				byTokens},
		}},
	{Type: "Optimizer", Paths: "optimizer", Doc: "covers the schedule too. A warm-up below 1 is a share of the run.",
		Stored: "name learning_rate weight_decay beta1 beta2 epsilon max_grad_norm schedule schedule_kwargs warmup " +
			"warmup_rounds_down? max_warmup?",
		Derived: []Derived{
			{"name", "string", "adamw, adamw_8bit, rmsprop or sgd.", ""},
			{"warmup_rounds_down", "bool", "A share of the run is counted in steps as Axolotl does it.", ""},
			{"max_warmup", "int", "The most steps that such a share gives, if above 0.", ""},
		}},
	{
		Type:  "Train",
		Paths: "train",
		Doc:   "sizes the run. An unset choice is left to the trainer, which knows the device.",
		Stored: "epochs max_steps batch_size eval_batch_size accumulation bf16 tf32 recompute neftune_alpha seed " +
			"use_cpu backend timeout_seconds shrink_on_oom router_loss? model_router_loss? loss? callbacks? retain?",
		Derived: []Derived{
			{"model_router_loss", "bool",
				"Without a router loss, the model's own applies even if its config leaves that loss off.", asApplied},
			{"loss", "*Function", "", byContent},
			{"callbacks", "[]Function", "", asApplied},
			{"retain", "*Retain", "", ""},
		},
	},
	{
		Type:  "Kernels",
		Paths: "kernels",
		Doc: "says how a step is computed, never what is learned. " +
			"Memory is in bytes, and a limit of 0 is automatic.",
		Stored: "fused shared_prefixes cuda_graphs micro_batch_tokens max_gpu_memory?",
		Absent: map[string]string{"fused": "True", "shared_prefixes": "True"},
	},
	{
		Type:  "Scoring",
		Paths: "scoring",
		Doc: "says what is taken on held-out rows besides the loss. " +
			"The best metric is named as in events, or empty.",
		Stored: "compare metrics best_metric greater_is_better load_best patience threshold functions?",
		Absent: map[string]string{},
		Derived: []Derived{
			{"greater_is_better", "bool", "", ""},
			{"functions", "[]Function", "The user's own among the metrics, which go by their names.", asApplied},
		},
	},
	{
		Type:   "Candidate",
		Doc:    "is an objective that the keys allow, with the settings whose defaults depend on it.",
		Stored: "name learning_rate shuffle",
		Derived: []Derived{
			{"name", "string", "", ""},
			{"learning_rate", "float64", "", ""},
			{"shuffle", "bool", "", ""},
		},
	},
	{Type: "Reward", Doc: "is a model, a function in a file or a module, or with none of these a built-in one.",
		Stored: "name weight model? file? module? function?",
		Derived: []Derived{
			{"name", "string", "", ""}, {"weight", "float64", "", ""}, {"model", "string", "", ""},
			{"file", "string", "", ""}, {"module", "string", "", ""}, {"function", "string", "", ""},
		}},
	toolsetSection,
	samplingServerSection,
	{
		Type:  "Sampling",
		Paths: "objective.sampling",
		Doc:   "holds GRPO's settings. Distillation uses those that say how an answer is drawn.",
		Stored: "rewards generations eval_generations max_tokens temperature top_p top_k min_p iterations steps " +
			"batch epsilon epsilon_high scale level mask_truncated bias_correction toolset? server?",
		Derived: []Derived{
			{"rewards", "[]Reward", "", asApplied},
			{"steps", "int", "A round has the completions of so many steps, unless the batch is above 0.", ""},
			{"toolset", "*Toolset", "", ""},
			{"server", "*SamplingServer", "", ""},
		},
	},
	teacherSection,
	{Type: "Objective", Paths: "objective", Doc: "says what is learned. Without candidates it is SFT.",
		Stored: "candidates beta loss_types loss_weights label_smoothing desirable_weight undesirable_weight " +
			"disable_dropout sampling? teacher?",
		Absent: map[string]string{"desirable_weight": "1", "undesirable_weight": "1"},
		Derived: []Derived{
			{"candidates", "[]Candidate", "Among several the rows' columns decide, which only the trainer reads.",
				asApplied},
			{"disable_dropout", "bool", "", ""},
			{"sampling", "*Sampling", "", ""},
			{"teacher", "*Teacher", "", ""},
		}},
	{Type: "FSDP", Paths: "fsdp", Doc: "says how to shard.", Stored: "hybrid reshard offload",
		Derived: []Derived{
			{"hybrid", "bool", "", ""}, {"offload", "bool", "", ""},
			{"reshard", "bool", "Without it, weights stay gathered from the forward to the backward pass.", ""},
		}},
	{Type: "Layout", Paths: "layout", Absent: map[string]string{},
		Doc:    "spreads a step over ranks and memory. What is 0 or unset is left to tutti.",
		Stored: "choose_sharding?",
		Derived: []Derived{
			{"choose_sharding", "bool", "No key turns FSDP on or off. Stored runs without it keep what they had.", ""},
		}},
	{Type: "Cadence", Paths: "log eval save", Stored: "strategy steps",
		Doc: "says when something recurs: no, epoch or steps. Steps below 1 are a share of the run."},
	{Type: "Output", Paths: "output",
		Doc: "says where results go. Interim saves are seconds apart: 0 for none, below 0 for whenever it is cheap.",
		Stored: "dir model_dir resume overwrite resume_by_default? keep_checkpoints save_every log_first_step " +
			"eval_on_start log_level sample_prompt mirror?",
		Derived: []Derived{
			{"resume", "string", "Empty, latest, auto or a checkpoint's path.", ""},
			{"resume_by_default", "bool", "Resuming is the dialect's default, which stops at a finished model.", ""},
			{"mirror", "string", "Where in S3 the latest checkpoint is kept, for nodes that share no folder.", ""},
		}},
	{
		Type:   "Hub",
		Paths:  "hub",
		Doc:    "is the repository to which the result is pushed.",
		Stored: "repo private overwrite",
		Derived: []Derived{
			{"repo", "string", "Without an owner it is the token's user's.", ""},
			{"private", "bool", "", ""}, {"overwrite", "bool", "", ""},
		},
	},
}
