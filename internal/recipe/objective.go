package recipe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// The objectives.
const (
	SFT  = "sft"
	DPO  = "dpo"
	KTO  = "kto"
	ORPO = "orpo"
	GRPO = "grpo"
)

// TRL's defaults for every objective but SFT, where they differ.
const (
	preferenceRate = 1e-6
	preferenceBeta = 0.1
)

// Objective says what is learned. Among several Candidates the rows' columns decide, since only the trainer reads
// those (trainer/tutti_trainer/data/objective.py).
type Objective struct {
	Candidates        []Candidate `json:"candidates"`
	Beta              float64     `json:"beta"`
	LossTypes         []string    `json:"loss_types"`
	LossWeights       []float64   `json:"loss_weights"`
	LabelSmoothing    float64     `json:"label_smoothing"`
	DesirableWeight   float64     `json:"desirable_weight"`
	UndesirableWeight float64     `json:"undesirable_weight"`
	DisableDropout    bool        `json:"disable_dropout"`
	// Sampling is for GRPO.
	Sampling *Sampling `json:"sampling,omitempty"`
}

// Candidate is an objective that the keys allow, with the settings whose defaults depend on it.
type Candidate struct {
	Name         string  `json:"name"`
	LearningRate float64 `json:"learning_rate"`
	Shuffle      bool    `json:"shuffle"`
}

// Name is the first candidate's. Nil stands for SFT.
func (o *Objective) Name() string {
	if o == nil {
		return SFT
	}
	return o.Candidates[0].Name
}

var lossTypes = map[string][]string{
	SFT:  {"nll", "chunked_nll"},
	DPO:  {"sigmoid", "hinge", "ipo", "sigmoid_norm", "robust", "sft"},
	KTO:  {"kto", "apo_zero_unpaired"},
	GRPO: {"dapo", "grpo", "bnpo", "dr_grpo"},
}

type objectiveDraft struct {
	objective      Objective
	objectiveName  string
	disableDropout *bool
	// allowed has, for each key that not all objectives take, those that do.
	allowed map[string][]string
}

// only marks keys as those of some objectives.
func (d *draft) only(objectives string, keys ...key) []key {
	if d.allowed == nil {
		d.allowed = map[string][]string{}
	}
	for _, k := range keys {
		d.allowed[k.names[0]] = strings.Fields(objectives)
	}
	return keys
}

func (d *draft) objectiveKeys() []key {
	o := &d.objective
	return slices.Concat(
		[]key{
			named("tutti.objective", oneOf(&d.objectiveName, SFT, DPO, KTO, ORPO, GRPO)),
			named("loss_type", words(&o.LossTypes)),
			named("shuffle_dataset", flag(&d.shufflePrompts)),
		},
		d.only("dpo kto orpo grpo", slices.Concat(
			[]key{named("beta", number(&o.Beta, notNegative)), named("disable_dropout", choice(&d.disableDropout))},
			refused("sync_ref_model", "the reference stays the model that the run starts from"),
			d.idleKey("the reference never moves", "ref_model_mixup_alpha ref_model_sync_steps"),
			d.lengthKeys(),
		)...),
		d.only("dpo kto", d.idleKey("each row's reference is computed once, when it first trains",
			"precompute_ref_log_probs precompute_ref_batch_size")...),
		d.only("dpo", slices.Concat(
			[]key{
				named("loss_weights", numbers(&o.LossWeights)),
				named("label_smoothing", number(&o.LabelSmoothing, bounds{"a number from 0 to below 0.5", func(v float64) bool {
					return v >= 0 && v < 0.5
				}})),
			},
			refused("ld_alpha use_weighting", "remove the key"),
			refused("rpo_alpha", "write loss_type: [sigmoid, sft], with loss_weights"),
			refused("f_divergence_type", "the divergence is reverse_kl", "reverse_kl"),
			d.idleKey("that loss is not supported", "f_alpha_divergence_coef discopop_tau"),
		)...),
		d.only("kto",
			named("desirable_weight", number(&o.DesirableWeight, positive)),
			named("undesirable_weight", number(&o.UndesirableWeight, positive))),
		d.only("orpo", slices.Concat(
			refused("generate_during_eval is_encoder_decoder", "remove the key"),
			d.idleKey(noPadding, "padding_value"),
		)...),
		d.only("grpo", d.samplingKeys()...),
	)
}

// numbers takes a list, as words does.
func numbers(into *[]float64) parser {
	return func(node *yaml.Node) error {
		items, err := parsed(words, node)
		for _, item := range items {
			value, ok := numeric(&yaml.Node{Value: item})
			if *into = append(*into, value); !ok {
				return expected("a list of numbers", node)
			}
		}
		return err
	}
}

