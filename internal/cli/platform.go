package cli

import "github.com/spf13/cobra"

// platformCommands lists the commands for the people who run a cluster.
func platformCommands() []*cobra.Command {
	return nil
}
