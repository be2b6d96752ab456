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

// IsURI reports whether name is a remote location, such as s3://..., and not a path or a Hub id.
func IsURI(name string) bool {
	return strings.Contains(name, "://") && !strings.HasPrefix(name, hubPrefix)
}

// stubRemoteInputs replaces each URI by a local tree of empty files with the same names. The rules for local inputs,
// such as which files of a folder make a split, then serve remote ones too.
func stubRemoteInputs(d *Draft) {
	for _, input := range []struct {
		key  string
		name *string
		kind InputKind
	}{
		{"model_name_or_path", &d.Model.Name, ModelFolder}, {"tokenizer_name_or_path", &d.Model.Tokenizer, ModelFolder},
		{"tutti.adapter", &d.Model.Adapter, AdapterFolder},
		{"reward_model_name_or_path", slot[string](d.keyReader, "reward_model_name_or_path"), ModelFolder},
		{teacherKey, slot[string](d.keyReader, teacherKey), ModelFolder},
		{"dataset_name", slot[string](d.keyReader, "dataset_name"), DataFolder},
		{"tutti.eval_data", slot[string](d.keyReader, "tutti.eval_data"), DataFolder},
		{"resume_from_checkpoint", slot[string](d.keyReader, "resume_from_checkpoint"), CheckpointFolder},
	} {
		name := *input.name
		if input.kind == DataFolder {
			input.kind = dataKind(name)
		}
		problems := len(d.problems)
		if path := d.Stub(input.key, name, input.kind); path != "" || len(d.problems) > problems {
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

// Stub returns the path of a stub, or "" for a local name. Nothing remote is looked at while the recipe itself has
// problems.
func (f *inputFinder) Stub(key, name string, kind InputKind) string {
	if f.options.Stub == nil || len(f.problems) > f.remoteProblems {
		return ""
	}
	path, err := f.options.Stub(f.placement, name, kind)
	if err != nil {
		f.Fail(key, "%v", err)
		f.remoteProblems++
		return ""
	} else if path != "" {
		f.stubs = append(f.stubs, path, strings.TrimSuffix(name, "/"))
	}
	return path
}

func (f *inputFinder) nameRemoteInputs() {
	names := strings.NewReplacer(f.stubs...)
	for i := range f.problems {
		f.problems[i].Message = names.Replace(f.problems[i].Message)
	}
	for i := range f.notices {
		f.notices[i] = names.Replace(f.notices[i])
	}
}
