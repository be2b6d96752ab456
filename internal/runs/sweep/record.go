package sweep

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"tutti.dev/tutti/internal/record/migrate"
	"tutti.dev/tutti/internal/record/run"
)

// format is the version of a sweep's record.
const format = 1

// NotStarted is the state of a trial that has no run yet.
const NotStarted run.State = "NotStarted"

// Result is the output of `tutti sweep -o json`, so its fields are a contract.
type Result struct {
	Name   string `json:"name"`
	Metric string `json:"metric"`
	// LowerIsBetter is set for a user's function of which the recipe says so.
	LowerIsBetter bool `json:"lower_is_better,omitempty"`
	// Best names a trial, and is empty while none has succeeded with a value.
	Best   string  `json:"best"`
	Trials []Trial `json:"trials"`
}

// Trial is an ordinary run. Value is its latest, and once it has succeeded that of its model.
type Trial struct {
	Name     string    `json:"name"`
	Settings Settings  `json:"settings"`
	State    run.State `json:"state"`
	Value    *float64  `json:"value"`

	Step       int    `json:"step"`
	TotalSteps int    `json:"total_steps"`
	Failure    string `json:"failure,omitempty"`
	// ModelGone is as in run.Status. Such a trial keeps its Value, which still rates its settings.
	ModelGone string `json:"model_gone,omitempty"`
}

// record is what a sweep keeps, so that the same command goes on with it.
type record struct {
	Format int `json:"format"`
	// Asked is a digest of the recipe and the flags, which must not change if trials are to be comparable.
	Asked string `json:"asked"`
	// Inputs are what the recipe's names stood for when the sweep began. Earlier releases kept none, and no ID.
	Inputs []input `json:"inputs,omitempty"`
	// ID is random, and goes into the recipe of each trial.
	ID string `json:"id,omitempty"`
	// UnmarkedUntil is set for a sweep that an earlier release began; see migrate.UnmarkedUntil.
	UnmarkedUntil time.Time `json:"unmarked_until,omitzero"`
	Result
}

// mark is what a trial has as its recipe.Provenance.Trial.
func (r *record) mark(trial string) string { return r.ID + "/" + trial }

func digest(parts ...any) (string, error) {
	text, err := json.Marshal(parts)
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

func pathOf(store run.Store, name string) string {
	return filepath.Join(store.Home, "sweeps", name+".json")
}

// read returns nil for a sweep that has never started.
func read(path string) (*record, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	r := new(record)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err == nil && r.Format > format {
		err = errors.New("a newer tutti wrote it; upgrade tutti")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.ID == "" {
		r.UnmarkedUntil = migrate.UnmarkedUntil(path)
	}
	return r, nil
}
