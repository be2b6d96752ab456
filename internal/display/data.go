package display

import (
	"fmt"

	"tutti.dev/tutti/internal/run"
)

// DataReport accounts for the data in one line.
func DataReport(d run.DataReport) string {
	line := fmt.Sprintf("Data: %s (%s), %s, %.0f%% trained; longest %s; %s truncated", plural(d.Rows, "row"), d.Shape,
		plural(d.Tokens, "token"), 100*float64(d.TrainedTokens)/float64(max(1, d.Tokens)), count(d.Longest), count(d.TruncatedRows))
	if d.TruncatedRows > 0 {
		line += " (" + plural(d.TruncatedTokens, "token") + " lost)"
	}
	line += ", " + count(d.DroppedRows+d.EmptyRows) + " dropped"
	if d.SplitRows > 0 {
		line += ", " + count(d.SplitRows) + " split"
	}
	if d.EvalRows > 0 {
		line += "; " + count(d.EvalRows) + " held out"
	}
	return line
}
