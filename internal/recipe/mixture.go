package recipe

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

const mixtureKey = keys.Mixture

// The kinds of Conversion.
const (
	ChatRows        = "chat"
	InstructionRows = "instruction"
	InputOutputRows = "input_output"
	PreferenceRows  = "preference"
	FormattedPairs  = "formatted_pair"
	TextRows        = "text"
	// DocumentRows are texts that are split at max_length, with packing or without.
	DocumentRows = "document"
)

// builders are the values of `path` with which the datasets library reads `data_files` directly.
var builders = []string{"json", "csv", "parquet", "text", "arrow"}

// Listed is one source of a mixture, as it was written. Its Source has all but where the rows are.
type Listed struct {
	Source
	At                       Part
	Path, Subset, Dir, Split string
	// Files without a split are listed under "", and serve every split.
	Files map[string][]string
}

// Decode reads the source's own keys. pathKey is the one that it needs.
func (s *Listed) Decode(fields Fields, pathKey string) {
	if !s.At.IsMapping() {
		s.At.check(keys.Expected("`"+pathKey+": ...` and its options", s.At.Node()))
	} else if s.At.Decode(fields) && s.Path == "" {
		s.At.Fail("needs a path, under `%s`: a file, a folder or a Hub id", pathKey)
	}
}

// ReadFiles takes `data_files`.
func (s *Listed) ReadFiles(files Part) {
	s.Files = map[string][]string{}
	add := func(split string, p Part) {
		var names []string
		p.check(parseList(&names, p.Node()))
		s.Files[split] = names
	}
	if files.IsMapping() {
		files.Each(add)
	} else {
		add("", files)
	}
}

// listSources reads whichever key lists the sources.
func listSources(d *Draft) {
	listers := map[string]func(*Draft){
		mixtureKey: listMixture, handbookMixture: listHandbookMixture, handbookMixer: listHandbookMixer,
		dataConfigKey: listDataConfig,
	}
	var given []string
	for _, key := range slices.Sorted(maps.Keys(listers)) {
		if !d.Part(key).IsOff() {
			given = append(given, key)
		}
	}
	if !slices.Contains(given, handbookMixer) {
		d.Ignore(handbookMixer+" is not set", "dataset_splits", "dataset_configs")
	}
	if len(given) > 1 {
		d.contradict(given[1], given[0], "keep one")
	} else if len(given) == 1 {
		d.listKey = given[0]
		listers[d.listKey](d)
	}
}

func listMixture(d *Draft) {
	for _, item := range d.Part(mixtureKey).Items("path: ...") {
		s := Listed{At: item, Split: "train"}
		s.Decode(Fields{
			"path": &s.Path, "name": &s.Subset, "data_dir": &s.Dir, "split": &s.Split, "data_files": s.ReadFiles,
			"columns": &s.Columns, "fraction": &s.Fraction, "weight": &s.Fraction,
		}, "path")
		d.TrainSources = append(d.TrainSources, s)
	}
}

func locateMixture(d *Draft) {
	d.Ignore(d.listKey+" is set", "dataset_name", "dataset_config", "dataset_train_split")
	for _, s := range d.TrainSources {
		if len(d.problems) == 0 && (s.Fraction > 0) != (d.TrainSources[0].Fraction > 0) {
			s.At.Fail("give a fraction to every source or to none")
			return
		}
	}
	d.Data.Train.Mixture = d.locateSources(d.TrainSources)
}

func (f *inputFinder) locateSources(listed []Listed) (found []Source) {
	for _, s := range listed {
		if s.Path != "" {
			f.given[s.At.at.name] = s.At.at
			found = append(found, f.locateSource(s))
		}
	}
	return found
}

func (f *inputFinder) locateSource(s Listed) Source {
	key, name, found := s.At.at.name, s.Path, s.Source
	patterns := slices.Concat(s.Files[""], s.Files[splitName(s.Split)])
	if len(s.Files) > 0 && len(patterns) == 0 {
		f.Fail(key, "data_files names nothing for the split %q", s.Split)
		return Source{}
	}
	folder := s.Path
	if slices.Contains(builders, s.Path) && (len(patterns) > 0 || s.Dir != "") {
		folder, name = "", cmp.Or(strings.Join(patterns, ", "), s.Dir)
	}
	if _, isID := f.onHub(folder); isID && f.Find(folder) == "" {
		onHub, _ := f.source(key, folder, s.Subset, s.Split)
		found.Hub, found.Subset, found.Split = onHub.Hub, onHub.Subset, onHub.Split
		found.HubDir, found.HubFiles = s.Dir, patterns
	} else {
		found.Files, found.Slice = f.listedFiles(s, under(folder, s.Dir), patterns), f.sliceOf(key, s.Split)
		found.Revision = ""
	}
	if s.Subset != "" {
		name += " (" + s.Subset + ")"
	}
	// A URL's query may hold a signature.
	found.Name, _, _ = strings.Cut(cmp.Or(s.Name, name), "?")
	return found
}

func (f *inputFinder) listedFiles(s Listed, folder string, patterns []string) (files []string) {
	if len(patterns) == 0 {
		patterns = []string{""}
	}
	for _, pattern := range patterns {
		name, problems := under(folder, pattern), len(f.problems)
		name = cmp.Or(f.Stub(s.At.at.name, name, dataKind(name)), name)
		if len(f.problems) > problems {
			continue
		}
		found, _ := f.source(s.At.at.name, name, s.Subset, splitName(s.Split))
		if found.Hub != "" {
			f.FailMissing(s.At.at.name, name)
		}
		files = append(files, found.Files...)
	}
	return files
}

// under joins names that may be URIs, whose two slashes filepath.Join would spoil.
func under(folder, name string) string {
	if folder == "" || name == "" || filepath.IsAbs(name) || IsURI(name) {
		return cmp.Or(name, folder)
	}
	return strings.TrimSuffix(folder, "/") + "/" + name
}

// Sources lists all that is read, with a mixture's sources in its place.
func (d *Data) Sources() (all []*Source) {
	for _, source := range []*Source{&d.Train, d.Eval} {
		if source == nil {
			continue
		}
		if len(source.Mixture) == 0 {
			all = append(all, source)
		}
		for i := range source.Mixture {
			all = append(all, &source.Mixture[i])
		}
	}
	return all
}

// UnusedPackages tells for each Python package that only some data needs whether this data does without it.
func (d *Data) UnusedPackages() map[string]bool {
	unused := map[string]bool{"datasets": true, "openpyxl": true}
	for _, source := range d.Sources() {
		if source.Hub != "" {
			unused["datasets"] = false
		}
		if slices.ContainsFunc(source.Files, func(file string) bool { return formatOf(file) == ".xlsx" }) {
			unused["openpyxl"] = false
		}
	}
	return unused
}
