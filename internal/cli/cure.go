package cli

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/ui/terminal"
)

const retainedSuffix = "-retained"

var plainWord = regexp.MustCompile(`^[\w./=:,@+-]+$`)

// againCommand trains a run's recipe again beside it. Only `tutti run` knows which file that is.
func againCommand(cmd *cobra.Command, status run.Status) string {
	files := cmd.Flags().Args()
	if cmd.Name() != "run" || strings.HasSuffix(files[0], provenance.RecordFile) ||
		slices.ContainsFunc(os.Args, secret.InURL) {
		return terminal.AgainCommand(program())
	}
	words := slices.Clone(os.Args[1:])
	if name := status.Name + retainedSuffix; job.CheckName(name) == nil {
		words = withoutFlag(words, "--name")
		words = append(words, "--name", name)
	}
	set, _ := cmd.Flags().GetStringArray("set")
	folders, _ := document.OutputFolders(files[0], set)
	for _, folder := range folders {
		words = append(words, "--set", folder.Key+"="+folder.Path+retainedSuffix)
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = textfmt.ShellQuote(word)
		}
	}
	return program() + " " + strings.Join(words, " ")
}

func withoutFlag(words []string, flag string) []string {
	if at := slices.Index(words, flag); at >= 0 {
		return slices.Delete(words, at, at+2)
	}
	return slices.DeleteFunc(words, func(word string) bool { return strings.HasPrefix(word, flag+"=") })
}
