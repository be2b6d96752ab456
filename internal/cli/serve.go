package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/ui/terminal"
)

// clusterFlags work only with --on k8s.
var clusterFlags = []string{"kserve", "expose", "image", "cpu", "memory", "s3-secret", "pull-secret", "claim",
	"timeout", "dry-run", "delete"}

// serving is one `tutti serve` command line.
type serving struct {
	cmd *cobra.Command
	out *format
	serve.Config
	timeout time.Duration
	remove  bool
}

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve MODEL... [-- VLLM-ARGUMENTS...]",
		Short: "Put a model behind an OpenAI-compatible API",
		Long: `Serve a run's model, a transformers or PEFT folder, or a Hub id. Clients ask for NAME to get the tuned
model, and for NAME-base to get the base model. The engine is vLLM where there is an NVIDIA GPU, and otherwise
transformers. Several adapters of one base model share a server, each under its own name. TUTTI_API_KEY sets the key
that clients must send; a --host beyond this machine needs one.

With --on k8s the server stays in the cluster until --delete: an InferenceService where KServe is installed,
and otherwise a Deployment. The model may then also be a pvc://, s3:// or oci:// URI.`,
		Example: `  tutti serve quickstart
  tutti serve saves/lora --name support --port 8080
  tutti serve HuggingFaceTB/SmolLM2-135M-Instruct
  tutti serve billing shipping returns
  tutti serve gsm8k --on k8s --gpus 1
  tutti serve gsm8k --on k8s --delete`,
		ValidArgsFunction: completeModel(cobra.ShellCompDirectiveNoFileComp),
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return cobra.MinimumNArgs(1)(cmd, args)
		},
	}
	s := &serving{cmd: cmd, out: addFormat(cmd)}
	where, address := addWhere(cmd).withCheckpoint(), addListen(cmd, 8000)
	flags := cmd.Flags()
	flags.Lookup("on").Usage = "the `target` to serve on: local or k8s (default: this machine, wherever the run was)"
	flags.StringVar(&s.Name, "name", "", "the model's name for clients (default: the run's or the folder's)")
	flags.StringVar(&s.Engine, "engine", "", "vllm or transformers (default: vllm with a GPU)")
	flags.IntVar(&s.GPUs, "gpus", 0, "how many GPUs share the model (default: 1 where there are any)")
	flags.BoolVar(&s.ImageURLs, "allow-image-urls", false,
		"fetch images from the web addresses that clients name, even within this network")
	flags.BoolVar(&s.Sampler, "sampler", false, "sample for GRPO runs with vllm_mode: server, and load their adapters")
	folder := addFolderFlags(cmd)
	flags.StringVar(&folder.Base, "base", "", "the same as --base-model")
	s.addClusterFlags()
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args, s.Extra = args[:dash], args[dash:]
		}
		s.Subject, s.Others = args[0], args[1:]
		s.Base, s.TrustRemoteCode = folder.Base, folder.TrustRemoteCode
		s.Host, s.Port = address.host, address.port
		s.GPUsGiven = flags.Changed("gpus")
		s.Where = where.locator()
		if err := cmp.Or(s.Where.Check(), s.checkFlags(), s.Check()); err != nil {
			return badUsage(err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		if s.Where.OnKubernetes() {
			return s.onCluster(ctx)
		}
		return s.RunHere(ctx, func(e serve.Endpoint) error {
			if err := s.announce(e, e.Curl()); err != nil {
				return err
			}
			fmt.Fprintln(cmd.ErrOrStderr(), "\nCtrl-C stops the server.")
			return nil
		})
	}
	return cmd
}

// checkFlags refuses the cluster's flags for a local server, and the other way round.
func (s *serving) checkFlags() error {
	foreign, place := clusterFlags, "only with --on k8s"
	if s.Where.OnKubernetes() {
		foreign, place = []string{"host", "port", "sampler"}, "only on this machine"
	}
	for _, name := range foreign {
		if s.cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s works %s", name, place)
		}
	}
	return nil
}

func (s *serving) announce(e serve.Endpoint, commands ...string) error {
	return s.out.print(s.cmd, e, func(screen terminal.Screen) {
		fmt.Fprintf(screen, "Serving %s at %s\n\n", strings.Join(e.Models, " and "), e.URL)
		for _, line := range commands {
			fmt.Fprintln(screen, " ", line)
		}
	})
}
