package terminal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
)

func (s Screen) table() *tabwriter.Writer { return tabwriter.NewWriter(s, 0, 0, 2, ' ', 0) }

func optional(value *float64) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf("%.4f", *value)
}

func steps(status run.Status) string {
	if status.TotalSteps == 0 && status.Step > 0 {
		return fmt.Sprint(status.Step)
	} else if status.TotalSteps == 0 {
		return "-"
	}
	return fmt.Sprintf("%d/%d", status.Step, status.TotalSteps)
}

// List writes a line for each run.
func (s Screen) List(runs []run.Status, now time.Time) {
	t := s.table()
	fmt.Fprintln(t, "NAME\tTARGET\tSTATE\tSTEP\tLOSS\tHELD-OUT\tSCORE\tAGE")
	for _, r := range runs {
		score := mainScore(r.Summary.Comparison)
		if h := r.Summary.Headline; score == "-" && h != nil && h.After != nil {
			score = fmt.Sprintf("%s %.2f", textfmt.Plain(h.Name), *h.After)
		}
		if len(r.Warnings) > 0 {
			score += " (" + joined(r.Warnings) + ")"
		}
		fmt.Fprintf(t, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Name, r.Target, r.State, steps(r), optional(r.Loss),
			optional(r.HeldOutLoss()), score, duration(now.Sub(r.Created)))
	}
	t.Flush()
}

func joined(concerns []run.Concern) string {
	var words []string
	for _, concern := range concerns {
		words = append(words, string(concern))
	}
	return strings.Join(words, ", ")
}

// Status writes all that is known of one run.
func (s Screen) Status(r run.Status, now time.Time) {
	t := s.table()
	row := func(name, value string) {
		if value != "" && value != "-" {
			fmt.Fprintf(t, "%s:\t%s\n", name, strings.ReplaceAll(textfmt.Plain(value), "\n", "\n\t"))
		}
	}
	row("Name", r.Name)
	row("Target", r.Target)
	row("Namespace", r.Namespace)
	row("Workload", r.Workload)
	row("State", string(r.State))
	row("Phase", r.Phase)
	row("Step", steps(r))
	if r.Leading != nil {
		row("Last step", r.Leading.Name+" "+optional(r.Leading.Value))
	}
	row("Loss", optional(r.Loss))
	row("Held-out loss", heldOut(r))
	if b := r.Best; b != nil {
		row("Best", fmt.Sprintf("%s %.4f, at step %d", b.Metric, b.Value, b.Step))
	}
	for _, line := range comparisonLines(r.Summary) {
		row(line[0], line[1])
	}
	for _, concern := range r.Warnings {
		row("Warning", concern.Of("the model"))
	}
	row("Device", r.DeviceName)
	row("GPU memory", gpuMemory(r.GPUUse))
	row("GPU rate", gpuRate(r.GPUUse))
	if r.SecondsLeft > 0 {
		row("Time left", seconds(r.SecondsLeft))
	}
	if !r.Finished.IsZero() || !r.State.Stopped() {
		row("Time taken", duration(r.Taken(now)))
	}
	row("Restarts", fmt.Sprint(r.Restarts))
	if r.LastRestart != nil {
		row("Last restart", r.LastRestart.Reason+": "+r.LastRestart.String())
	}
	row("Transport", r.Transport)
	row("Output", r.OutputDir)
	row("Checkpoint", r.Checkpoint)
	if r.State == run.Succeeded {
		row("Model", cmp.Or(r.ModelGone, r.ModelDir))
		row("Uploaded to", r.Uploaded)
	}
	for _, replica := range r.Replicas {
		line := replica.Name + " " + string(replica.State)
		if replica.PID > 0 {
			line += fmt.Sprintf(" (pid %d)", replica.PID)
		}
		row("Replica", line)
	}
	if r.Failure != nil {
		row("Failure", r.Failure.Reason+": "+r.Failure.String())
		row("Log", strings.Join(r.Failure.Lines, "\n"))
		row("Hint", r.Failure.Hint)
	} else if r.Waiting != nil {
		row("Waiting", r.Waiting.Reason+": "+r.Waiting.Message)
		row("Hint", r.Waiting.Hint)
	}
	t.Flush()
}

