package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newEnv() *cobra.Command {
	var uv, llamaFactory, home bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Build the Python environment if needed, and print its interpreter",
		Example: `  tutti env
  "$(tutti env --uv)" pip install --python "$(tutti env)" scikit-learn`,
		Args: cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.Flags().BoolVar(&uv, "uv", false, "print the uv that builds it instead")
	cmd.Flags().BoolVar(&llamaFactory, "llamafactory", false, "build and print LLaMA-Factory's environment instead")
	cmd.Flags().BoolVar(&home, "home", false, "print the folder in which runs are kept instead")
	cmd.MarkFlagsMutuallyExclusive("uv", "llamafactory", "home")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		interpreters := pyenv.Interpreters{Log: cmd.ErrOrStderr()}
		key, find := "python", func(ctx context.Context) (string, error) { return interpreters.Training(ctx) }
		if llamaFactory {
			find = interpreters.LLaMAFactory
		} else if uv {
			key, find = "uv", interpreters.UV
		} else if home {
			key, find = "home", func(context.Context) (string, error) { return machine.Home() }
		}
		path, err := find(ctx)
		if err != nil {
			return err
		}
		return out.print(cmd, map[string]string{key: path}, func(s terminal.Screen) { fmt.Fprintln(s, path) })
	}
	return cmd
}
