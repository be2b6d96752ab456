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
)

// IsURI tells a place that tutti copies from or to from a path and a Hub id.
func IsURI(name string) bool {
	return strings.Contains(name, "://") && !strings.HasPrefix(name, hubPrefix)
}

// standInForRemoteInputs lets the rules for local files, such as which of a folder's make a split, apply to all.
func (d *draft) standInForRemoteInputs() {
	if d.options.StandIn == nil || len(d.problems) > 0 {
		return
	}
	for _, input := range []struct {
		key  string
		name *string
		kind InputKind
	}{
		{"model_name_or_path", &d.Model.Name, ModelFolder}, {"tokenizer_name_or_path", &d.Model.Tokenizer, ModelFolder},
		{"dataset_name", &d.dataset, DataFolder}, {"tutti.eval_data", &d.evalData, DataFolder},
		{"resume_from_checkpoint", &d.resume, CheckpointFolder},
	} {
		name := *input.name
		if withoutQuery, _, _ := strings.Cut(name, "?"); input.kind == DataFolder && formatOf(withoutQuery) != "" {
			input.kind = DataFile
		}
		if path, err := d.options.StandIn(&d.Placement, name, input.kind); err != nil {
			d.fail(input.key, "%v", err)
			*input.name = ""
		} else if path != "" {
			*input.name, d.standIns = path, append(d.standIns, path, strings.TrimSuffix(name, "/"))
		}
	}
}

func (d *draft) nameRemoteInputs() {
	names := strings.NewReplacer(d.standIns...)
	for i := range d.problems {
		d.problems[i].Message = names.Replace(d.problems[i].Message)
	}
	for i := range d.Notices {
		d.Notices[i] = names.Replace(d.Notices[i])
	}
}
