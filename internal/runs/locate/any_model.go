package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target"
)

const adapterConfig = "adapter_config.json"

// FolderFlags say what a model's folder does not say itself, or may not.
type FolderFlags struct {
	// Base is the base model, in place of the one that the folder names.
	Base            string
	TrustRemoteCode bool
}

// Described is a model that is no run's, in the form of a run's.
type Described struct {
	// Recipe's Model is the base model, or without HasBase the model itself. Its Output.ModelDir has the weights.
	Recipe *recipe.Recipe
	Data   run.DataReport
	// Recorded says that the recipe is from the model's record. Otherwise it has the defaults.
	Recorded           bool
	HasBase, IsAdapter bool
	// HasRows says that the rows which training held out can be found again.
	HasRows bool
	// ImageTokens is a GGUF's, as in gguf.Report.
	ImageTokens *[2]int
}

// CheckNames refuses a name of a kind that the command does not take, and flags that apply to none of the names.
func (l Locator) CheckNames(names []string, flags FolderFlags, taken ...Kind) error {
	has := map[Kind]bool{}
	for _, name := range names {
		kind := KindOf(name)
		switch has[kind] = true; {
		case slices.Contains(taken, kind):
		case kind == KindURI:
			return target.UsageErrorf("%s is not on this machine; first copy it here, as `tutti stage` does", name)
		case kind == KindURL:
			// A URL is not shown before it is known to hold no password.
			return target.UsageErrorf("only `tutti eval` and `tutti predict` take %s", kind)
		default:
			return target.UsageErrorf("%s is %s, which only `tutti eval` and `tutti predict` take; "+
				"llama.cpp and Ollama serve one", name, kind)
		}
	}
	switch {
	case l.Checkpoint != "" && !has[KindRun]:
		return target.UsageErrorf("--checkpoint takes a run's name, and this is %s", KindOf(names[0]))
	case flags.Base != "" && !has[KindFolder] && !has[KindHub]:
		return target.UsageErrorf("--base-model is for a folder or a Hub id, and this is %s", KindOf(names[0]))
	}
	return nil
}

