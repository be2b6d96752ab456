package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/serve"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube"
	"tutti.dev/tutti/internal/web"
)

func newUI() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Watch and compare runs in a browser",
		Long: `Serve a web page with the runs that "tutti ls" lists: curves, logs, restarts, settings, and the answers of a served model.
With a --host beyond this machine, the printed address carries a token without which the page refuses.`,
		Example: "  tutti ui\n  tutti ui --on k8s -n team-a",
		Args:    cobra.NoArgs,
	}
	out, where, address := addFormat(cmd), addWhere(cmd), addListen(cmd, 7878)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := where.named(); err != nil {
			return err
		}
		listener, err := address.listen()
		if err != nil {
			return err
		}
		url, token := serve.Origin(address.host, address.port)+"/", ""
		if !serve.IsLoopback(address.host) {
			if name, err := os.Hostname(); err == nil && net.ParseIP(address.host).IsUnspecified() {
				url = "http://" + net.JoinHostPort(name, strconv.Itoa(address.port)) + "/"
			}
			token = rand.Text()
			url += "?token=" + token
		}
		server := &http.Server{Handler: web.Handler(pageSource{where}, token), ReadHeaderTimeout: time.Minute}
		ctx, stop := interruptible(cmd)
		defer stop()
		context.AfterFunc(ctx, func() { server.Close() })
		if err := out.print(cmd, map[string]string{"url": url}, func(s display.Screen) { fmt.Fprintln(s, url) }); err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "Open that address. Ctrl-C stops the page, and no run.")
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}
	return cmd
}

// pageSource gives the page the runs that the flags name.
type pageSource struct{ where *where }

func (p pageSource) List(ctx context.Context) ([]run.Status, error) { return p.where.list(ctx) }

// on is for a name that two targets have.
func (p pageSource) on(target string) *where {
	w := *p.where
	w.on = target
	return &w
}

func (p pageSource) Open(ctx context.Context, target, name string) (target.Run, error) {
	return p.on(target).open(ctx, name)
}

// Endpoint prefers a server on this machine, which can serve a run of any target.
func (p pageSource) Endpoint(ctx context.Context, target, name string) (serve.Endpoint, error) {
	store, err := openStore()
	if err != nil {
		return serve.Endpoint{}, err
	}
	endpoint, err := serve.BoardIn(store.Home).Find(name)
	if err == nil || target != kube.Name {
		return endpoint, err
	}
	there, err := p.where.clusterOf(name)
	if err != nil {
		return endpoint, err
	}
	return serve.Find(ctx, there, name)
}
