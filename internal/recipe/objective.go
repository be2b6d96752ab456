package recipe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// TRL's defaults for every objective but SFT, where they differ.
const (
	preferenceRate = 1e-6
	preferenceBeta = 0.1
)

// Name is the first candidate's. Nil stands for SFT.
func (o *Objective) Name() string {
	if o == nil {
		return SFT
	}
	return o.Candidates[0].Name
}

var lossTypes = map[string][]string{
	SFT:  {"nll", "chunked_nll"},
	DPO:  {"sigmoid", "hinge", "ipo", "sigmoid_norm", "robust", "sft", "apo_zero", "apo_down"},
	KTO:  {"kto", "apo_zero_unpaired"},
	GRPO: {"dapo", "grpo", "bnpo", "dr_grpo"},
}

// settleObjective narrows the objectives down by the keys that were given.
func settleObjective(d *Draft) {
	names, narrowedBy := possibleObjectives(d)
	// TRL's ORPO leaves the routers' loss to the model's config, where it is usually off. So do teachers and heads.
	d.Train.ModelRouterLoss = d.Train.RouterLoss == nil && d.dialect.ModelRouterLoss &&
		(len(names) != 1 || !slices.Contains([]string{ORPO, Distill, RewardModel, Classify}, names[0]))
	if !slices.Contains(names, GRPO) && !slices.Contains(names, Distill) {
		d.Ignore(keys.OwnLoader, "shuffle_dataset")
	}
	if len(names) == 0 || slices.Equal(names, []string{SFT}) {
		return
	}
	o := &d.objective
	if narrowedBy != "" && len(names) == 1 {
		d.Notice("the objective is %s, because of %s", strings.ToUpper(names[0]), narrowedBy)
	}
	for _, name := range names {
		candidate := Candidate{name, d.Optimizer.LearningRate, d.Data.Shuffle}
		switch {
		case d.Has("learning_rate"), name == SFT, name == Distill && isGKD(d):
		case name == RewardModel, name == Classify:
			candidate.LearningRate = headRate
		default:
			candidate.LearningRate = preferenceRate
		}
		if name == KTO && !d.Has("train_sampling_strategy") {
			candidate.Shuffle = false
		}
		o.Candidates = append(o.Candidates, candidate)
	}
	d.Objective, d.Optimizer.LearningRate, d.Data.Shuffle = o, o.Candidates[0].LearningRate, o.Candidates[0].Shuffle
	keepsDropout := o.Name() == GRPO || o.Name() == Distill && !isGKD(d)
	o.DisableDropout = *cmp.Or(Value[*bool](d, "disable_dropout"), new(!keepsDropout))
	switch {
	case o.Name() == GRPO:
		settleSampling(d)
	case o.Name() == Distill:
		settleTeacher(d)
	case o.HasHead():
		settleHead(d)
	default:
		settlePreferences(d)
	}
	if o.Name() == SFT {
		return
	}
	if o.DisableDropout && d.lora.Dropout > 0 {
		d.Ignore("disable_dropout is on, as in TRL", "lora_dropout")
	}
	why := "only completions are scored"
	if o.HasHead() {
		why = "whole texts are scored"
	}
	d.Ignore(why, "assistant_only_loss")
	if o.Name() != ORPO {
		d.Ignore(why, "completion_only_loss")
	}
}

func settlePreferences(d *Draft) {
	o := d.Objective
	if !d.Has("beta") {
		o.Beta = preferenceBeta
	} else if o.Beta == 0 && o.Name() != ORPO {
		d.Fail("beta", "must be above 0, or nothing is learned")
	}
	if len(o.LossWeights) > 0 && len(o.LossWeights) != max(1, len(o.LossTypes)) {
		d.Fail("loss_weights", "has %d numbers, and loss_type %d names", len(o.LossWeights), max(1, len(o.LossTypes)))
	}
	if o.LabelSmoothing > 0 && !slices.Contains(o.LossTypes, "robust") {
		d.Ignore("only loss_type robust smooths labels, as in TRL", "label_smoothing")
	}
	d.Ignore("max_length limits the whole row", "max_prompt_length", "max_completion_length")
}

// possibleObjectives also returns the last key that ruled some out, unless the recipe names its objective.
func possibleObjectives(d *Draft) (names []string, narrowedBy string) {
	names = d.dialect.Objectives
	named := d.text("tutti.objective")
	if named != "" {
		names = []string{named}
	}
	for _, need := range objectiveNeeds(d) {
		left := slices.DeleteFunc(slices.Clone(names),
			func(name string) bool { return !slices.Contains(need.objectives, name) })
		if len(left) == 0 {
			d.Fail(need.key, "is for %s, %s", listed(need.objectives), whyNot(d, names, narrowedBy))
			return nil, ""
		}
		if len(left) < len(names) {
			names, narrowedBy = left, d.spelling(need.key)
		}
	}
	allowed := names
	// These need a teacher or a reward, or read DPO's very rows, so only their own keys or a name choose them.
	for _, special := range []string{RewardModel, Distill, GRPO} {
		if len(names) > 1 {
			names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == special })
		}
	}
	if named == "" && d.dialect.NarrowObjectives != nil {
		if byName := d.dialect.NarrowObjectives(d, names, allowed); !slices.Equal(byName, names) {
			return byName, ""
		}
	}
	return names, narrowedBy
}

func listed(objectives []string) string { return strings.ToUpper(strings.Join(objectives, ", ")) }

func whyNot(d *Draft, names []string, narrowedBy string) string {
	switch {
	case d.text("tutti.objective") != "":
		return "but tutti.objective is " + d.text("tutti.objective") + "; remove one"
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
func objectiveNeeds(d *Draft) (needs []objectiveNeed) {
	for _, k := range d.dialect.Keys {
		e, given := d.given[k.Name()]
		// The configs of other objectives have SFT's keys too, switched off.
		isOfSFT := strings.HasPrefix(k.Objectives, SFT)
		if given && k.Objectives != "" && (!isOfSFT || !keys.IsOff(e.value, "text")) {
			needs = append(needs, objectiveNeed{k.Name(), strings.Fields(k.Objectives)})
		}
	}
	if objective := objectiveOfLoss(d); objective == SFT && isGKD(d) {
		d.Ignore("the loss is the divergence from the teacher", "loss_type")
		d.objective.LossTypes = nil
	} else if objective != "" {
		needs = append(needs, objectiveNeed{"loss_type", []string{objective}})
	}
	if d.text("lora_task_type") == "SEQ_CLS" {
		needs = append(needs, objectiveNeed{"lora_task_type", []string{RewardModel, Classify}})
	}
	slices.SortFunc(needs, func(a, b objectiveNeed) int {
		return cmp.Or(d.given[a.key].line-d.given[b.key].line, strings.Compare(a.key, b.key))
	})
	return needs
}

func objectiveOfLoss(d *Draft) (objective string) {
	types := d.objective.LossTypes
	if len(types) == 0 || keys.IsOff(d.given["loss_type"].value) {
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
			d.Fail("loss_type", "%q is not supported: %s%s", name, strings.Join(described, "; "),
				document.SuggestKey(name, all))
			return ""
		}
		if !slices.Contains(lossTypes[objective], name) || len(types) > 1 && objective != DPO {
			d.Fail("loss_type", "only DPO's types can be combined")
			return ""
		}
	}
	return objective
}