// Cause puts a failure, the lines that show it and its remedy on lines of their own.
func Cause(f run.Failure) string {
	lines := []string{f.String()}
	for _, line := range f.Lines {
		lines = append(lines, "  | "+line)
	}
	return strings.TrimSpace(strings.Join(append(lines, f.Hint), "\n"))
}

func heldOut(status run.Status) string {
	if before := status.Summary.EvalLossBefore; before != nil {
		return optional(before) + " before, " + optional(status.HeldOutLoss()) + " after"
	}
	return optional(status.HeldOutLoss())
}

// Success closes a run. program is how the user calls tutti, and again is the command that trains its recipe again.
func (s Screen) Success(r run.Status, program, again string) {
	fmt.Fprintf(s, "\n%s %s in %s\n", r.Name, s.paint(green, "succeeded"), duration(r.Taken(r.Finished)))
	if r.Kind != job.KindRecipe && !locate.HasReportedModel(r) {
		return
	}
	field := func(name, value string) {
		fmt.Fprintf(s, "  %s %s\n", s.paint(bold, fmt.Sprintf("%-14s", name+":")),
			strings.ReplaceAll(textfmt.Plain(value), "\n", "\n"+strings.Repeat(" ", 17)))
	}
	if r.Summary.EvalLossAfter != nil {
		field("Held-out loss", heldOut(r))
	}
	if h := r.Summary.Headline; h != nil {
		field("Held-out rows", h.Name+" "+optional(h.Before)+" before, "+optional(h.After)+" after")
	}
	for _, line := range comparisonLines(r.Summary) {
		field(line[0], line[1])
	}
	prompt := ""
	if r.Summary.Prompt != "" {
		prompt = " " + textfmt.ShellQuote(r.Summary.Prompt)
		field("Prompt", r.Summary.Prompt)
		field("Before", r.Summary.AnswerBefore)
		field("After", r.Summary.AnswerAfter)
	}
	field("Model", r.ModelDir)
	if r.Uploaded != "" {
		field("Uploaded to", r.Uploaded)
	}
	fmt.Fprintln(s, "\nNext:")
	if f, _ := r.Summary.Comparison.ForgettingOf(run.TunedModel); f.Forgot {
		fmt.Fprintln(s, " ", textfmt.Plain(cure(f, again)))
	}
	if r.Summary.EvalLossAfter != nil && !locate.IsRemote(r) {
		fmt.Fprintf(s, "  %s eval %s\n", program, r.Name)
	}
	prompt = strings.ReplaceAll(prompt, "%", "%%")
	commands := []string{"chat %s" + prompt, "chat %s --base" + prompt, "metrics %s"}
	if !slices.Contains(r.Concerns(nil), run.Forgot) {
		commands = append(commands, "export %[1]s ./%[1]s-model --merge")
	}
	for _, command := range commands {
		fmt.Fprintf(s, "  %s %s\n", program, textfmt.Plain(fmt.Sprintf(command, r.Name)))
	}
}

// Example writes a row with the parts that train in green, or without colour between ⟦ and ⟧.
func (s Screen) Example(number int, e run.Event) {
	title := strings.TrimSpace(fmt.Sprintf("row %d %s", number, e.Name))
	fmt.Fprintln(s, s.paint(bold, fmt.Sprintf("── %s: %s ──", title, plural(e.Tokens, "token"))))
	for _, span := range e.Spans {
		switch text := textfmt.Plain(span.Text); {
		case !span.Trained:
			fmt.Fprint(s, s.paint(dim, text))
		case s.color:
			fmt.Fprint(s, s.paint(green, text))
		default:
			fmt.Fprint(s, "⟦"+text+"⟧")
		}
	}
	fmt.Fprint(s, "\n\n")
}

// Legend explains Example's marking.
func (s Screen) Legend() string {
	if s.color {
		return "The model learns the green text."
	}
	return "The model learns the text between ⟦ and ⟧."
}

// Error writes why a command failed.
func (s Screen) Error(err error) { fmt.Fprintln(s, s.paint(red, "error:"), textfmt.Plain(err.Error())) }
