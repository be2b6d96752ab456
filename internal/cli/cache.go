package cli

import (
	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/storage/tokencache"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newCache() *cobra.Command {
	var clearing bool
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Show or clear the tokenised data that runs on this machine keep",
		Long: `Show or clear the tokenised data that runs on this machine keep for restarts and later runs.

TUTTI_DATA_CACHE names its folder, and TUTTI_DATA_CACHE_GIB its size limit: 20 by default, and 0 to keep nothing.`,
		Example: "  tutti cache\n  tutti cache --clear",
		Args:    cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.Flags().BoolVar(&clearing, "clear", false, "remove all that no run is using")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		look := tokencache.Measure
		if clearing {
			look = tokencache.Clear
		}
		usage, err := look()
		if err != nil {
			return err
		}
		return out.print(cmd, usage, func(s terminal.Screen) { s.TokenCache(usage, clearing) })
	}
	return cmd
}
