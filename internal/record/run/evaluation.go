package run

// BaseModel names the model before training, among the models of an Evaluation. In a run's closing comparison,
// TunedModel names the other.
const (
	BaseModel  = "base"
	TunedModel = "tuned"
)

// Evaluation is the output of `tutti eval -o json`, so its fields are a contract.
type Evaluation struct {
	Rows int `json:"rows"`
	// Metric is the main one, by which Answers are scored.
	Metric string `json:"metric,omitempty"`
	// Results has the base model's first, if there is one.
	Results     []Result      `json:"results"`
	Comparisons []Comparison  `json:"comparisons,omitempty"`
	Forgetting  []Forgetting  `json:"forgetting,omitempty"`
	Answers     []AnsweredRow `json:"answers,omitempty"`
}

// Result has one model's scores, by names that may come from the data.
type Result struct {
	Model   string           `json:"model"`
	Metrics map[string]Score `json:"metrics"`
	// Teacher is set for the model that a distilled one learned from, where nobody named it.
	Teacher bool `json:"teacher,omitempty"`
}

// IsYardstick reports whether the model is there only for the others to be measured against.
func (r Result) IsYardstick() bool { return r.Model == BaseModel || r.Teacher }

// Score is a mean over Rows, with its 95% confidence interval.
type Score struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
	Rows  int     `json:"rows"`
}

// Comparison tests two models on the same rows. Distinct says that P is below 0.05.
type Comparison struct {
	Model      string  `json:"model"`
	Against    string  `json:"against"`
	Metric     string  `json:"metric"`
	Difference float64 `json:"difference"`
	Better     int     `json:"better"`
	Worse      int     `json:"worse"`
	P          float64 `json:"p"`
	Distinct   bool    `json:"distinct"`
}

// Forgetting counts the general questions that the base and the tuned model answer rightly.
type Forgetting struct {
	Model     string `json:"model"`
	Questions int    `json:"questions"`
	Base      int    `json:"base"`
	Tuned     int    `json:"tuned"`
	// Forgot says that the loss is more than chance, over all questions or in one of the Kinds.
	Forgot bool `json:"forgot"`
	// Drift is from 0, where the answers are the base's own, to 1. Earlier releases have neither it nor Kinds.
	Drift *float64      `json:"drift,omitempty"`
	Kinds []GeneralKind `json:"kinds,omitempty"`
	Lost  []struct {
		Prompt string `json:"prompt"`
		Answer string `json:"answer"`
	} `json:"lost"`
	// RetainWeight is 0 unless the model trained with tutti.retain.
	RetainWeight float64 `json:"retain_weight,omitempty"`
}

// GeneralKind has the same counts for one kind of question, such as arithmetic.
type GeneralKind struct {
	Kind      string `json:"kind"`
	Questions int    `json:"questions"`
	Base      int    `json:"base"`
	Tuned     int    `json:"tuned"`
	Forgot    bool   `json:"forgot"`
}

// AnsweredRow has each model's answer, and its score unless the metric does not apply.
type AnsweredRow struct {
	Where    string  `json:"where"`
	Prompt   string  `json:"prompt"`
	Expected *string `json:"expected"`
	// Rejected is the other side of a pair, where the metric is the preference between them.
	Rejected *string             `json:"rejected,omitempty"`
	Answers  map[string]string   `json:"answers"`
	Scores   map[string]*float64 `json:"scores"`
	// Unfinished has the models whose answer cannot score: "cut" by the limit, or still in its "thought".
	Unfinished map[string]string `json:"unfinished,omitempty"`
	// Thumbnails are data URIs of the prompt's first images.
	Thumbnails []string `json:"thumbnails,omitempty"`
}

// Outcome says how a model did on a row.
type Outcome string

// The outcomes. A row fails with a score below a half.
const (
	Worse   Outcome = "worse"
	Failing Outcome = "failing"
	Fine    Outcome = "fine"
)

// Outcome compares a model's score with the base model's.
func (r AnsweredRow) Outcome(model string) Outcome {
	switch own, base := r.Scores[model], r.Scores[BaseModel]; {
	case own != nil && base != nil && *own < *base:
		return Worse
	case own != nil && *own < 0.5:
		return Failing
	}
	return Fine
}

// Compared returns the test of the main metric between two models. The Evaluation may be nil.
func (e *Evaluation) Compared(model, against string) (Comparison, bool) {
	if e == nil {
		return Comparison{}, false
	}
	for _, c := range e.Comparisons {
		if c.Model == model && c.Against == against && c.Metric == e.Metric {
			return c, true
		}
	}
	return Comparison{}, false
}
