package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/trainer"
)

func newEnv() *cobra.Command {
	var uv bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Build the Python environment if needed, and print its interpreter",
		Example: `  tutti env
  "$(tutti env --uv)" pip install --python "$(tutti env)" scikit-learn`,
		Args: cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.Flags().BoolVar(&uv, "uv", false, "print the uv that builds it instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		key, find := "python", python
		if uv {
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

func envBuilder(cmd *cobra.Command) (pyenv.Builder, error) {
	cache, err := machine.Cache()
	return pyenv.Builder{Cache: cache, Log: cmd.ErrOrStderr()}, err
}

// python returns the trainer's interpreter, and builds its environment the first time.
func python(cmd *cobra.Command) (string, error) {
	if path, err := pyenv.Chosen(); path != "" || err != nil {
		return path, badUsage(err)
	}
	builder, err := envBuilder(cmd)
	if err != nil {
		return "", err
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	return builder.Python(ctx, pyenv.Spec{Requirements: trainer.Requirements, Constraints: trainer.Constraints, Backend: machine.TorchBackend()})
}