// settleObjective narrows the objectives down by the keys that were given.
func (d *draft) settleObjective() {
	names, narrowedBy := d.possibleObjectives()
	// TRL's ORPO and fms-hf-tuning leave the routers' loss to the model's config, where it is usually off.
	d.Train.ModelRouterLoss = d.Train.RouterLoss == nil && d.Dialect == TRL && d.objectiveName != ORPO
	if !slices.Contains(names, GRPO) {
		d.ignore(ownLoader, "shuffle_dataset")
	}
	if len(names) == 0 || slices.Equal(names, []string{SFT}) {
		return
	}
	o := &d.objective
	if narrowedBy != "" && len(names) == 1 {
		d.notice("the objective is %s, because of %s", strings.ToUpper(names[0]), narrowedBy)
	}
	for _, name := range names {
		candidate := Candidate{name, d.Optimizer.LearningRate, d.Data.Shuffle}
		if name != SFT && !d.has("learning_rate") {
			candidate.LearningRate = preferenceRate
		}
		if name == KTO && !d.has("train_sampling_strategy") {
			candidate.Shuffle = false
		}
		o.Candidates = append(o.Candidates, candidate)
	}
	d.Objective, d.Optimizer.LearningRate, d.Data.Shuffle = o, o.Candidates[0].LearningRate, o.Candidates[0].Shuffle
	o.DisableDropout = *cmp.Or(d.disableDropout, new(o.Name() != GRPO))
	if o.Name() == GRPO {
		d.settleSampling()
	} else {
		d.settlePreferences()
	}
	if o.Name() == SFT {
		return
	}
	if o.DisableDropout && d.lora.Dropout > 0 {
		d.ignore("disable_dropout is on, as in TRL", "lora_dropout")
	}
	d.ignore("only completions are scored", "assistant_only_loss")
	if o.Name() != ORPO {
		d.ignore("only completions are scored", "completion_only_loss")
	}
}

func (d *draft) settlePreferences() {
	o := d.Objective
	if !d.has("beta") {
		o.Beta = preferenceBeta
	} else if o.Beta == 0 && o.Name() != ORPO {
		d.fail("beta", "must be above 0, or nothing is learned")
	}
	if len(o.LossWeights) > 0 && len(o.LossWeights) != max(1, len(o.LossTypes)) {
		d.fail("loss_weights", "has %d numbers, and loss_type %d names", len(o.LossWeights), max(1, len(o.LossTypes)))
	}
	if o.LabelSmoothing > 0 && !slices.Contains(o.LossTypes, "robust") {
		d.ignore("only loss_type robust smooths labels, as in TRL", "label_smoothing")
	}
	d.ignore("max_length limits the whole row", "max_prompt_length", "max_completion_length")
}

// possibleObjectives also returns the last key that ruled some out, unless the recipe names its objective.
func (d *draft) possibleObjectives() (names []string, narrowedBy string) {
	names = []string{SFT, DPO, KTO, GRPO}
	if d.objectiveName != "" {
		names = []string{d.objectiveName}
	} else if d.Dialect == FMS {
		names = []string{SFT}
	}
	for _, need := range d.objectiveNeeds() {
		left := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(need.objectives, name) })
		if len(left) == 0 {
			d.fail(need.key, "is for %s, %s", listed(need.objectives), d.whyNot(names, narrowedBy))
			return nil, ""
		}
		if len(left) < len(names) {
			names, narrowedBy = left, d.spelling(need.key)
		}
	}
	if len(names) > 1 {
		// GRPO has no default reward, so its keys alone choose it.
		names = slices.DeleteFunc(names, func(name string) bool { return name == GRPO })
	}
	if d.objectiveName == "" {
		if byName := d.narrowByName(names); len(byName) < len(names) {
			return byName, ""
		}
	}
	return names, narrowedBy
}

func listed(objectives []string) string { return strings.ToUpper(strings.Join(objectives, ", ")) }

func (d *draft) whyNot(names []string, narrowedBy string) string {
	switch {
	case d.objectiveName != "":
		return "but tutti.objective is " + d.objectiveName + "; remove one"
	case narrowedBy != "":
		return fmt.Sprintf("but %s is for %s; remove one", narrowedBy, listed(names))
	}
	return "which tutti.objective must name"
}

type objectiveNeed struct {
	key        string
	objectives []string
}

// objectiveNeeds lists the given keys that not all objectives take, in the order of the file.
func (d *draft) objectiveNeeds() (needs []objectiveNeed) {
	for key, objectives := range d.allowed {
		if d.has(key) {
			needs = append(needs, objectiveNeed{key, objectives})
		}
	}
	const sftOnly = "packing data_formatter_template response_template dataset_text_field neftune_noise_alpha"
	for key := range strings.FieldsSeq(sftOnly) {
		if d.has(key) && !isOff(d.given[key].value, "text") {
			needs = append(needs, objectiveNeed{key, []string{SFT}})
		}
	}
	if objective := d.objectiveOfLoss(); objective != "" {
		needs = append(needs, objectiveNeed{"loss_type", []string{objective}})
	}
	slices.SortFunc(needs, func(a, b objectiveNeed) int {
		return cmp.Or(d.given[a.key].line-d.given[b.key].line, strings.Compare(a.key, b.key))
	})
	return needs
}

func (d *draft) objectiveOfLoss() (objective string) {
	types := d.objective.LossTypes
	if len(types) == 0 || isOff(d.given["loss_type"].value) {
		d.objective.LossTypes = nil
		return ""
	}
	var all, described []string
	for _, name := range []string{SFT, DPO, KTO, GRPO} {
		all = append(all, lossTypes[name]...)
		described = append(described, strings.ToUpper(name)+" has "+strings.Join(lossTypes[name], ", "))
		if slices.Contains(lossTypes[name], types[0]) {
			objective = name
		}
	}
	for _, name := range types {
		if !slices.Contains(all, name) {
			d.fail("loss_type", "%q is not supported: %s%s", name, strings.Join(described, "; "), document.SuggestKey(name, all))
			return ""
		}
		if !slices.Contains(lossTypes[objective], name) || len(types) > 1 && objective != DPO {
			d.fail("loss_type", "only DPO's types can be combined")
			return ""
		}
	}
	return objective
}
