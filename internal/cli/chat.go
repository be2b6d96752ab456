package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newChat() *cobra.Command {
	var (
		base        bool
		system      string
		images      []string
		maxTokens   int
		temperature float64
	)
	cmd := &cobra.Command{
		Use:   "chat MODEL [PROMPT]",
		Short: "Ask a model, or its base model",
		Long: `Ask a run's model, a transformers or PEFT folder, or a Hub id.
Without PROMPT, each line of input is a turn of one conversation.`,
		Example: `  tutti chat quickstart "Who are you?"
  tutti chat quickstart --base "Who are you?"
  tutti chat scans --image receipt.jpg "What is the total?"
  tutti chat HuggingFaceTB/SmolLM2-135M-Instruct`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeModel(cobra.ShellCompDirectiveNoFileComp),
	}
	out, where, folder := addFormat(cmd), addWhere(cmd).withCheckpoint(), addFolderFlags(cmd)
	cmd.Flags().BoolVar(&base, "base", false, "ask the model as it was before training")
	cmd.Flags().StringVar(&system, "system", "", "a system message")
	cmd.Flags().StringArrayVar(&images, "image", nil,
		"an image's `file` or URL, shown with the first question; repeatable")
	cmd.Flags().IntVar(&maxTokens, "max-tokens", 512, "the longest answer")
	cmd.Flags().Float64Var(&temperature, "temperature", 0, "sample at this temperature; 0 takes the likeliest token")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if maxTokens < 1 || !(temperature >= 0 && temperature <= 100) {
			return badUsage(errors.New("--max-tokens must be at least 1, and --temperature from 0 to 100"))
		}
		r, err := where.model(args[0], *folder, base)
		if err != nil {
			return err
		}
		request := map[string]any{
			"recipe":      r,
			"model_dir":   r.Output.ModelDir,
			"base":        base,
			"system":      system,
			"max_tokens":  maxTokens,
			"temperature": temperature,
			"images":      images,
		}
		var packages []string
		if len(images) > 0 {
			packages = []string{recipe.ImagePackage}
		}
		return withTrainer(cmd, "chat", request, packages, func(ctx context.Context, p *pycmd.Process) error {
			if err := p.Until(run.EventReady, func(run.Event) {}); err != nil {
				return err
			}
			if len(args) > 1 {
				return ask(cmd, out, p, strings.Join(args[1:], " "))
			}
			return converse(ctx, cmd, out, p)
		})
	}
	return cmd
}

func ask(cmd *cobra.Command, out *format, p *pycmd.Process, prompt string) error {
	if err := json.NewEncoder(p.Input).Encode(prompt); err != nil {
		return err
	}
	var answer run.Event
	begun := false
	err := p.Until(run.EventAnswer, func(e run.Event) {
		if answer = e; e.Kind != run.EventText || out.json {
			return
		}
		if !begun {
			e.Message = strings.TrimLeft(e.Message, " \n")
		}
		begun = begun || e.Message != ""
		fmt.Fprint(cmd.OutOrStdout(), textfmt.Plain(e.Message))
	})
	if err != nil {
		return err
	}
	if answer.Cut {
		defer stderr(cmd).Notice("the answer was cut at --max-tokens; the model did not end it")
	} else if answer.UnfinishedThought {
		defer stderr(cmd).Notice("the model ended its answer inside its thought")
	}
	result := map[string]any{
		"prompt": prompt, "answer": strings.TrimSpace(answer.Message), "stopped": !answer.Cut,
		"reasoning": answer.Reasoning, "content": answer.Content, "unfinished_thought": answer.UnfinishedThought,
	}
	return out.print(cmd, result, func(s terminal.Screen) { fmt.Fprintln(s) })
}

func converse(ctx context.Context, cmd *cobra.Command, out *format, p *pycmd.Process) error {
	cue := io.Discard
	if file, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		cue = cmd.ErrOrStderr()
	}
	fmt.Fprintln(cue, "Type a message. Ctrl-D ends the chat.")
	defer fmt.Fprintln(cue)
	input := bufio.NewScanner(cmd.InOrStdin())
	input.Buffer(nil, document.MaxSize)
	for {
		fmt.Fprint(cue, "> ")
		// A read from stdin cannot be cancelled, so it has a goroutine of its own.
		more := make(chan bool, 1)
		go func() { more <- input.Scan() }()
		select {
		case <-ctx.Done():
			return nil
		case ok := <-more:
			if !ok {
				return input.Err()
			}
		}
		if prompt := strings.TrimSpace(input.Text()); prompt != "" {
			if err := ask(cmd, out, p, prompt); err != nil {
				return err
			}
		}
	}
}
