package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/model/evaluate"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/ui/terminal"
)

const anyModelHelp = `MODEL is a run, a transformers or PEFT folder, a Hub id, a GGUF, or the URL of an
OpenAI-compatible API. URL#NAME chooses among a server's models, and ` + evaluate.KeyVariable + ` has its key.`

func newEval() *cobra.Command {
	var o evaluate.Options
	cmd := &cobra.Command{
		Use:   "eval MODEL...",
		Short: "Score models and their base model on the same rows",
		Long: `Have each run's model and the base model answer the held-out rows, prompted as in training, and score
the answers. It also asks general questions, to see whether a model has forgotten what it knew.

` + anyModelHelp + `

Without --metric, the metrics follow from the data. The answers are kept, so another metric needs no new ones.
A run on a cluster is asked by a job there, in its queue and on as many GPUs as it had.`,
		Example: `  tutti eval first
  tutti eval first second --data test.jsonl --metric exact --metric labels
  tutti eval first ./first-q4_k_m.gguf http://127.0.0.1:8000/v1 Qwen/Qwen3-8B
  tutti eval first --checkpoint best --metric score.py:is_polite
  tutti eval first --judge http://127.0.0.1:8000/v1 --judge-model big
  tutti eval first --require 'exact>=0.8' --require forgot==0
  tutti eval first --task gsm8k --rows 200`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeModels,
	}
	out, where, flags := addFormat(cmd), addWhere(cmd).withCheckpoint(), cmd.Flags()
	flags.StringArrayVar(&o.Files, "data", nil,
		"a `file` of rows, in any format that training reads (default: the held-out rows)")
	flags.StringSliceVar(&o.Metrics, "metric", nil,
		"`what` to score, the main one first: "+strings.Join(recipe.Metrics, ", ")+", judge or FILE.py:FUNCTION")
	completeWith(cmd, "metric", recipe.Metrics...)
	flags.StringSliceVar(&o.Tasks, "task", nil, "a `task` of lm-evaluation-harness, or its YAML file")
	flags.IntVar(&o.Rows, "rows", 0,
		"take only this many rows: a sample of the held-out ones, or the first of a file or a task")
	flags.IntVar(&o.MaxTokens, "max-tokens", 0, "the longest answer (default: twice the longest reference)")
	flags.StringVar(&o.JudgeURL, "judge", "",
		"the `URL` of an OpenAI-compatible API, to which the rows and answers are sent for grading")
	flags.StringVar(&o.JudgeModel, "judge-model", "", "the judge's `name` there")
	addAskingFlags(cmd, &o)
	shown := flags.Int("show", 3, "how many rows to show of those that got worse, and of those that still fail")
	required := flags.StringArray("require", nil,
		"exit with 1 unless each model meets this `bound` on a metric, drift or forgot, as in 'exact>=0.8'")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		requirements, err := o.Require(*required)
		if err != nil {
			return badUsage(err)
		}
		if *shown < 0 {
			return badUsage(errors.New("--show must not be negative"))
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		evaluator, activity := newEvaluator(where)
		report, err := evaluator.Evaluate(ctx, o, names)
		activity.Clear()
		if err != nil {
			return err
		}
		err = out.print(cmd, report, func(s terminal.Screen) { s.Evaluation(report, *shown, program()) })
		return errors.Join(err, evaluate.Unmet(requirements, report))
	}
	return cmd
}

func newPredict() *cobra.Command {
	var o evaluate.Options
	cmd := &cobra.Command{
		Use:   "predict MODEL FILE",
		Short: "Answer each row of a file, and print the rows with their predictions",
		Long: `Print each row of FILE as a line of JSON, in order, with the model's answer as "prediction".
Rows look like those of training, and need no answer. After an interruption, the same command goes on where it was.
A recipe can train on the output as it is, and then leaves out the answers that were cut.

` + anyModelHelp,
		Example:           "  tutti predict router tickets.csv > routed.jsonl",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeModel(cobra.ShellCompDirectiveDefault),
	}
	where := addWhere(cmd).withCheckpoint()
	addAskingFlags(cmd, &o)
	cmd.Flags().BoolVar(&o.Base, "base", false, "ask the model as it was before training")
	cmd.Flags().IntVar(&o.MaxTokens, "max-tokens", 512, "the longest answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if o.MaxTokens < 1 {
			return badUsage(errors.New("--max-tokens must be at least 1"))
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		evaluator, activity := newEvaluator(where)
		defer activity.Clear()
		o.Files = args[1:]
		var unwritten error
		err := evaluator.Predict(ctx, o, args[0], func(line string) {
			activity.Clear()
			if _, err := fmt.Fprintln(cmd.OutOrStdout(), line); err != nil {
				unwritten = err
				stop()
			}
		})
		return errors.Join(unwritten, err)
	}
	return cmd
}

func addAskingFlags(cmd *cobra.Command, o *evaluate.Options) {
	o.Folder = addFolderFlags(cmd)
	cmd.Flags().BoolVar(&o.ReuseAnswers, "reuse-answers", false,
		"take the answers that a URL gave last time, because its model is still the same")
	cmd.Flags().BoolVar(&o.Here, "here", false,
		"fetch a cluster's run and ask it on this machine, in place of a job there")
	cmd.Flags().IntVar(&o.Nodes, "nodes", 0, "the nodes of that job (default: as many as the run had)")
}

func newEvaluator(w *where) (evaluate.Evaluator, *terminal.Progress) {
	progress := &terminal.Progress{Screen: stderr(w.cmd)}
	return evaluate.Evaluator{Where: w.locator(), Progress: progress.Activity, Notice: func(message string) {
		progress.Clear()
		progress.Notice(message)
	}}, progress
}
