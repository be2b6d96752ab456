package recipe

import (
	"fmt"
	"strings"
	"testing"
)

const taught = minimal + "teacher_model_name_or_path: acme/large\n"

func TestDistillationAndGKDEachHaveTRLsDefaults(t *testing.T) {
	inFolder(t)
	// The rate, beta, the student's share, given answers, both temperatures, the tokens, and no dropout.
	for _, c := range []struct{ file, lines, want string }{
		{"r.yaml", "", "1e-06 1 1 false 1 1 512 false"},
		{"r.yaml", "temperature: 2\nbeta: 0\nuse_vllm: true", "1e-06 0 1 false 2 2 512 false"},
		{"r.yaml", "lmbda: 0.25\ntemperature: 2", "2e-05 0.5 0.25 true 2 1 128 true"},
		{"r.yaml", "seq_kd: true\nmax_new_tokens: 9\nloss_type: nll", "2e-05 0.5 0.5 false 0.9 1 9 true"},
		{"qwen_gkd.yaml", "", "2e-05 0.5 0.5 true 0.9 1 128 true"},
	} {
		r, err := load(c.file, taught+c.lines)
		if err != nil {
			t.Fatalf("%q: %v", c.lines, err)
		}
		o := r.Objective
		got := fmt.Sprint(r.Optimizer.LearningRate, o.Beta, o.Teacher.StudentShare, o.Teacher.GivenAnswers,
			o.Sampling.Temperature, o.Teacher.Temperature, o.Sampling.MaxTokens, o.DisableDropout)
		if got != c.want || o.Name() != Distill || r.Train.ModelRouterLoss {
			t.Errorf("%s with %q: got %s %s, want %s", c.file, c.lines, o.Name(), got, c.want)
		}
	}
}

func TestATeachersWeightsAreAnInputAndItsURLIsNot(t *testing.T) {
	inFolder(t)
	inputs := func(r *Recipe) (all string) {
		r.EachInput(func(path *string) { all += *path + " " })
		return all
	}
	r := mustLoad(t, taught+"dtype: bfloat16\nteacher_model_revision: v2\nteacher_model_init_kwargs:\n"+
		"  quantization_config: {load_in_4bit: true, bnb_4bit_quant_type: fp4}\n")
	want := Teacher{Name: "acme/large", Revision: "v2", Dtype: "bfloat16", Bits: 4, QuantType: "fp4",
		StudentShare: 1, Temperature: 1}
	if *r.Objective.Teacher != want || !strings.Contains(inputs(r), want.Name) || r.Objective.Secrets() != nil {
		t.Errorf("got %+v, and the inputs %s", r.Objective.Teacher, inputs(r))
	}
	r = mustLoad(t, minimal+"teacher_model_name_or_path: http://127.0.0.1:8000#large")
	want = Teacher{Address: "http://127.0.0.1:8000/v1", Served: "large"}
	if *r.Objective.Teacher != want || strings.Contains(inputs(r), "http") || len(r.Objective.Secrets()) != 1 {
		t.Errorf("got %+v, and the inputs %s", r.Objective.Teacher, inputs(r))
	}
}

func TestARewardModelDropsLongPairsAsInTRL(t *testing.T) {
	inFolder(t)
	for objective, want := range map[string]string{RewardModel: "0.0001 1024 drop", Classify: "0.0001 0 truncate"} {
		r := mustLoad(t, minimal+"tutti: {objective: "+objective+"}")
		if got := fmt.Sprintln(r.Optimizer.LearningRate, r.Data.MaxLength, r.Data.LongRows); got != want+"\n" {
			t.Errorf("%s: got %s, want %s", objective, got, want)
		}
	}
}

func TestMistakesWithTeachersAndHeadsAreNamed(t *testing.T) {
	inFolder(t)
	const key, head = "teacher_model_name_or_path: ", "tutti: {objective: classify, holdout: 2"
	for lines, want := range map[string]string{
		"lmbda: 0.5":                                             "teacher_model_name_or_path: is required",
		key + "{maths: a/b, code: a/c}":                          "several teachers are not supported",
		key + "a/b\nbeta: 2":                                     "beta: must be from 0",
		key + "a/b\nlmbda: 2":                                    "a number from 0 to 1",
		key + "a/b\nnum_generations: 4":                          "num_generations: is for GRPO",
		key + "a/b\npacking: true":                               "packing: is for SFT",
		key + "http://127.0.0.1/v1\nlmbda: 1":                    "gives no distributions",
		key + "http://me:hush@127.0.0.1/v1":                      "export the key as TUTTI_TEACHER_API_KEY",
		key + "a/b\nteacher_model_init_kwargs: {dtyp: auto}":     "did you mean dtype",
		head + ", metrics: [f1]}":                                "writes no answers",
		head + "}\neval_steps: 1\nmetric_for_best_model: margin": "is not loss or accuracy",
		head + "}\ncenter_rewards_coefficient: 1":                "is for REWARD",
		"beta: 0.1\nlora_task_type: SEQ_CLS":                     "is for REWARD, CLASSIFY",
	} {
		_, err := load("r.yaml", minimal+lines)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hush") {
			t.Errorf("%q: got %v, want %q", lines, err, want)
		}
	}
}
