package recipe

import (
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// formats is in the order in which they are advised, for a folder that holds several.
var formats = []string{".jsonl", ".ndjson", ".parquet", ".json", ".csv", ".tsv", ".txt", ".arrow", ".xlsx"}

var binaryFormats = []string{".parquet", ".arrow", ".xlsx"}

// Data sets that the Hub has moved under an owner.
var renamedOnHub = map[string]string{"gsm8k": "openai/gsm8k"}

// defaultHoldout is the share of rows to evaluate on when evaluation is asked for and no rows are named.
const defaultHoldout = 0.05

func formatOf(path string) string {
	name, gzipped := strings.CutSuffix(strings.ToLower(path), ".gz")
	ext := filepath.Ext(name)
	if !slices.Contains(formats, ext) || gzipped && slices.Contains(binaryFormats, ext) {
		return ""
	}
	return ext
}

// RefuseData is for a data file that was given in place of a recipe.
func RefuseData(path string) error {
	if format := formatOf(path); format == "" || format == ".json" || format == ".txt" {
		return nil
	}
	return document.Problem{File: path, Message: "this is data; name it as dataset_name in a recipe, and give that"}
}

func (d *draft) locateData() {
	const key = "dataset_name"
	mixed, ok := len(d.listed) > 0, true
	switch {
	case mixed:
		d.locateMixture()
	case d.dataset != "":
		d.Data.Train, ok = d.source(key, d.dataset, d.subset, d.trainSplit)
	case d.reported(key) || d.reported("training_data_path") || d.reported(mixtureKey):
		return
	default:
		missing := map[string]string{TRL: key, FMS: "training_data_path"}[d.Dialect]
		d.fail(missing, "is required: a file, a folder or a Hub id")
		return
	}
	train := d.Data.Train
	switch {
	case d.evalData != "" && d.Data.Holdout > 0:
		d.contradict("tutti.holdout", "tutti.eval_data", "keep one")
	case d.evalData != "":
		held, _ := d.source("tutti.eval_data", d.evalData, d.subset, d.evalSplit)
		d.Data.Eval = &held
	case !ok || d.Data.Holdout > 0 || d.Eval.Strategy == "no":
	case train.Hub != "":
		d.Data.Eval = &Source{Hub: train.Hub, Subset: train.Subset, Split: d.evalSplit}
	default:
		d.heldOutBeside(train)
	}
	d.Data.HoldoutCopiesTogether = d.Data.Holdout > 0
	if ok && !mixed && train.Hub == "" && !isDir(filepath.Join(d.find(d.dataset), d.subset)) {
		d.ignore("the data is local", "dataset_config")
	}
}

// heldOutBeside uses the data folder's test split, or else some of the training rows.
func (d *draft) heldOutBeside(train Source) {
	if folder := d.find(d.dataset); len(train.Mixture) == 0 && isDir(folder) {
		files := d.splitFiles("dataset_name", folder, d.subset, d.evalSplit)
		if len(files) > 0 && !slices.Equal(files, train.Files) {
			d.Data.Eval = &Source{Files: files}
			return
		}
	}
	d.Data.Holdout = defaultHoldout
	d.notice("the data has no %s split, so %.0f%% of its rows are held out for evaluation; tutti.holdout or tutti.eval_data changes that",
		d.evalSplit, defaultHoldout*100)
}

func (d *draft) source(key, name, subset, split string) (Source, bool) {
	path := d.find(name)
	switch id, isID := d.onHub(name); {
	case path == "" && isID:
		if moved, ok := renamedOnHub[id]; ok {
			d.notice("the data set %s is %s on the Hub now", id, moved)
			id = moved
		}
		return Source{Hub: id, Subset: subset, Split: split}, true
	case path == "":
		if files := d.glob(key, name); len(files) > 0 {
			return Source{Files: files}, true
		}
		d.failMissingOrOnHub(key, name)
	case isDir(path):
		problems := len(d.problems)
		files := d.splitFiles(key, path, subset, split)
		if len(files) == 0 && len(d.problems) == problems && (key == "tutti.eval_data" || split == "train") {
			files = d.wholeFolder(key, path, subset)
		}
		if len(files) > 0 {
			return Source{Files: files}, true
		}
		if len(d.problems) == problems {
			d.fail(key, "the folder %s has no data file for the split %q, such as %s.jsonl", name, split, split)
		}
	case formatOf(path) == "":
		d.fail(key, "%s is not a data file; expected %s", name, strings.Join(formats, ", "))
	default:
		if strings.ContainsAny(split, "[+") {
			d.fail(key, "the split %q cannot be taken from a file; use max_train_samples or tutti.holdout", split)
		}
		return Source{Files: []string{path}}, true
	}
	return Source{}, false
}
