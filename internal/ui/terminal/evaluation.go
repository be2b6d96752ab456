package terminal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
)

// Evaluation writes the scores, what they show, and for each model up to shown rows of each bad outcome.
func (s Screen) Evaluation(e *run.Evaluation, shown int, program string) {
	s.scores(e)
	if len(e.Results) > 1 {
		fmt.Fprintln(s)
	}
	for i, result := range e.Results {
		for _, other := range e.Results[:i] {
			if c, tested := e.Compared(result.Model, other.Model); tested {
				fmt.Fprintf(s, "%s against %s, by %s: %s.\n", c.Model, c.Against, label(c.Metric), verdict(c, e.Rows))
			}
		}
	}
	for _, f := range e.Forgetting {
		line := fmt.Sprintf("%s on general questions: %s", f.Model, forgetting(f))
		if f.Forgot {
			line = s.paint(yellow, line) + "\n" + cure(f, AgainCommand(program))
		}
		fmt.Fprintln(s, strings.ReplaceAll(line, "\n", "\n  "))
	}
	for _, result := range e.Results {
		if result.IsYardstick() {
			continue
		}
		s.rowsWith(e, result.Model, run.Worse, "got worse", shown)
		s.rowsWith(e, result.Model, run.Failing, "still failing", shown)
	}
}

func (s Screen) scores(e *run.Evaluation) {
	t, names := s.table(), map[string]run.Score{}
	fmt.Fprint(t, "METRIC")
	for _, result := range e.Results {
		fmt.Fprint(t, "\t", result.Model)
		maps.Copy(names, result.Metrics)
	}
	for _, name := range mainFirst(names, e.Metric) {
		fmt.Fprint(t, "\n", label(name))
		for _, result := range e.Results {
			if score, has := result.Metrics[name]; has {
				fmt.Fprintf(t, "\t%.3f (%.2f to %.2f)", score.Value, score.Low, score.High)
			} else {
				fmt.Fprint(t, "\t-")
			}
		}
	}
	fmt.Fprintln(t)
	t.Flush()
	rows := ""
	if e.Rows > 0 {
		rows = plural(e.Rows, "row") + ". "
	}
	fmt.Fprintln(s, s.paint(dim, rows+"Brackets have the 95% confidence interval."))
}

// mainFirst puts the figures of single fields and labels last.
func mainFirst(scores map[string]run.Score, main string) []string {
	rank := func(name string) int {
		if name == main {
			return -1
		}
		return min(1, strings.Count(name, "/"))
	}
	return slices.SortedStableFunc(
		slices.Values(slices.Sorted(maps.Keys(scores))),
		func(a, b string) int { return rank(a) - rank(b) },
	)
}

func verdict(c run.Comparison, rows int) string {
	if !c.Distinct {
		return fmt.Sprintf("%s cannot tell them apart (%d better, %d worse)", plural(rows, "row"), c.Better, c.Worse)
	}
	word := "better"
	if c.Difference < 0 {
		word = "worse"
	}
	return fmt.Sprintf("%s, by more than chance (%d better, %d worse)", word, c.Better, c.Worse)
}

func forgetting(f run.Forgetting) string {
	line := fmt.Sprintf("%d of %d right before, %d after", f.Base, f.Questions, f.Tuned)
	if f.Drift != nil {
		line += fmt.Sprintf(", with a drift of %.2f", *f.Drift)
	}
	if !f.Forgot || len(f.Lost) == 0 {
		return line
	}
	line += ": it has forgotten"
	var kinds []string
	for _, k := range f.Kinds {
		if k.Forgot {
			kinds = append(kinds, fmt.Sprintf("%s %d to %d", oneLine(k.Kind), k.Base, k.Tuned))
		}
	}
	if len(kinds) > 0 {
		line += "\n" + strings.Join(kinds, ", ")
	}
	return fmt.Sprintf("%s\n%s  →  %s", line, oneLine(f.Lost[0].Prompt), oneLine(f.Lost[0].Answer))
}

