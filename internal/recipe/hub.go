package recipe

import (
	"path/filepath"
	"strings"
)

// Hub is the repository to which the trainer pushes its result (trainer/tutti_trainer/shipping/to_hub.py).
type Hub struct {
	// Repo without an owner is the token's user's.
	Repo      string `json:"repo"`
	Private   bool   `json:"private"`
	Overwrite bool   `json:"overwrite"`
}

// hubDraft holds the keys about the Hub as they were written.
type hubDraft struct {
	pushToHub, hubOverwrite bool
	hubPrivate              *bool
	hubRepo, hubStrategy    string
}

// IsHubID reports whether a name can be that of a repository on the Hub.
func IsHubID(name string) bool { return hubID.MatchString(name) }

func (d *draft) hubKeys() []key {
	return []key{
		named("push_to_hub", flag(&d.pushToHub)),
		named("hub_model_id", word(&d.hubRepo)),
		named("hub_private_repo", choice(&d.hubPrivate)),
		named("hub_strategy", oneOf(&d.hubStrategy, "end", "every_save", "checkpoint", "all_checkpoints")),
		named("tutti.hub_overwrite", flag(&d.hubOverwrite)),
	}
}

func (d *draft) settleHub() {
	if !d.pushToHub {
		d.ignore("push_to_hub is not set", "hub_model_id", "hub_private_repo", "hub_strategy", "tutti.hub_overwrite")
		return
	}
	if d.hubStrategy != "end" {
		d.ignore("only the finished model is pushed", "hub_strategy")
	}
	repo := strings.TrimPrefix(d.hubRepo, hubPrefix)
	if repo == "" && d.Output.Dir != "" {
		// So does transformers' Trainer.
		repo = filepath.Base(d.Output.Dir)
	}
	if !IsHubID(repo) {
		d.fail("hub_model_id", "push_to_hub needs a repository's name, such as acme/support-bot")
	}
	d.Hub = &Hub{Repo: repo, Private: d.hubPrivate == nil || *d.hubPrivate, Overwrite: d.hubOverwrite}
}
