package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/serve"
	"tutti.dev/tutti/internal/stage"
)

const noKServe = "off"

var clusterFlags = []string{"kserve", "expose", "image", "memory", "s3-secret", "claim", "timeout", "dry-run", "delete"}

// clusterServing holds those flags.
type clusterServing struct {
	mode, image, memory, s3Secret, claim string
	expose, dryRun, remove               bool
	timeout                              time.Duration
	// uploads pairs folders of this machine with their URIs.
	uploads [][2]string
}

func (s *serving) addClusterFlags() {
	c, flags := &s.cluster, s.cmd.Flags()
	flags.StringVar(&c.mode, "kserve", "", "KServe's deployment `mode`: "+strings.Join(serve.Modes, ", ")+", or off (default: Standard where it is installed)")
	flags.BoolVar(&c.expose, "expose", false, "have KServe make a route from outside the cluster")
	flags.StringVar(&c.image, "image", "", "the server's image (default: vLLM's, or for transformers the run's)")
	flags.StringVar(&c.memory, "memory", "", "the pod's memory, such as 32Gi (default: the run's)")
	flags.StringVar(&c.s3Secret, "s3-secret", "", "a Secret with the bucket's credentials, as `NAME[/KEY]` (default: the run's, or AWS_*)")
	flags.StringVar(&c.claim, "claim", "tutti", "the claim to which a model of this machine is copied")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Minute, "how long to wait for the server")
	flags.BoolVar(&c.dryRun, "dry-run", false, "print the manifests, and apply nothing")
	flags.BoolVar(&c.remove, "delete", false, "take the server down")
	s.cmd.MarkFlagsMutuallyExclusive("dry-run", "delete")
}

func (s *serving) onCluster() error {
	ctx, stop := interruptible(s.cmd)
	defer stop()
	c, err := s.where.clusterOf(s.subject)
	if errors.Is(err, cluster.ErrNone) && s.cluster.dryRun {
		if s.cluster.mode == "" {
			stderr(s.cmd).Notice("no cluster is configured, so KServe is used only with --kserve")
		}
	} else if err != nil {
		return err
	}
	if s.cluster.remove {
		if err = serve.Remove(ctx, c, s.modelName()); err == nil {
			fmt.Fprintf(s.cmd.ErrOrStderr(), "%s is no longer served. Its model stays.\n", s.modelName())
		}
		return err
	}
	order, err := s.order(ctx, c)
	if err != nil {
		return err
	} else if s.cluster.dryRun {
		return s.printOrder(order)
	} else if err := s.upload(ctx); err != nil {
		return err
	} else if err := order.Apply(ctx, c); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.cluster.timeout)
	defer cancel()
	endpoint, commands, err := order.Await(ctx, c, func(why string) { fmt.Fprintln(s.cmd.ErrOrStderr(), "Waiting:", display.Plain(why)) })
	down := fmt.Sprintf("`tutti serve %s --on k8s -n %s --delete` takes it down.", order.Model.Name, order.Namespace)
	if err != nil {
		return fmt.Errorf("%w\nThe cluster keeps trying; %s", err, down)
	}
	defer fmt.Fprintln(s.cmd.ErrOrStderr(), "\n"+down)
	return s.announce(endpoint, commands...)
}

func (s *serving) printOrder(order *serve.Order) error {
	objects, err := order.Objects()
	if err != nil {
		return badUsage(err)
	}
	var printable []any
	for _, object := range objects {
		printable = append(printable, object)
	}
	stderr(s.cmd).Notice(order.SecretNotice())
	for _, u := range s.cluster.uploads {
		stderr(s.cmd).Notice("nothing is uploaded; first run: tutti stage " + display.Quote(u[0]) + " " + display.Quote(u[1]))
	}
	return s.where.printObjects(s.out, printable)
}

// order works out the server. c is nil for a dry run without a cluster.
func (s *serving) order(ctx context.Context, c *cluster.Cluster) (*serve.Order, error) {
	flags, order := s.cluster, &serve.Order{Expose: s.cluster.expose, Secrets: map[string]string{}}
	if flags.mode != "" && flags.mode != noKServe && !slices.Contains(serve.Modes, flags.mode) {
		return nil, badUsage(fmt.Errorf("--kserve %s: expected %s or %s", flags.mode, strings.Join(serve.Modes, ", "), noKServe))
	}
	for _, name := range []string{serve.KeyVariable, "HF_TOKEN"} {
		if value := os.Getenv(name); value != "" {
			order.Secrets[name] = value
		}
	}
	if c != nil {
		order.Namespace = c.Address.Namespace
	}
	model, heritage, err := s.clusterModel(ctx, c)
	if err != nil {
		return nil, err
	}
	model.Folder, model.Base.Name = strings.TrimRight(model.Folder, "/"), strings.TrimRight(model.Base.Name, "/")
	order.Model, order.Surroundings = model, heritage.Surroundings
	if err := s.chooseForm(c, order, min(1, heritage.GPUs)); err != nil {
		return nil, err
	}
	if container := &order.Pod.Containers[0]; s.Engine == serve.VLLM {
		container.Image = cmp.Or(flags.image, serve.VLLMImage(order.GPUResource))
	} else {
		container.Image = cmp.Or(flags.image, container.Image)
	}
	if amount, err := resource.ParseQuantity(flags.memory); err == nil && amount.Sign() > 0 {
		order.Reserve(corev1.ResourceMemory, amount)
	} else if flags.memory != "" {
		return nil, badUsage(fmt.Errorf("--memory %s: expected an amount such as 32Gi", flags.memory))
	}
	bucket := job.IsBucket(model.Folder) || job.IsBucket(model.Base.Name)
	if heritage.S3Secret = cmp.Or(flags.s3Secret, heritage.S3Secret); bucket {
		order.S3, err = stage.CredentialsFromEnv()
	}
	if err == nil && c != nil {
		err = order.TakeSecrets(ctx, c, heritage, bucket)
	}
	return order, err
}

// chooseForm decides between KServe, which always has vLLM, and a Deployment.
func (s *serving) chooseForm(c *cluster.Cluster, order *serve.Order, gpus int) error {
	order.Mode = s.cluster.mode
	onCPU := s.Engine == serve.Transformers || s.Engine == "" && s.cmd.Flags().Changed("gpus") && s.GPUs == 0
	if order.Mode == "" && !onCPU && c != nil {
		if installed, err := serve.HasKServe(c); err != nil {
			return err
		} else if installed {
			order.Mode = serve.Modes[0]
		}
	}
	switch {
	case order.Mode == noKServe || order.Mode == "":
		if order.Mode = ""; order.Expose {
			return badUsage(errors.New("--expose needs KServe; without it, point an Ingress or a Route at the Service, which asks for the key too"))
		}
	case onCPU:
		return badUsage(errors.New("--kserve serves with vLLM on GPUs; leave it out to get a Deployment"))
	default:
		s.Engine = serve.VLLM
	}
	err := s.chooseEngine(order.Model, gpus, true)
	order.Options = s.Options
	return err
}
