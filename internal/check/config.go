package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/storage/stage"
)

const configFile = "config.json"

// ModelConfig is the text of a model's config.json, from its folder, the Hugging Face cache or the Hub, in that order.
func ModelConfig(ctx context.Context, model recipe.Model) ([]byte, error) {
	return readConfig(ctx, model.Name, cmp.Or(model.Revision, "main"), stage.HubFromEnv())
}

func readConfig(ctx context.Context, name, revision string, hub stage.Hub) ([]byte, error) {
	if stage.IsURI(name) {
		return nil, errors.New("it is read only from a folder, or from the Hub")
	} else if filepath.IsAbs(name) {
		return os.ReadFile(filepath.Join(name, configFile))
	}
	cached := filepath.Join(hub.Cache, "models--"+strings.ReplaceAll(name, "/", "--"))
	commit, _ := os.ReadFile(filepath.Join(cached, "refs", revision))
	text, err := os.ReadFile(filepath.Join(cached, "snapshots", cmp.Or(strings.TrimSpace(string(commit)), revision),
		configFile))
	if err == nil {
		return text, nil
	} else if hub.Offline {
		return nil, errors.New("it is not cached, and HF_HUB_OFFLINE is set")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		hub.Endpoint+"/"+name+"/resolve/"+url.PathEscape(revision)+"/"+configFile, nil)
	if err != nil {
		return nil, err
	}
	if hub.Token != "" {
		request.Header.Set("Authorization", "Bearer "+hub.Token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the Hub cannot be reached: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the Hub answered %s; check the name, and HF_TOKEN if it is gated", response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, document.MaxSize))
}
