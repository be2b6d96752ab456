package cli

import (
	_ "github.com/guptarohit/asciigraph"
	"github.com/spf13/cobra"
)

func newUI() *cobra.Command { return &cobra.Command{Use: "ui", Hidden: true} }