// ExplainUnknown adds to the error for a run that does not exist how other models are named.
func ExplainUnknown(err error) error {
	if !errors.Is(err, run.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w\nA folder is written ./NAME, and a Hub id OWNER/NAME or hf://NAME", err)
}

// NoBase is the error for --base with a model that has none.
func NoBase(name string) error {
	return target.UsageErrorf("--base: tutti knows of no base model of %s; name that model itself", name)
}

// Folder describes the model in a folder or on the Hub. The Hub's is downloaded, and is then a folder like any other.
func (l Locator) Folder(ctx context.Context, name string, flags FolderFlags) (*Described, error) {
	folder, err := filepath.Abs(name)
	if KindOf(name) == KindHub {
		folder, err = l.download(ctx, strings.TrimPrefix(name, hubPrefix))
	}
	if err != nil {
		return nil, err
	}
	m, err := describeFolder(name, folder, flags)
	return m, target.AsUsageError(err)
}

func (l Locator) download(ctx context.Context, name string) (folder string, err error) {
	id, revision, _ := strings.Cut(name, "@")
	if !recipe.IsHubID(id) {
		return "",
			target.UsageErrorf("%s%s is no Hub id; write hf://OWNER/NAME, or hf://OWNER/NAME@REVISION", hubPrefix, name)
	}
	python, err := pyenv.Interpreters{Log: l.Reporter.Log()}.Trainer(ctx)
	if err != nil {
		return "", err
	}
	request := map[string]string{"name": id, "revision": cmp.Or(revision, "main")}
	err = pycmd.Run(ctx, python, "download", request, l.Reporter.Notice, func(e run.Event) {
		switch e.Kind {
		case run.EventPhase:
			fmt.Fprintln(l.Reporter.Log(), e.Message)
		case run.EventText:
			folder = e.Message
		}
	})
	return folder, err
}

func describeFolder(name, folder string, flags FolderFlags) (*Described, error) {
	isAdapter := exists(filepath.Join(folder, adapterConfig))
	switch {
	case !exists(folder):
		return nil, fmt.Errorf("%s does not exist%s", name, cmp.Or(document.SuggestFile(folder), schemeHint(name)))
	case !isAdapter && !exists(filepath.Join(folder, "config.json")):
		return nil, fmt.Errorf("%s has neither config.json nor %s; name the folder of a model or an adapter",
			name, adapterConfig)
	}
	origin, err := provenance.OriginOf(folder)
	if err != nil {
		return nil, err
	}
	m := described(origin, folder)
	m.IsAdapter = isAdapter
	model := &m.Recipe.Model
	if r := m.Recipe; flags.TrustRemoteCode && r.UntrustedPreprocess != nil &&
		!recipe.IsUnplaced(r.UntrustedPreprocess.File) {
		r.Data.Preprocess, r.UntrustedPreprocess = r.UntrustedPreprocess, nil
	}
	m.HasRows = m.HasRows && (m.HasBase || flags.Base != "") && m.Recipe.UntrustedPreprocess == nil
	switch {
	case flags.Base != "":
		model.Name, model.Revision, m.HasBase = flags.Base, "main", true
		if recipe.HoldsModel(flags.Base) {
			model.Name, _ = filepath.Abs(flags.Base)
		}
	case m.HasBase:
	case isAdapter:
		// The adapter names its own.
		model.Name, m.HasBase = "", true
	default:
		// The folder's tokenizer has all that the recipe did to the base's, and its weights are as they are.
		trained := *model
		*model = recipe.Defaults().Model
		model.Name = folder
		model.SystemPrompt, model.ChatTemplateKwargs = trained.SystemPrompt, trained.ChatTemplateKwargs
	}
	model.TrustRemoteCode = flags.TrustRemoteCode
	return m, nil
}

var hostAndPort = regexp.MustCompile(`^[\w.-]+:\d+/`)

func schemeHint(name string) string {
	if hostAndPort.MatchString(name) {
		return "; a server's URL begins with http:// or https://"
	}
	if recipe.IsHubID(name) {
		return "; for a Hub id, write " + hubPrefix + name
	}
	return ""
}

// described uses of a record what can be found on this machine or on the Hub.
func described(origin *provenance.Origin, folder string) *Described {
	m := &Described{Recipe: recipe.Defaults()}
	if origin != nil {
		m = &Described{Recipe: origin.Recipe, Data: origin.Data, Recorded: true, ImageTokens: origin.ImageTokens}
		model := &m.Recipe.Model
		m.HasBase, m.HasRows = !recipe.IsUnplaced(model.Name), m.Recipe.LlamaFactory == nil
		for _, source := range m.Recipe.Data.Sources() {
			m.HasRows = m.HasRows && !slices.ContainsFunc(source.Files, recipe.IsUnplaced)
		}
		// A run that went on from an adapter had that adapter's tokenizer. A GGUF has no folder to stand in for it.
		if recipe.IsUnplaced(cmp.Or(model.Tokenizer, model.Adapter)) {
			model.Tokenizer, m.HasRows = folder, m.HasRows && folder != ""
		}
	}
	m.Recipe.Output.ModelDir = folder
	return m
}

// GGUF returns the file that name stands for: itself, or the only one in a folder. A record counts if it names the
// file.
func GGUF(name string) (file string, m *Described, err error) {
	file = name
	switch files := ggufsIn(name); {
	case len(files) == 1:
		file = files[0]
	case len(files) > 1:
		return "", nil, target.UsageErrorf("%s has %d GGUFs; name one, such as %s", name, len(files), files[0])
	case !exists(name):
		return "", nil, target.UsageErrorf("%s does not exist%s", name, document.SuggestFile(name))
	}
	if file, err = filepath.Abs(file); err == nil {
		err = checkGGUF(file)
	}
	if err != nil {
		return "", nil, target.UsageError{Err: err}
	}
	origin, err := provenance.OriginOf(filepath.Dir(file))
	if origin != nil && origin.GGUF != filepath.Base(file) {
		origin = nil
	}
	m = described(origin, "")
	// The held-out rows are found with the base model's tokenizer. Its weights may not fit where a GGUF does.
	m.HasRows, m.HasBase = m.HasRows && m.HasBase && m.Recipe.UntrustedPreprocess == nil, false
	return file, m, target.AsUsageError(err)
}

func checkGGUF(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if start, _ := io.ReadAll(io.LimitReader(file, 4)); string(start) != "GGUF" {
		return fmt.Errorf("%s is not a GGUF; if it came through Git LFS or a download, fetch it again", path)
	}
	return nil
}
