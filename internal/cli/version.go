package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newVersion() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print this binary's version",
		Example: "  tutti version -o json",
		Args:    cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b := machine.ThisBuild()
		return out.print(cmd, b, func(s terminal.Screen) { fmt.Fprintln(s, "tutti version", b) })
	}
	return cmd
}
