package recipe

import "tutti.dev/tutti/internal/recipe/keys"

// Draft is a Recipe while it is being read. Its exported methods are for dialects.
type Draft struct {
	Recipe
	*keyReader
	*inputFinder

	// TrainSources and EvalSources are those that the key listKey lists.
	TrainSources, EvalSources []Listed
	listKey                   string
	// Keys are parsed into these sections, which join the Recipe if the run turns out to have them.
	lora           Lora
	kernels        Kernels
	layout         Layout
	scoring        Scoring
	objective      Objective
	rounds         Sampling
	toolset        Toolset
	samplingServer SamplingServer
	provenance     Provenance
}

func newDraft(file string, dialect Dialect) *Draft {
	reader := &keyReader{
		File: file, dialect: dialect,
		given: map[string]entry{}, values: map[string]any{}, ignored: map[string][]string{},
	}
	d := &Draft{Recipe: Recipe{Format: keys.Format, Dialect: dialect.Name}, keyReader: reader, listKey: mixtureKey}
	d.inputFinder = &inputFinder{keyReader: reader, placement: &d.Placement}
	d.setDefaults(keys.All)
	d.setDefaults(dialect.Keys)
	if dialect.Start != nil {
		dialect.Start(&d.Recipe)
	}
	return d
}
