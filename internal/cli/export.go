package cli

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/model/export"
	"tutti.dev/tutti/internal/model/gguf"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export NAME DIR",
		Short: "Write a run's adapter, merged model or GGUF to a new folder",
		Long: `Copy a run's adapter or model, with its tokenizer, model card and record, to a new or empty folder that
transformers and peft can load. --format gguf writes the whole model for llama.cpp, with a Modelfile for Ollama,
and checks that llama.cpp prompts, stops and answers as the run does.`,
		Example: `  tutti export quickstart ./adapter
  tutti export quickstart ./model --merge
  tutti export quickstart ./gguf --format gguf --quantize q4_k_m`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeRun(cobra.ShellCompDirectiveFilterDirs),
	}
	out, where, form := addFormat(cmd), addWhere(cmd).withCheckpoint(), addForm(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(form.Check(), where.locator().Check()); err != nil {
			return badUsage(err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		model, err := export.Open(ctx, where.locator(), args[0])
		if err != nil {
			return err
		}
		var result struct {
			Dir  string       `json:"dir"`
			GGUF *gguf.Report `json:"gguf,omitempty"`
		}
		result.Dir, err = fillNewFolder(args[1], func(draft string) (err error) {
			result.GGUF, err = model.Fill(ctx, draft, *form, false)
			return err
		})
		if err != nil {
			return err
		}
		record, _ := provenance.Read(result.Dir)
		record.Warn(args[0], stderr(cmd).Notice)
		if showGGUF(cmd, result.GGUF); result.GGUF != nil && result.GGUF.Modelfile {
			modelfile := textfmt.ShellQuote(filepath.Join(args[1], "Modelfile"))
			fmt.Fprintf(stderr(cmd), "For Ollama: ollama create %s -f %s\n", args[0], modelfile)
		}
		return out.print(cmd, result, func(s terminal.Screen) { fmt.Fprintln(s, result.Dir) })
	}
	return cmd
}

// addForm adds the flags that choose the export format.
func addForm(cmd *cobra.Command) *export.Form {
	form, flags := new(export.Form), cmd.Flags()
	flags.BoolVar(&form.Merge, "merge", false, "fold the adapter into the base model's weights")
	flags.BoolVar(&form.UnquantizedBase, "unquantized-base", false,
		"merge a QLoRA adapter into the original weights, and not into the quantised ones that it trained on")
	flags.StringVar(&form.Format, "format", "", "safetensors (default), or gguf for llama.cpp and Ollama")
	flags.StringVar(&form.Quantize, "quantize", "",
		"the GGUF's `type`, such as q8_0 or q4_k_m (default: "+gguf.DefaultType+")")
	flags.BoolVar(&form.NoCheck, "no-check", false, "do not run the GGUF in llama.cpp")
	completeWith(cmd, "format", export.Safetensors, export.GGUF)
	completeWith(cmd, "quantize", gguf.Types()...)
	return form
}

func showGGUF(cmd *cobra.Command, report *gguf.Report) {
	if report == nil {
		return
	}
	fmt.Fprintf(stderr(cmd), "%s: %s\n", report.File, textfmt.Size(report.Bytes))
	if report.Projector != "" {
		fmt.Fprintf(stderr(cmd), "  Images: give llama.cpp %s too\n", report.ImageFlags())
	}
	if report.Check != nil {
		for _, line := range report.Check.Lines() {
			fmt.Fprintln(stderr(cmd), " ", line)
		}
	}
}
