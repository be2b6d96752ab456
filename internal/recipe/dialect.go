package recipe

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Dialect is one tool's way of writing a recipe. Each is a folder in dialect/, and a line in dialect.All.
type Dialect struct {
	// Name is stored in the resolved recipe, and picks among a key's Defaults.
	Name  string
	Signs Signs
	// Refuse may give one problem for a whole file, before its keys are read.
	Refuse func(file string, root *yaml.Node) error

	// Keys are all that its files may have, and Blocks those names under which keys may be indented.
	Keys   []keys.Key
	Blocks []string
	// WritesOffKeys is for files that customarily list keys as false, which then need no notice that they are ignored.
	WritesOffKeys bool
	// ModelsOnHub takes a missing model for a Hub id even where a folder has its owner's name.
	ModelsOnHub bool
	// OwnSources says that Settle lists the sources of data itself.
	OwnSources bool
	// Start may change the recipe once it has the table's defaults, before any key is read.
	Start func(*Recipe)
	// Settle translates the keys that have no Field in the table. LocateInputs then finds what to read besides the
	// model.
	Settle, LocateInputs func(*Draft)

	// Objectives are those that a file may mean without naming one. NarrowObjectives may choose among those that
	// the keys leave possible, or that they merely allow.
	Objectives       []string
	NarrowObjectives func(d *Draft, possible, allowed []string) []string
	// ModelRouterLoss applies the routers' auxiliary loss even if the model's config leaves it off.
	ModelRouterLoss bool
	// ResumesByDefault goes on from the output folder's latest checkpoint unasked.
	ResumesByDefault bool

	// DataKey and AdapterKey are the names that messages advise. UnknownKey may replace the message for such a key.
	DataKey, AdapterKey, UnknownKey string
	// EnableLora is the KEY=VALUE that messages advise for training an adapter.
	EnableLora string
}

// Signs are the top-level keys by which a dialect's files are known. With none, every file matches.
type Signs struct{ All, Any, None []string }

func (s Signs) match(root *yaml.Node) bool {
	has := func(name string) bool {
		key, _ := document.Find(root, name)
		return key != nil
	}
	lacks := func(name string) bool { return !has(name) }
	return !slices.ContainsFunc(s.All, lacks) && !slices.ContainsFunc(s.None, has) &&
		(len(s.Any) == 0 || slices.ContainsFunc(s.Any, has))
}

// DialectNamed returns the dialect of a resolved recipe.
func DialectNamed(dialects []Dialect, name string) Dialect {
	return first(dialects, func(dialect Dialect) bool { return dialect.Name == name })
}

// first returns the first dialect that fits, or else the last.
func first(dialects []Dialect, fits func(Dialect) bool) Dialect {
	if at := slices.IndexFunc(dialects, fits); at >= 0 {
		return dialects[at]
	}
	return dialects[len(dialects)-1]
}
