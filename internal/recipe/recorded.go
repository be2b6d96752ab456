package recipe

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

// Defaults is the recipe of a model that tutti did not train: it reads rows as a recipe without keys would.
func Defaults() *Recipe { return &newDraft("", Dialect{}).Recipe }

// Recorded reads the recipe in a result's record, so that its model can be prompted as it trained.
// A record may come from anywhere, so whatever would run code is left out.
//
// paths are where this machine had the record's inputs. An input that is not there any more keeps the record's name
// for it, which IsUnplaced recognises.
func Recorded(text []byte, paths []string) (*Recipe, error) {
	r := new(Recipe)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, err
	}
	if r.Format != keys.Format || r.Model.Name == "" || r.Objective != nil && len(r.Objective.Candidates) == 0 {
		return nil, fmt.Errorf("its recipe is not whole, or has another format than %d", keys.Format)
	}
	r.dropDestinations()
	inputs := r.recordedInputs()
	for i, input := range inputs {
		switch {
		case IsHubID(*input):
		case len(paths) == len(inputs) && exists(paths[i]):
			*input = paths[i]
		case !IsUnplaced(*input):
			*input = localMark + *input
		}
	}
	r.Model.TrustRemoteCode, r.Model.Attention, r.Scoring = false, Defaults().Model.Attention, nil
	r.UntrustedPreprocess, r.Data.Preprocess, r.Train.Loss, r.Train.Callbacks = r.Data.Preprocess, nil, nil, nil
	if r.Objective != nil && r.Objective.Teacher != nil {
		r.Objective.Teacher.Address, r.Objective.Teacher.TrustRemoteCode = "", false
	}
	usesModel := slices.ContainsFunc(r.Objective.Rewards(), func(w Reward) bool { return w.Model != "" })
	if r.Objective.Rewards() != nil && (usesModel || len(r.recordedCode()) > 0) {
		r.Objective.Sampling.Rewards = nil
	}
	if r.UntrustedToolset = r.Objective.Toolset(); r.UntrustedToolset != nil {
		r.Objective.Sampling.Toolset = nil
	}
	return r, nil
}

// IsUnplaced reports whether an input of a Recorded recipe is known only by its name.
func IsUnplaced(input string) bool { return strings.HasPrefix(input, localMark) }
