package recipe

import "strings"

// InputKind says what a recipe expects to find under a name.
type InputKind int

// The kinds of input.
const (
	ModelFolder InputKind = iota
	CheckpointFolder
	DataFile
	DataFolder
	// WholeFolder is used as it is, so its files need not be listed.
	WholeFolder
	AdapterFolder
)

// IsURI tells a place that tutti copies from or to from a path and a Hub id.
func IsURI(name string) bool {
	return strings.Contains(name, "://") && !strings.HasPrefix(name, hubPrefix)
}

// standInForRemoteInputs lets the rules for local files, such as which of a folder's make a split, apply to all.
func (d *Draft) standInForRemoteInputs() {
	for _, input := range []struct {
		key  string
		name *string
		kind InputKind
	}{
		{"model_name_or_path", &d.Model.Name, ModelFolder}, {"tokenizer_name_or_path", &d.Model.Tokenizer, ModelFolder},
		{"tutti.adapter", &d.Model.Adapter, AdapterFolder},
		{"reward_model_name_or_path", slot[string](d, "reward_model_name_or_path"), ModelFolder},
		{"dataset_name", slot[string](d, "dataset_name"), DataFolder},
		{"tutti.eval_data", slot[string](d, "tutti.eval_data"), DataFolder},
		{"resume_from_checkpoint", slot[string](d, "resume_from_checkpoint"), CheckpointFolder},
	} {
		name := *input.name
		if input.kind == DataFolder {
			input.kind = dataKind(name)
		}
		problems := len(d.problems)
		if path := d.StandIn(input.key, name, input.kind); path != "" || len(d.problems) > problems {
			*input.name = path
		}
	}
}

func dataKind(name string) InputKind {
	if withoutQuery, _, _ := strings.Cut(name, "?"); formatOf(withoutQuery) != "" {
		return DataFile
	}
	return DataFolder
}

// StandIn returns "" for what is not remote. Nothing remote is looked at while the recipe itself has problems.
func (d *Draft) StandIn(key, name string, kind InputKind) string {
	if d.options.StandIn == nil || len(d.problems) > d.remoteProblems {
		return ""
	}
	path, err := d.options.StandIn(&d.Placement, name, kind)
	if err != nil {
		d.Fail(key, "%v", err)
		d.remoteProblems++
		return ""
	} else if path != "" {
		d.standIns = append(d.standIns, path, strings.TrimSuffix(name, "/"))
	}
	return path
}

func (d *Draft) nameRemoteInputs() {
	names := strings.NewReplacer(d.standIns...)
	for i := range d.problems {
		d.problems[i].Message = names.Replace(d.problems[i].Message)
	}
	for i := range d.Notices {
		d.Notices[i] = names.Replace(d.Notices[i])
	}
}
