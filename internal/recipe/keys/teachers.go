package keys

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The objectives that learn from a teacher, or train a head.
const (
	Distill  = "distill"
	Reward   = "reward"
	Classify = "classify"
)

var (
	fromZeroToOne = number("a number from 0 to 1", Schema{"minimum": 0, "maximum": 1},
		func(v float64) bool { return v >= 0 && v <= 1 })
	oneTeacher = NewType(scalarSchema, func(into *string, node *yaml.Node) error {
		if node.Kind == yaml.MappingNode {
			return errors.New("several teachers are not supported; name one, and train on each one's rows in turn")
		}
		return parseWord(into, node)
	})
)

var teachersAndHeads = slices.Concat(
	forObjectives(Distill,
		Key{Names: "teacher_model_name_or_path", Type: oneTeacher, Unset: "required",
			Meaning: "[The teacher](distillation.md): a folder, a Hub id, or the URL of an OpenAI-compatible API."},
		Key{Names: "teacher_model_revision", Type: Word, Default: "main", Meaning: "Its branch, tag or commit."},
		Key{Names: "teacher_model_init_kwargs", Type: Mapping, Unset: "as the student, unquantised",
			Feeds: "objective.teacher.dtype objective.teacher.bits objective.teacher.quant_type " +
				"objective.teacher.double_quant",
			Meaning: "[How it loads](distillation.md#a-large-teacher): `dtype`, `load_in_4bit`, `load_in_8bit`, " +
				"`quantization_config`, `revision`, `attn_implementation` and `trust_remote_code`."},
		Key{Names: "lmbda", Type: fromZeroToOne, Feeds: "objective.teacher.student_share", Unset: "1; 0.5 for GKD",
			Meaning: "The share of rows that the student answers itself. The others train on their given answers."},
		Key{Names: "seq_kd", Type: Flag, Feeds: "objective.teacher.given_answers",
			Meaning: "The teacher writes those other answers."},
		Key{Names: "max_new_tokens", Type: atLeast(1), Unset: "128 for GKD",
			Meaning: "GKD's name for `max_completion_length`."},
	),
	forObjectives(Reward,
		Key{Names: "center_rewards_coefficient", Type: notNegative, Field: "objective.centering", Default: "0",
			Meaning: "Weighs the square of a pair's summed [rewards](heads.md#reward-models), to keep them near 0."},
	),
)

// distilling are the keys of GRPO that TRL's distillation has too.
var distilling = strings.Fields("temperature top_p top_k min_p use_vllm use_transformers_continuous_batching " +
	"cache_implementation ds3_gather_for_generation log_completions num_completions_to_print log_unique_prompts " +
	"repetition_penalty generation_kwargs")

// alsoForDistill shares those keys, and vLLM's.
func alsoForDistill(parts ...[]Key) []Key {
	ofGRPO := slices.Concat(parts...)
	for i, k := range ofGRPO {
		if slices.Contains(distilling, k.Name()) || strings.HasPrefix(k.Name(), "vllm_") {
			ofGRPO[i].Objectives = Distill
		}
	}
	return ofGRPO
}

var teacherSection = Section{
	Type: "Teacher", Paths: "objective.teacher",
	Doc: "is what distillation learns from: weights with a name, or else a server.",
	Stored: "name? revision? address? served? dtype attention trust_remote_code bits quant_type double_quant " +
		"student_share given_answers temperature",
	Derived: []Derived{
		{"name", "string", "", byContent},
		{"revision", "string", "", byContent},
		{"address", "string", "The URL of a teacher that is served.", asApplied},
		{"served", "string", "The model's name there. Without one, the server is asked for it.", asApplied},
		{"dtype", "string", "", ""},
		{"attention", "string", "", howComputed},
		{"trust_remote_code", "bool", "", ""},
		{"bits", "int", "", ""},
		{"quant_type", "string", "", ""},
		{"double_quant", "bool", "", ""},
		{"student_share", "float64", "Of the rows, those that the student answers.", ""},
		{"given_answers", "bool", "The others have their own answers, and not the teacher's.", ""},
		{"temperature", "float64", "Divides both models' logits in the loss. GKD's applies only to sampling.", ""},
	},
}
