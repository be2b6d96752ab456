package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
)

func newEnv() *cobra.Command {
	var uv, factory bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Build the Python environment if needed, and print its interpreter",
		Example: `  tutti env
  "$(tutti env --uv)" pip install --python "$(tutti env)" scikit-learn`,
		Args: cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.Flags().BoolVar(&uv, "uv", false, "print the uv that builds it instead")
	cmd.Flags().BoolVar(&factory, "llamafactory", false, "build and print LLaMA-Factory's environment instead")
	cmd.MarkFlagsMutuallyExclusive("uv", "llamafactory")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		key, find := "python", trainingPython
		if factory {
			find = factoryPython
		} else if uv {
			key, find = "uv", func(cmd *cobra.Command) (string, error) {
				builder, err := envBuilder(cmd)
				if err != nil {
					return "", err
				}
				return builder.UV(cmd.Context())
			}
		}
		path, err := find(cmd)
		if err != nil {
			return err
		}
		return out.print(cmd, map[string]string{key: path}, func(s display.Screen) { fmt.Fprintln(s, path) })
	}
	return cmd
}
