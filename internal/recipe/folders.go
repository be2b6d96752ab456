package recipe

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// notData matches what lies beside data: hidden files, Excel's locks, a data set's card and licence, what the datasets
// library and Spark keep there, pictures, and scripts with their settings.
var notData = regexp.MustCompile(`(?i)^(\.|~\$|(readme|licen[cs]e)([^.]*(\.md|\.rst)?|\.txt)$|` +
	`dataset_infos?\.json$|dataset_dict\.json$|state\.json$|cache-.*\.arrow$|_success$|__pycache__$|__macosx$|` +
	`(sha\d+|md5)sums(\.txt)?$|thumbs\.db$|desktop\.ini$|notice$|makefile$|requirements\.txt$)|` +
	`\.(py|ipynb|sh|ya?ml|toml|jinja|cff|lock|crc|md5|sha256|png|jpe?g|svg|gif)$`)

const splitNames = "train|test|eval|dev|val|valid|validation"

// hasWord tells whether a file's name has one of the pattern's words.
func hasWord(pattern string) func(file string) bool {
	word := regexp.MustCompile(`(?i)(^|[^a-z])(` + pattern + `)([^a-z]|$)`)
	return func(file string) bool { return word.MatchString(filepath.Base(file)) }
}

func partition(files []string, wanted func(string) bool) (yes, no []string) {
	for _, file := range files {
		if wanted(file) {
			yes = append(yes, file)
		} else {
			no = append(no, file)
		}
	}
	return yes, no
}

func isReadable(file string) bool { return formatOf(file) != "" && !isDir(file) }

// savedShards returns the files of a folder from save_to_disk, where those of an earlier save may still lie.
func savedShards(folder string) (files []string) {
	var state struct {
		Files []struct{ Filename string } `json:"_data_files"`
	}
	text, err := document.ReadText(filepath.Join(folder, "state.json"))
	if err != nil || json.Unmarshal([]byte(text), &state) != nil {
		return nil
	}
	for _, file := range state.Files {
		files = append(files, filepath.Join(folder, filepath.Base(file.Filename)))
	}
	return files
}

