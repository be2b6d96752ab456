// Package provenance reads a result's record, and adds to a copy of it what was learned after the run.
//
// The trainer writes the record and the model card (trainer/tutti_trainer/shipping).
package provenance

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"tutti.dev/tutti/internal/record/run"
)

// The files beside a model's weights.
const (
	RecordFile = "provenance.json"
	CardFile   = "README.md"
	// SpareCardFile is the card's name in an output folder that has a README of the user's.
	SpareCardFile = "MODEL_CARD.md"
)

// Record has the parts of provenance.json that tutti reads.
type Record struct {
	Base struct {
		Name    string `json:"name"`
		Commit  string `json:"commit"`
		License string `json:"license"`
	} `json:"base_model"`
	Data struct {
		Fingerprint string `json:"fingerprint"`
	} `json:"data"`
	Inputs []Input `json:"inputs"`
	// IncludedAdapters counts the earlier adapters within one of LLaMA-Factory's. Earlier releases included none.
	IncludedAdapters *int `json:"included_adapters"`
	// Concerns are those of the latest scores.
	Concerns []run.Concern `json:"concerns"`
}

// Warn gives a notice for each concern about the model that has this name. The Record may be nil.
func (r *Record) Warn(name string, notice func(string)) {
	if r != nil {
		for _, concern := range r.Concerns {
			notice(concern.Of(name))
		}
	}
}

// SetConcerns corrects the record and the card in a folder, where later scores or an earlier release left others.
func SetConcerns(folder string, concerns []run.Concern) error {
	record, err := Read(folder)
	if record == nil || slices.Equal(record.Concerns, concerns) {
		return err
	}
	section := "## By the latest scores\n\n"
	for _, concern := range concerns {
		section += "**" + concern.Of("This model") + ".**\n\n"
	}
	if len(concerns) == 0 {
		section += "The warning above no longer holds.\n"
	}
	return Add(folder, "concerns", append([]run.Concern{}, concerns...), section)
}

// Input is something that a run has read. Only a single file has a SHA256.
type Input struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// Read returns nil for a folder without a record, such as a result of an earlier release.
func Read(folder string) (*Record, error) {
	return decode[Record](folder)
}

func decode[T any](folder string) (*T, error) {
	path := filepath.Join(folder, RecordFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var record *T
	if err := json.Unmarshal(text, &record); err != nil {
		return nil, fmt.Errorf("%s is damaged; restore or remove it: %w", path, err)
	}
	return record, nil
}

// CopyInto copies the record and the card, if there are any.
func CopyInto(to, from string) error {
	if record, err := Read(from); record == nil {
		return err
	}
	card := CardFile
	if _, err := os.Stat(filepath.Join(from, SpareCardFile)); err == nil {
		card = SpareCardFile
	}
	for source, name := range map[string]string{RecordFile: RecordFile, card: CardFile} {
		text, err := os.ReadFile(filepath.Join(from, source))
		if err == nil {
			err = os.WriteFile(filepath.Join(to, name), text, 0o666)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Add puts a key into the record in a folder, and a section into its card. Without a record it does nothing.
func Add(folder, key string, value any, section string) error {
	record, err := decode[map[string]json.RawMessage](folder)
	if record == nil {
		return err
	}
	if (*record)[key], err = json.Marshal(value); err != nil {
		return err
	}
	text, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	card, _ := os.ReadFile(filepath.Join(folder, CardFile))
	return errors.Join(
		os.WriteFile(filepath.Join(folder, RecordFile), append(text, '\n'), 0o666),
		os.WriteFile(filepath.Join(folder, CardFile), append(card, "\n"+section...), 0o666))
}

// AddEvaluation adds the scores of `tutti eval` for one run and its base model, and none of the rows.
func AddEvaluation(folder, name string, e *run.Evaluation) error {
	scores := map[string]map[string]run.Score{}
	for _, result := range e.Results {
		switch result.Model {
		case run.BaseModel:
			scores["base"] = result.Metrics
		case name:
			scores["tuned"] = result.Metrics
		}
	}
	var section strings.Builder
	section.WriteString("## Scores from `tutti eval`\n\n| Metric | Rows | Base model | This model | 95% interval |\n" +
		"|---|---|---|---|---|\n")
	for _, metric := range slices.Sorted(maps.Keys(scores["tuned"])) {
		tuned, base := scores["tuned"][metric], ""
		if score, scored := scores["base"][metric]; scored {
			base = fmt.Sprintf("%.3f", score.Value)
		}
		fmt.Fprintf(&section, "| %s | %d | %s | %.3f | %.3f to %.3f |\n",
			code(metric), tuned.Rows, base, tuned.Value, tuned.Low, tuned.High)
	}
	if f, measured := e.ForgettingOf(name); measured {
		fmt.Fprintf(&section, "| General questions right | %d | %d | %d | |\n", f.Questions, f.Base, f.Tuned)
	}
	return Add(folder, "later_evaluation", scores, section.String())
}

// code keeps a name from the data as text in a Markdown table, and in a terminal (shipping/card.py does the same).
func code(name string) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, strings.Join(strings.Fields(name), " "))
	return "`" + strings.NewReplacer("`", "'", "|", `\|`).Replace(printable) + "`"
}
