package cli

import (
	"github.com/spf13/cobra"
)

func newCluster() *cobra.Command { return &cobra.Command{Use: "cluster", Hidden: true} }
