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

// LocateTrainerInputs finds the data and the rewards of tutti's own trainer.
func (d *Draft) LocateTrainerInputs() {
	locateData(d)
	d.Data.PreferTokens = true
	locateHooks(d)
	locateRetained(d)
	locateRewards(d)
	locateTeacher(d)
	locateTools(d)
	settleSamplingServer(d)
	settleScoring(d)
	refuseMetricsWithoutTools(d)
}

func locateData(d *Draft) {
	const key = "dataset_name"
	dataset, subset, evalData := d.text(key), d.text("dataset_config"), d.text("tutti.eval_data")
	mixed, ok := len(d.TrainSources) > 0, true
	switch {
	case mixed:
		locateMixture(d)
	case dataset != "":
		d.Data.Train, ok = d.source(key, dataset, subset, d.text("dataset_train_split"))
	case d.Reported(key) || d.Reported("training_data_path") || d.Reported(d.listKey) ||
		d.listKey != mixtureKey || d.Reported("pretraining_dataset"):
		return
	default:
		d.Fail(d.dialect.DataKey, "is required: a file, a folder or a Hub id")
		return
	}
	train := d.Data.Train
	testSplit := d.text("dataset_test_split")
	switch {
	case len(d.EvalSources) > 0 && evalData == "":
		if d.Data.Holdout > 0 {
			d.Fail("tutti.holdout", "rows to evaluate on are listed too; keep one")
		}
		d.Data.Eval = &Source{Mixture: d.locateSources(d.EvalSources)}
	case evalData != "" && d.Data.Holdout > 0:
		d.contradict("tutti.holdout", "tutti.eval_data", "keep one")
	case evalData != "":
		held, _ := d.source("tutti.eval_data", evalData, subset, testSplit)
		d.Data.Eval = &held
	case !ok || d.Data.Holdout > 0 || d.Eval.Strategy == "no":
	case train.Hub != "":
		d.Data.Eval = &Source{Hub: train.Hub, Subset: train.Subset, Split: testSplit}
	case !mixed && strings.Contains(testSplit, "["):
		if train.Slice == nil && !isDir(d.Find(dataset)) {
			d.Fail("dataset_test_split", "takes rows that also train; slice dataset_train_split too")
		}
		held, _ := d.source(key, dataset, subset, testSplit)
		d.Data.Eval = &held
	default:
		heldOutBeside(d, train, dataset, subset, testSplit)
	}
	d.Data.HoldoutCopiesTogether = d.Data.Holdout > 0
	if ok && !mixed && train.Hub == "" && !isDir(filepath.Join(d.Find(dataset), subset)) {
		d.Ignore("the data is local", "dataset_config")
	}
}

// heldOutBeside uses the data folder's test split, or else some of the training rows.
func heldOutBeside(d *Draft, train Source, dataset, subset, split string) {
	if folder := d.Find(dataset); len(train.Mixture) == 0 && isDir(folder) {
		files := d.splitFiles("dataset_name", folder, subset, split)
		if len(files) > 0 && !slices.Equal(files, train.Files) {
			d.Data.Eval = &Source{Files: files}
			return
		}
	}
	d.Data.Holdout = defaultHoldout
	d.Notice("the data has no %s split, so %.0f%% of its rows are held out for evaluation; "+
		"tutti.holdout or tutti.eval_data changes that", split, defaultHoldout*100)
}

// source finds a split, which may be sliced.
func (f *inputFinder) source(key, name, subset, split string) (Source, bool) {
	found, ok := f.wholeSplit(key, name, subset, splitName(split))
	if found.Hub != "" {
		found.Split = split
	} else if ok {
		found.Slice = f.sliceOf(key, split)
	}
	return found, ok
}

func (f *inputFinder) wholeSplit(key, name, subset, split string) (Source, bool) {
	path := f.Find(name)
	switch id, isID := f.onHub(name); {
	case path == "" && isID:
		if moved, ok := renamedOnHub[id]; ok {
			f.Notice("the data set %s is %s on the Hub now", id, moved)
			id = moved
		}
		return Source{Hub: id, Subset: subset, Split: split}, true
	case path == "":
		if files := f.glob(key, name); len(files) > 0 {
			return Source{Files: files}, true
		}
		f.failMissingOrOnHub(key, name)
	case isDir(path):
		problems := len(f.problems)
		files := f.splitFiles(key, path, subset, split)
		if len(files) == 0 && len(f.problems) == problems && (key == "tutti.eval_data" || split == "train") {
			files = f.wholeFolder(key, path, subset)
		}
		if len(files) > 0 {
			return Source{Files: files}, true
		}
		if len(f.problems) == problems {
			f.Fail(key, "the folder %s has no data file for the split %q, such as %s.jsonl", name, split, split)
		}
	case formatOf(path) == "":
		f.Fail(key, "%s is not a data file; expected %s", name, strings.Join(formats, ", "))
	default:
		return Source{Files: []string{path}}, true
	}
	return Source{}, false
}
