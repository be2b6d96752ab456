package recipe

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/openai"
	"tutti.dev/tutti/internal/recipe/keys"
)

const (
	// Distill is the objective that has a teacher.
	Distill = keys.Distill

	teacherKey = "teacher_model_name_or_path"
	// TeacherKeyVariable has the key of a served teacher (trainer/tutti_trainer/model/teacher.py).
	TeacherKeyVariable = "TUTTI_TEACHER_API_KEY"
)

// The defaults in which TRL's GKD differs from its distillation.
const (
	gkdBeta, gkdShare, gkdTemperature = 0.5, 0.5, 0.9
	gkdTokens                         = 128
)

var namedGKD = regexp.MustCompile(`(?i)(^|[^a-z])gkd([^a-z]|$)`)

// ServedTeacher is the URL of a teacher that answers through an API, or "".
func (o *Objective) ServedTeacher() string {
	if o == nil || o.Teacher == nil {
		return ""
	}
	return o.Teacher.Address
}

// Secrets names the variable with which a served teacher is asked.
func (o *Objective) Secrets() []string {
	if o.ServedTeacher() == "" {
		return nil
	}
	return []string{TeacherKeyVariable}
}

// isGKD goes by the keys that only GKD has, or by the file's name, since TRL takes the trainer from the command line.
func isGKD(d *Draft) bool {
	return slices.ContainsFunc([]string{"lmbda", "seq_kd", "max_new_tokens"}, d.Has) ||
		namedGKD.MatchString(filepath.Base(d.File))
}

func settleTeacher(d *Draft) {
	o, t := d.Objective, &Teacher{StudentShare: 1}
	s := &Sampling{Rewards: []Reward{}, MaxTokens: d.rounds.MaxTokens, Temperature: d.rounds.Temperature,
		TopP: d.rounds.TopP, TopK: d.rounds.TopK, MinP: d.rounds.MinP,
		Generations: 1, EvalGenerations: 1, Iterations: 1, Steps: 1}
	o.Teacher, o.Sampling, t.Temperature = t, s, s.Temperature
	beta := 1.0
	if isGKD(d) {
		beta, t.StudentShare, t.Temperature = gkdBeta, gkdShare, 1
		if !d.Has("temperature") {
			s.Temperature = gkdTemperature
		}
		if !d.Has("max_completion_length") {
			s.MaxTokens = cmp.Or(d.whole("max_new_tokens"), gkdTokens)
		} else if d.Has("max_new_tokens") {
			d.contradict("max_new_tokens", "max_completion_length", "keep one")
		}
	}
	if !d.Has("beta") {
		o.Beta = beta
	} else if o.Beta > 1 {
		d.Fail("beta", "must be from 0, for KL(teacher‖student), to 1, for the reverse")
	}
	if d.Has("lmbda") {
		t.StudentShare = Value[float64](d, "lmbda")
	}
	if d.Has("shuffle_dataset") {
		d.Data.Shuffle = d.Flag("shuffle_dataset")
		o.Candidates[0].Shuffle = d.Data.Shuffle
	}
	switch name := d.text(teacherKey); {
	case name == "" && !d.Reported(teacherKey):
		d.Fail(teacherKey, "is required: a Hub id, a folder, or the URL of an OpenAI-compatible API")
	case strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://"):
		settleServedTeacher(d, name)
	default:
		t.GivenAnswers = t.StudentShare < 1 && !d.Flag("seq_kd")
		settleTeacherWeights(d)
	}
	if t.StudentShare == 1 && d.Flag("seq_kd") {
		d.Ignore("with lmbda 1 the student answers every row", "seq_kd")
	}
	// The cache of tokens goes by the data's settings, and must not take prompts for rows with answers.
	d.Data.CompletionOnly = new(t.GivenAnswers)
	if t.GivenAnswers {
		d.Ignore("max_length limits the whole row", "max_prompt_length")
	} else if !d.Has("max_length") || d.Has("max_prompt_length") {
		d.Data.MaxLength, d.Data.DefaultLength = d.whole("max_prompt_length"), 0
	}
}

func settleServedTeacher(d *Draft, name string) {
	o := d.Objective
	address, err := openai.Parse("a teacher's URL", name, TeacherKeyVariable)
	if err != nil {
		d.Fail(teacherKey, "%v", err)
		return
	}
	if d.Has("lmbda") && o.Teacher.StudentShare > 0 {
		d.Fail("lmbda", "a served teacher gives no distributions for the student's own answers; "+
			"remove the key, or name the teacher's weights")
	}
	o.Teacher = &Teacher{Address: openai.Root(address), Served: address.Fragment}
	if o.Beta = 0; !d.Has("temperature") {
		o.Sampling.Temperature = 0
	}
	d.Ignore("the student learns a served teacher's answers as in SFT",
		"beta", "teacher_model_revision", "teacher_model_init_kwargs")
	// Otherwise it would be taken for a model to download.
	*slot[string](d.keyReader, teacherKey) = ""
}

func settleTeacherWeights(d *Draft) {
	t := d.Objective.Teacher
	t.Revision, t.QuantType = d.text("teacher_model_revision"), "nf4"
	t.Dtype, t.Attention, t.TrustRemoteCode = d.Model.Dtype, d.Model.Attention, d.Model.TrustRemoteCode
	asKey := func(name string, into any) func(Part) {
		k, _ := keys.Find(keys.All, name)
		return func(p Part) { p.Read(k.Type, into) }
	}
	var four, eight bool
	loading := Fields{
		"load_in_4bit": &four, "load_in_8bit": &eight, "bnb_4bit_use_double_quant": &t.DoubleQuant,
		"bnb_4bit_quant_type": asKey("bnb_4bit_quant_type", &t.QuantType),
	}
	options := Fields{
		"dtype": asKey("dtype", &t.Dtype), "torch_dtype": asKey("dtype", &t.Dtype), "revision": &t.Revision,
		"attn_implementation": asKey("attn_implementation", &t.Attention), "trust_remote_code": &t.TrustRemoteCode,
		"quantization_config": func(p Part) { p.Decode(loading) },
	}
	unused := func(why string) func(Part) {
		return func(p Part) { d.Notice("%s: no effect, because %s", p.at.name, why) }
	}
	loading["bnb_4bit_compute_dtype"] = unused("the teacher computes in its dtype")
	options["device_map"] = unused("each rank holds the teacher, or under fsdp its share")
	options["use_cache"] = unused("only sampling keeps a cache")
	for name, field := range loading {
		options[name] = field
	}
	d.Part("teacher_model_init_kwargs").Decode(options)
	switch {
	case four && eight:
		d.Fail("teacher_model_init_kwargs", "has load_in_4bit and load_in_8bit; choose one")
	case four:
		t.Bits = 4
	case eight:
		t.Bits = 8
	}
	if t.Attention != "eager" {
		t.Attention = ""
	}
}

func locateTeacher(d *Draft) {
	name := d.text(teacherKey)
	if d.Objective == nil || d.Objective.Teacher == nil || name == "" {
		return
	}
	if path := d.Find(name); path != "" && exists(filepath.Join(path, adapterConfig)) {
		d.Fail(teacherKey, "%s is an adapter; make a whole model of it with `tutti export --merge`", name)
		return
	}
	d.Objective.Teacher.Name = d.ModelAt(teacherKey, name, "config.json")
}
