package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/serve"
	"tutti.dev/tutti/internal/target/kube"
)

// stopPatience is how long a server gets to end its requests and free its devices.
const stopPatience = 20 * time.Second

// serving is one `tutti serve` command line.
type serving struct {
	cmd     *cobra.Command
	out     *format
	where   *where
	address *listenFlags
	serve.Options
	// subject is the argument: a run, a folder or a URI.
	subject, name, base string
	trust               bool
	cluster             clusterServing
}

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve NAME|FOLDER [-- VLLM-ARGUMENTS...]",
		Short: "Put a model behind an OpenAI-compatible API",
		Long: `Serve a run's model, or any transformers or PEFT folder. Clients ask for NAME to get the tuned model, and for
NAME-base to get the base model. The engine is vLLM where there is an NVIDIA GPU, and otherwise transformers' server.
TUTTI_API_KEY sets the key that clients must send; a --host beyond this machine needs one.

With --on k8s the server stays in the cluster until --delete: an InferenceService where KServe is installed,
and otherwise a Deployment. The model may then also be a pvc:// or s3:// URI.`,
		Example: `  tutti serve quickstart
  tutti serve saves/lora --name support --port 8080
  tutti serve gsm8k --on k8s --gpus 1
  tutti serve gsm8k --on k8s --delete`,
		ValidArgsFunction: completeRun(cobra.ShellCompDirectiveNoFileComp),
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
	}
	s := &serving{cmd: cmd, out: addFormat(cmd), where: addWhere(cmd), address: addListen(cmd, 8000)}
	flags := cmd.Flags()
	flags.Lookup("on").Usage = "the `target` to serve on: local or k8s (default: this machine, wherever the run was)"
	flags.StringVar(&s.name, "name", "", "the model's name for clients (default: the run's or the folder's)")
	flags.StringVar(&s.Engine, "engine", "", "vllm or transformers (default: vllm with a GPU)")
	flags.IntVar(&s.GPUs, "gpus", 0, "how many GPUs share the model (default: 1 where there are any)")
	flags.StringVar(&s.base, "base", "", "an adapter's base `model`, if it is not where the adapter says")
	flags.BoolVar(&s.trust, "trust-remote-code", false, "run Python code that the model brings")
	s.addClusterFlags()
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		s.subject, s.Extra = args[0], args[1:]
		if err := s.check(); err != nil {
			return badUsage(err)
		}
		if s.where.on == kube.Name {
			return s.onCluster()
		}
		return s.here()
	}
	return cmd
}

func (s *serving) check() error {
	if _, err := s.where.named(); err != nil {
		return err
	}
	foreign, place := clusterFlags, "only with --on k8s"
	if s.where.on == kube.Name {
		foreign, place = []string{"host", "port"}, "only on this machine"
	}
	for _, name := range foreign {
		if s.cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s works %s", name, place)
		}
	}
	key := os.Getenv(serve.KeyVariable)
	switch {
	case s.Engine != "" && s.Engine != serve.VLLM && s.Engine != serve.Transformers:
		return fmt.Errorf("--engine %s: expected vllm or transformers", s.Engine)
	case s.GPUs < 0 || s.GPUs > recipe.MaxProcs:
		return fmt.Errorf("--gpus must be from 0 to %d", recipe.MaxProcs)
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("%s may hold only ASCII without spaces, or no client could send it", serve.KeyVariable)
	case !serve.IsLoopback(s.address.host) && key == "":
		return fmt.Errorf("--host %s lets others use the model, so it needs a key: export %s=$(openssl rand -hex 24)", s.address.host, serve.KeyVariable)
	case s.name != "":
		return job.CheckName(s.name)
	}
	return nil
}

// isFolder tells a folder from a run. A run wins a bare name that both have, and ./NAME is always the folder.
func (s *serving) isFolder() bool {
	if job.CheckName(s.subject) != nil {
		return true
	}
	store, err := openStore()
	return recipe.HoldsModel(s.subject) && (err != nil || !store.Knows(s.subject))
}

func (s *serving) modelName() string {
	if job.CheckName(s.subject) == nil {
		return cmp.Or(s.name, s.subject)
	}
	path, _ := filepath.Abs(s.subject)
	return cmp.Or(s.name, job.NameFrom(filepath.Base(path)))
}

// withFlags lets the flags change what is known of the base model.
func (s *serving) withFlags(base recipe.Model) recipe.Model {
	if s.base != "" {
		if base = (recipe.Model{Name: s.base}); recipe.HoldsModel(s.base) {
			base.Name, _ = filepath.Abs(s.base)
		}
	}
	base.TrustRemoteCode = base.TrustRemoteCode || s.trust
	return base
}

// localModel looks at the model's files, and first fetches those of a run that is elsewhere.
func (s *serving) localModel(source *where) (serve.Model, error) {
	folder, base := s.subject, recipe.Model{}
	if strings.Contains(folder, "://") {
		return serve.Model{}, badUsage(fmt.Errorf("serve %s with --on k8s, or first copy it here with `tutti stage`", folder))
	} else if !s.isFolder() {
		r, err := source.model(s.cmd, s.subject, true)
		if err != nil {
			return serve.Model{}, err
		}
		folder, base = r.Output.ModelDir, r.Model
	}
	m, err := serve.OfFolder(s.modelName(), folder, s.withFlags(base))
	return m, badUsage(err)
}

// chooseEngine settles the engine, given how many GPUs there are by default, and whether vLLM can use them.
func (s *serving) chooseEngine(m serve.Model, gpus int, vllmRuns bool) error {
	if !s.cmd.Flags().Changed("gpus") {
		s.GPUs = gpus
		if s.Engine == serve.VLLM {
			s.GPUs = max(1, gpus)
		}
	}
	if s.Engine == "" {
		if s.Engine = serve.Transformers; s.GPUs > 0 && vllmRuns {
			s.Engine = serve.VLLM
		}
	}
	switch obstacle := m.Adapter.Obstacle(); {
	case s.Engine != serve.VLLM && (len(s.Extra) > 0 || s.GPUs > 1):
		return badUsage(errors.New("arguments after --, and more than one GPU, need --engine vllm"))
	case s.Engine == serve.VLLM && obstacle != "":
		name := s.subject
		if s.isFolder() {
			name = "RUN"
		}
		return badUsage(fmt.Errorf("vLLM cannot load this adapter, because %s.\nMake one model of it with `tutti export %s DIR --merge` and serve that, "+
			"or add --engine transformers, which merges as it loads", obstacle, name))
	}
	return nil
}

func (s *serving) announce(e serve.Endpoint, commands ...string) error {
	return s.out.print(s.cmd, e, func(screen display.Screen) {
		fmt.Fprintf(screen, "Serving %s at %s\n\n", strings.Join(e.Models, " and "), e.URL)
		for _, line := range commands {
			fmt.Fprintln(screen, " ", line)
		}
	})
}
