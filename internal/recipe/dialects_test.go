package recipe_test

import (
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/dialect"
)

// The dialects import package recipe, so its own tests cannot import them.
func init() { recipe.AllDialects = dialect.All }
