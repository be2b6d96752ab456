package terminal

import (
	"cmp"
	"fmt"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/tokencache"
)

// DataReport accounts for the data in one line, and one more for each source of a mixture.
func DataReport(d run.DataReport) string {
	trained := fmt.Sprintf("%.0f%% trained", 100*float64(d.TrainedTokens)/float64(max(1, d.Tokens)))
	switch {
	case d.Objective == recipe.GRPO, d.Objective == recipe.Distill && d.TrainedTokens == 0:
		trained = "all prompts"
	case len(d.Labels) > 0:
		trained = plural(len(d.Labels), "label")
	case d.Objective == recipe.RewardModel:
		trained = "all scored"
	}
	shape := d.Shape
	if d.Objective != "" && d.Objective != recipe.SFT {
		shape += ", for " + strings.ToUpper(d.Objective)
	}
	line := fmt.Sprintf("Data: %s (%s), %s, %s; longest %s; %s truncated", plural(d.Rows, "row"), shape,
		plural(d.Tokens, "token"), trained, count(d.Longest), count(d.TruncatedRows))
	if d.TruncatedRows > 0 {
		line += " (" + plural(d.TruncatedTokens, "token") + " lost)"
	}
	line += ", " + count(d.DroppedRows+d.EmptyRows+d.ExcludedRows) + " dropped"
	if d.SplitRows > 0 {
		line += ", " + count(d.SplitRows) + " split"
	}
	if d.EvalRows > 0 {
		line += "; " + count(d.EvalRows) + " held out"
	}
	if d.Images > 0 {
		line += "; " + plural(d.Images, "image")
	}
	lines := []string{line}
	for _, s := range d.Sources {
		rows, tokens := plural(s.Rows, "row"), plural(s.Tokens, "token")
		lines = append(lines,
			fmt.Sprintf("  %s: %s (%s), %s", textfmt.Plain(s.Name), rows, cmp.Or(s.Shape, "none"), tokens))
	}
	return strings.Join(lines, "\n")
}

// TokenCache says what the cache holds, and after it was cleared what that freed.
func (s Screen) TokenCache(u tokencache.Usage, cleared bool) {
	const mebibyte = 1 << 20
	held := fmt.Sprintf("%s, %.1f MiB", plural(u.Entries, "tokenised data set"), float64(u.Bytes)/mebibyte)
	if !cleared {
		fmt.Fprintf(s, "%s: %s\n", textfmt.Plain(u.Folder), held)
		return
	}
	fmt.Fprintf(s, "Freed %.1f MiB in %s.\n", float64(u.FreedBytes)/mebibyte, textfmt.Plain(u.Folder))
	if u.Entries > 0 {
		fmt.Fprintf(s, "Runs are still using %s.\n", held)
	}
}
