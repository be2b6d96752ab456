package run

import (
	"fmt"
	"slices"
)

// Concern is a reason not to ship a model. Results' records have these too (trainer/tutti_trainer/shipping/card.py).
type Concern string

// The concerns. A model that is unproven scores above its base, but by no more than chance.
const (
	Forgot   Concern = "forgot"
	NoBetter Concern = "no better"
	Unproven Concern = "unproven"
)

var concernTexts = map[Concern]string{
	Forgot:   "has forgotten: it fails general questions that its base model answered",
	NoBetter: "is no better than its base model on the held-out rows",
	Unproven: "is no better than its base model, as far as the rows that were scored can tell",
}

// Of puts the concern into a sentence about a model.
func (c Concern) Of(model string) string {
	text, known := concernTexts[c]
	if !known {
		text = fmt.Sprintf("is marked as %q", string(c))
	}
	return model + " " + text
}

// Concerns go by later, the run's last `tutti eval` or nil, and by its closing comparison where that says nothing.
func (s Status) Concerns(later *Evaluation) (concerns []Concern) {
	f, measured := later.ForgettingOf(s.Name)
	if !measured {
		f, _ = s.Summary.Comparison.ForgettingOf(TunedModel)
	}
	if f.Forgot {
		concerns = append(concerns, Forgot)
	}
	c, tested := later.Compared(s.Name, BaseModel)
	if !tested {
		c, tested = s.Summary.Comparison.Compared(TunedModel, BaseModel)
	}
	switch {
	case tested && c.Difference <= 0:
		return append(concerns, NoBetter)
	case tested && !c.Distinct:
		return append(concerns, Unproven)
	}
	return concerns
}

// ForgettingOf returns what a model made of the general questions, if it was asked. The Evaluation may be nil.
func (e *Evaluation) ForgettingOf(model string) (Forgetting, bool) {
	if e != nil {
		if at := slices.IndexFunc(e.Forgetting, func(f Forgetting) bool { return f.Model == model }); at >= 0 {
			return e.Forgetting[at], true
		}
	}
	return Forgetting{}, false
}