// AgainCommand stands for the command that trained a model, where that is not known.
func AgainCommand(program string) string { return program + " run RECIPE" }

// cure adds to the command that trains a model again what keeps it from forgetting.
func cure(f run.Forgetting, again string) string {
	if f.RetainWeight > 0 {
		return fmt.Sprintf("%s --set tutti.retain_weight=%g  # to forget less", again, 4*f.RetainWeight)
	}
	return again + " --set tutti.retain=true  # to learn without forgetting"
}

func (s Screen) rowsWith(e *run.Evaluation, model string, outcome run.Outcome, title string, shown int) {
	rows := slices.DeleteFunc(
		slices.Clone(e.Answers),
		func(row run.AnsweredRow) bool { return row.Outcome(model) != outcome },
	)
	if len(rows) == 0 {
		return
	}
	fmt.Fprintln(s, "\n"+s.paint(bold, fmt.Sprintf("%s: %s %s", model, plural(len(rows), "row"), title)))
	t := s.table()
	for _, row := range rows[:min(shown, len(rows))] {
		fmt.Fprintf(t, "  %s\n    prompt\t%s\n", s.paint(dim, oneLine(row.Where)), oneLine(row.Prompt))
		if row.Expected != nil {
			fmt.Fprintf(t, "    expected\t%s\n", oneLine(*row.Expected))
		}
		if row.Rejected != nil {
			fmt.Fprintf(t, "    rejected\t%s\n", oneLine(*row.Rejected))
		}
		if outcome == run.Worse {
			fmt.Fprintf(t, "    %s\t%s\n", run.BaseModel, s.answerOf(row, run.BaseModel))
		}
		fmt.Fprintf(t, "    %s\t%s\n", model, s.answerOf(row, model))
	}
	t.Flush()
	if len(rows) > shown {
		fmt.Fprintf(s, "  and %d more; --show or -o json has them\n", len(rows)-shown)
	}
}

var unfinishedMarks = map[string]string{"cut": " [cut]", "thought": " [unfinished thought]"}

func (s Screen) answerOf(row run.AnsweredRow, model string) string {
	if mark := unfinishedMarks[row.Unfinished[model]]; mark != "" {
		return oneLine(row.Answers[model]) + s.paint(yellow, mark)
	}
	return oneLine(row.Answers[model])
}

// oneLine keeps both ends of a long text, since an answer's result often stands last.
func oneLine(text string) string {
	const half = 70
	runes := []rune(strings.Join(strings.Fields(textfmt.Plain(text)), " "))
	if len(runes) > 2*half {
		return string(runes[:half]) + " … " + string(runes[len(runes)-half:])
	}
	return string(runes)
}

// comparisonLines returns the names and texts of a finished run's scores.
func comparisonLines(summary run.Summary) (lines [][2]string) {
	if summary.BestStep > 0 {
		lines = append(lines, [2]string{"Best step", count(summary.BestStep) + ", whose weights the model has"})
	}
	e := summary.Comparison
	if e == nil || len(e.Results) != 2 {
		return lines
	}
	base, tuned := e.Results[0], e.Results[1]
	var scores []string
	for _, name := range mainFirst(tuned.Metrics, e.Metric) {
		after := tuned.Metrics[name]
		scores = append(scores, fmt.Sprintf("%s %.2f before, %.2f after (%.2f to %.2f)",
			label(name), base.Metrics[name].Value, after.Value, after.Low, after.High))
	}
	if c, tested := e.Compared(tuned.Model, base.Model); tested {
		scores = append(scores, verdict(c, e.Rows))
	}
	lines = append(lines, [2]string{plural(e.Rows, "answer"), strings.Join(scores, "\n")})
	for _, f := range e.Forgetting {
		lines = append(lines, [2]string{"General", forgetting(f)})
	}
	return lines
}

func mainScore(e *run.Evaluation) string {
	if e == nil || len(e.Results) == 0 {
		return "-"
	}
	return fmt.Sprintf("%s %.2f", label(e.Metric), e.Results[len(e.Results)-1].Metrics[e.Metric].Value)
}
