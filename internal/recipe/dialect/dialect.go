// Package dialect lists the tools whose files tutti knows.
package dialect

import (
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/dialect/axolotl"
	"tutti.dev/tutti/internal/recipe/dialect/fms"
	"tutti.dev/tutti/internal/recipe/dialect/llamafactory"
	"tutti.dev/tutti/internal/recipe/dialect/trl"
)

// All is in the order in which they are tried. The last takes every file.
var All = []recipe.Dialect{
	axolotl.Dialect,
	llamafactory.Dialect,
	fms.Dialect,
	trl.Dialect,
}
