package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/run"
)

func newLogs() *cobra.Command {
	var (
		keepOn bool
		rank   int
	)
	cmd := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Print a run's output, of all ranks or of one",
		Example: "  tutti logs trial -f\n  tutti logs trial --rank 1",
	}
	cmd.Flags().BoolVarP(&keepOn, "follow", "f", false, "keep printing until the run ends")
	cmd.Flags().IntVar(&rank, "rank", 0, "only this rank")
	return onRun(cmd, func(_ run.Store, r run.Run) error {
		output := bufio.NewWriter(cmd.OutOrStdout())
		var tail *run.Tail
		show := func(status run.Status) error {
			if tail == nil && !cmd.Flags().Changed("rank") {
				tail = run.NewTail(r.LogPath(run.AllLogs))
			} else if stream := rankStream(r, status, rank); tail == nil && stream != "" {
				tail = run.NewTail(r.LogPath(stream))
			} else if tail == nil {
				return nil
			}
			return cmp.Or(tail.Read(func(line string) { fmt.Fprintln(output, line) }), output.Flush())
		}
		status, err := r.Status()
		if err == nil && keepOn {
			_, err = r.Watch(cmd.Context(), show)
		} else if err == nil {
			err = show(status)
		}
		if err == nil && tail == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s has no output from rank %d.\n", r.Name, rank)
		}
		return err
	})
}

// rankStream finds a rank's log. Without torchrun, each replica is one rank.
func rankStream(r run.Run, status run.Status, rank int) string {
	streams := r.Streams()
	if slices.Contains(streams, run.RankStream(rank)) {
		return run.RankStream(rank)
	}
	if rank >= 0 && rank < len(status.Replicas) && !slices.ContainsFunc(streams, run.IsRankStream) &&
		slices.Contains(streams, status.Replicas[rank].Name) && status.Kind == job.KindManifest {
		return status.Replicas[rank].Name
	}
	return ""
}
