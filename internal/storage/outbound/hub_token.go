package outbound

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/storage/stage"
)

// HubToken is the variable in which pods get the token.
const HubToken = "HF_TOKEN"

// hubTimeout bounds the delay of a run's start where the Hub does not answer.
const hubTimeout = 5 * time.Second

// Repository is a model or a data set on the Hub.
type Repository struct {
	ID      string
	Dataset bool
}

// Models passes over paths and URIs.
func Models(names ...string) (all []Repository) {
	for _, name := range names {
		if recipe.IsHubID(name) {
			all = append(all, Repository{ID: name})
		}
	}
	return all
}

// Repositories lists what a recipe reads from the Hub. Its local inputs must have absolute paths.
func Repositories(r *recipe.Recipe) (all []Repository) {
	r.EachInput(func(name *string) { all = append(all, Models(*name)...) })
	// It is Jinja, or the id of the model that lends its template.
	all = append(all, Models(r.Model.ChatTemplate)...)
	var datasets []string
	for _, source := range r.Data.Sources() {
		datasets = append(datasets, source.Hub)
	}
	for _, id := range append(datasets, backend.Of(r).Inputs().HubDatasets...) {
		if id = strings.TrimSpace(id); id != "" {
			all = append(all, Repository{ID: id, Dataset: true})
		}
	}
	return all
}

// WhyToken asks the Hub, without a token, for each repository. It returns "" if anybody may read them all.
func WhyToken(ctx context.Context, hub stage.Hub, repositories []Repository) string {
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	for i, r := range repositories {
		if slices.Contains(repositories[:i], r) {
			continue
		}
		if public, err := hub.IsPublic(ctx, r.ID, r.Dataset); err != nil {
			return "the Hub did not say whether " + r.ID + " is public"
		} else if !public {
			return r.ID + " is gated or private"
		}
	}
	return ""
}

// WhyTokenAnyway gives a reason for which a recipe needs the token even if its repositories are public, or "".
func WhyTokenAnyway(r *recipe.Recipe) string {
	if r.Hub != nil {
		return "the model is pushed to the Hub"
	}
	return backend.Of(r).Inputs().WhyHubToken
}

// hubUseOf is Code.HubUse for one file, such as a reward's. It is "" for all but Python.
func hubUseOf(file string) string {
	if !isPython(file) {
		return ""
	}
	text, _ := os.ReadFile(file)
	named := newMentions()
	named.addFile(filepath.Base(file), string(text))
	return named.hubUse()
}

// hubClients are the libraries that download from the Hub, and log in by themselves.
var hubClients = strings.Fields("huggingface_hub transformers datasets peft trl diffusers sentence_transformers timm " +
	"tokenizers evaluate unsloth vllm sglang lm_eval open_clip torchtune litgpt axolotl llamafactory tuning " +
	"training_hub swift setfit")

// hubUse cannot tell which repositories code will ask for, since it may compute their names.
func (m *mentions) hubUse() string {
	if m.paths[HubToken] != nil {
		return "the code reads it"
	}
	for _, name := range hubClients {
		if m.packages[name] {
			return "the code imports " + name + ", and may load what is gated or private"
		}
	}
	return ""
}
