package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target/spec"
	"tutti.dev/tutti/internal/ui/terminal"
)

// previewRow is an entry of `tutti preview -o json`, so its fields are a contract.
type previewRow struct {
	Text    string   `json:"text"`
	Trained []string `json:"trained"`
	Tokens  int      `json:"tokens"`
	// Role is chosen, rejected, good, bad, prompt, or label and its name, and empty in SFT.
	Role   string      `json:"role,omitempty"`
	Images []run.Image `json:"images,omitempty"`
}

func newPreview() *cobra.Command {
	var (
		rows int
		set  []string
	)
	cmd := &cobra.Command{
		Use:   "preview FILE",
		Short: "Show a recipe's rows as the model sees them, and check all of them",
		Example: "  tutti preview examples/quickstart.yaml\n" +
			"  tutti preview sft.yaml --rows 10 --set assistant_only_loss=true",
		Args: cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json"},
			cobra.ShellCompDirectiveFilterFileExt),
	}
	out, connection := addFormat(cmd), addConnection(cmd)
	cmd.Flags().IntVar(&rows, "rows", 3, "how many rows to show")
	addSet(cmd, &set)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if rows < 0 {
			return badUsage(errors.New("--rows must not be negative"))
		}
		r, err := readRecipe(cmd, connection, args[0], set)
		if err != nil {
			return badUsage(err)
		}
		notify(cmd, r.Notices)
		var examples []run.Event
		var report run.DataReport
		err = withPreview(cmd, r, rows, func(_ context.Context, p *pycmd.Process) error {
			return p.Until(run.EventData, func(e run.Event) {
				if e.Kind == run.EventExample {
					examples = append(examples, e)
				} else if e.Data != nil {
					report = *e.Data
				}
			})
		})
		if err != nil {
			return err
		}
		defer fmt.Fprintln(cmd.ErrOrStderr(), terminal.DataReport(report))
		return out.print(cmd, previewRows(examples), func(s terminal.Screen) {
			number := 0
			for _, e := range examples {
				if e.Name != "rejected" {
					number++
				}
				s.Example(number, e)
				s.Images(e.Images)
			}
			if r.Objective.HasHead() {
				fmt.Fprintln(cmd.ErrOrStderr(), "A text's score is read at its marked token.")
			} else if report.TrainedTokens > 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), s.Legend())
			}
		})
	}
	return cmd
}

func previewRows(examples []run.Event) []previewRow {
	rows := []previewRow{}
	for _, e := range examples {
		row := previewRow{Tokens: e.Tokens, Role: e.Name, Trained: []string{}, Images: e.Images}
		for _, span := range e.Spans {
			if row.Text += span.Text; span.Trained {
				row.Trained = append(row.Trained, span.Text)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// readRecipe is for the commands that look at a recipe without running it.
func readRecipe(cmd *cobra.Command, c *connection, file string, set []string) (*recipe.Recipe, error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	stores := c.locator().Stores()
	defer stores.Close()
	return spec.ReadRecipe(ctx, stores, file, set)
}
