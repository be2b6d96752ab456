package nettest

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/k8s/fabric"
)

// shownPairs is all pairs of eight nodes.
const shownPairs = 28

func size(bytes int64) string {
	for _, unit := range []string{"B", "KiB", "MiB"} {
		if bytes < 1024 || bytes%1024 != 0 {
			return fmt.Sprintf("%d %s", bytes, unit)
		}
		bytes /= 1024
	}
	return fmt.Sprintf("%d GiB", bytes)
}

func latency(micros float64) string {
	if micros < 1000 {
		return fmt.Sprintf("%.0f µs", micros)
	}
	return fmt.Sprintf("%.1f ms", micros/1000)
}

// Print writes the two tables and the faults.
func (r *Result) Print(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(r.Sizes) > 0 {
		over := ""
		if r.Transport != "" {
			over = " over " + string(r.Transport)
		}
		fmt.Fprintf(table, "All-reduce with %s%s, %d ranks on %s\n", r.Backend, over, r.Ranks, fabric.Some(r.Nodes))
		fmt.Fprintln(table, "SIZE\tLATENCY\tALGORITHM GB/s\tBUS GB/s")
		for _, t := range r.Sizes {
			fmt.Fprintf(table, "%s\t%s\t%.3f\t%.3f\n", size(t.Bytes), latency(t.Micros), t.Algorithm, t.Bus)
		}
		fmt.Fprintln(table)
	}
	if len(r.Pairs) > 0 {
		pairs := slices.Clone(r.Pairs)
		slices.SortStableFunc(pairs, func(a, b Pair) int { return cmp.Compare(a.Bus, b.Bus) })
		fmt.Fprintln(table, "PAIR\tLATENCY\tBUS GB/s")
		for _, p := range pairs[:min(len(pairs), shownPairs)] {
			if names := strings.Join(p.Nodes, ", "); p.Error != "" {
				fmt.Fprintf(table, "%s\t-\tfailed\n", names)
			} else {
				fmt.Fprintf(table, "%s\t%s\t%.3f\n", names, latency(p.Micros), p.Bus)
			}
		}
		if len(pairs) > shownPairs {
			fmt.Fprintf(table, "and %d faster pairs, which -o json lists\n", len(pairs)-shownPairs)
		}
		fmt.Fprintln(table)
	}
	table.Flush()
	for _, f := range r.Faults {
		fmt.Fprintf(w, "%s %s: %s\n", strings.ToUpper(f.Kind), fabric.Some(f.Nodes), textfmt.Plain(f.Message))
	}
	if len(r.Faults) == 0 {
		fmt.Fprintln(w, "No fault found.")
	}
}