// contents lists the files and subfolders that may be data, whether or not tutti can read them.
func contents(folder string) (paths []string) {
	if files := savedShards(folder); len(files) > 0 {
		return files
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if !notData.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

func (f *inputFinder) glob(key, pattern string) []string {
	for _, candidate := range f.candidates(pattern) {
		matches, _ := filepath.Glob(candidate)
		if files, others := partition(matches, isReadable); len(files) > 0 {
			others = slices.DeleteFunc(others,
				func(other string) bool { return notData.MatchString(filepath.Base(other)) })
			f.refuseUnreadable(key, others, files)
			return files
		}
	}
	return nil
}

// splitFiles finds a split as the Hub lays it out: in files or a folder named after it, maybe under the subset or
// data/.
func (f *inputFinder) splitFiles(key, folder, subset, split string) []string {
	for _, sub := range []string{subset, "", "data"} {
		at := filepath.Join(folder, sub)
		named, others := partition(slices.DeleteFunc(contents(at), isDir), hasWord(regexp.QuoteMeta(split)))
		files := append(named, contents(filepath.Join(at, split))...)
		if !slices.ContainsFunc(files, isReadable) {
			if sub == subset && subset != "" && slices.ContainsFunc(others, isReadable) {
				// The files in the parent folder belong to another subset.
				return nil
			}
			continue
		}
		_, loose := partition(others, hasWord(splitNames))
		if len(loose) > 0 && split == splitName(f.text("dataset_train_split")) {
			if slices.ContainsFunc(loose, isReadable) {
				f.refuseChanceNames(key, named, files)
			}
			f.Notice("%s: the split %s is read, and not %s; to read those too, list them under datasets",
				at, split, some(loose))
		}
		return f.allOrNone(key, files)
	}
	return nil
}

// wholeFolder is for a folder that has no files for the split that is wanted.
func (f *inputFinder) wholeFolder(key, folder, subset string) []string {
	if own := filepath.Join(folder, subset); isDir(own) {
		folder = own
	}
	ofOtherSplits, files := partition(contents(folder), hasWord(splitNames))
	if !slices.ContainsFunc(files, isReadable) {
		return nil
	}
	if len(ofOtherSplits) > 0 {
		f.refuseChanceNames(key, ofOtherSplits, files)
		f.Notice("%s: files named after other splits are left out of %s: %s",
			folder, f.spelling(key), some(ofOtherSplits))
	}
	return f.allOrNone(key, files)
}

// splitOnly matches a name that is a split's and no more, such as train-00001-of-00004.parquet.
var splitOnly = regexp.MustCompile(`(?i)^(` + splitNames + `)(\d|[-_.]|of)*(\.\w+(\.gz)?)?$`)

// refuseChanceNames refuses a folder in which only some files have a split's name, which may be a coincidence. Among
// articles, night-train.txt is not the training split, and dev-tools.txt is not held out.
func (f *inputFinder) refuseChanceNames(key string, named, wouldRead []string) {
	if _, doubtful := partition(named, func(file string) bool {
		return splitOnly.MatchString(filepath.Base(file)) || !isReadable(file)
	}); len(doubtful) > 0 {
		folder := filepath.Dir(doubtful[0])
		f.Fail(key, "%s has files of no split, and %s, which may be named after one by chance. "+
			"For the split alone, %s; to read all, rename those", folder, some(doubtful), f.howToName(wouldRead))
	}
}

// allOrNone refuses files of which some would be left out. Two formats may hold the same rows or different ones, and
// either guess would be silent.
func (f *inputFinder) allOrNone(key string, paths []string) []string {
	files, others := partition(paths, isReadable)
	rank := func(file string) int { return slices.Index(formats, formatOf(file)) }
	preferred := formatOf(slices.MinFunc(files, func(a, b string) int { return rank(a) - rank(b) }))
	first, rest := partition(files, func(file string) bool {
		plain, isGzipped := strings.CutSuffix(file, ".gz")
		return formatOf(file) == preferred && (!isGzipped || !exists(plain))
	})
	if len(rest) > 0 {
		f.Fail(key,
			"%s holds %s, and in another format %s. If they are copies, %s; to read all, list each under datasets",
			filepath.Dir(files[0]), some(first), some(rest), f.howToName(first))
	}
	f.refuseUnreadable(key, others, first)
	return files
}

func (f *inputFinder) refuseUnreadable(key string, others, files []string) {
	others = slices.DeleteFunc(others, func(path string) bool { return isDir(path) && len(contents(path)) == 0 })
	if len(others) > 0 {
		f.Fail(key, "%s also holds %s, and only its own files in %s can be read. To do without them, %s; "+
			"or else convert them, or list each subfolder under datasets",
			filepath.Dir(others[0]), some(others), strings.Join(formats, ", "), f.howToName(files))
	}
}

// howToName gives a path or a glob for exactly these files. A remote folder takes no glob.
func (f *inputFinder) howToName(files []string) string {
	if len(files) == 1 {
		return "write " + files[0]
	}
	common := filepath.Base(files[0])
	for _, file := range files {
		for !strings.HasPrefix(filepath.Base(file), common) {
			common = common[:len(common)-1]
		}
	}
	pattern := filepath.Join(filepath.Dir(files[0]), strings.ToValidUTF8(common, "")+"*"+filepath.Ext(files[0]))
	if matches, _ := filepath.Glob(pattern); len(f.stubs) == 0 && slices.Equal(matches, files) {
		return "write " + pattern
	}
	return "keep only the files to read in the folder"
}

func some(files []string) string {
	const shown = 5
	var names []string
	for _, file := range files[:min(shown, len(files))] {
		names = append(names, filepath.Base(file))
	}
	if len(files) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(files)-shown))
	}
	return strings.Join(names, ", ")
}
