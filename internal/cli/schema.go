package cli

import (
	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/recipe/dialect"
	"tutti.dev/tutti/internal/recipe/schema"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of recipes, for editors",
		Example: `  tutti schema > tutti.schema.json
  # and as a recipe's first line:
  # yaml-language-server: $schema=./tutti.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := schema.JSON(dialect.All)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
}
