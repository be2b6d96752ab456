package cli

import (
	_ "github.com/minio/minio-go/v7"
	"github.com/spf13/cobra"
)

func newStage() *cobra.Command { return &cobra.Command{Use: "stage", Hidden: true} }
