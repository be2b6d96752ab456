package recipe

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// LoadPlacement reads the overrides and flags of a job that has a tutti block and nothing else. It also returns
// notices.
func LoadPlacement(options Options) (Placement, []string, error) {
	d := readOverrides(options, keys.Placement)
	d.noticeIgnoredKeys()
	return d.Placement, d.notices, d.problems.Err()
}

// LoadScript reads the overrides of a script: where it runs, and which trackers get what it logs.
func LoadScript(options Options) (Placement, *Tracking, []string, error) {
	options.Target.Packages = true
	d := readOverrides(options, slices.Concat(keys.Placement, keys.Trackers))
	d.SettleTrackers()
	d.noticeIgnoredKeys()
	return d.Placement, d.Tracking, d.notices, d.problems.Err()
}

// readOverrides is for what has no recipe, and so only flags.
func readOverrides(options Options, known []keys.Key) *Draft {
	d := newDraft(document.SetFlag, Dialect{Blocks: keys.Blocks})
	d.options = options
	d.read(d.override(&yaml.Node{Kind: yaml.MappingNode}, options.Set), known)
	d.readFlags(keys.Placement)
	d.SettlePlacement()
	d.Ignore("only recipes report their progress; see tutti.silence_timeout", "tutti.hang_timeout")
	return d
}
