package stage

import (
	"context"
	"errors"
)

// IsPublic reports whether a model or a data set can be downloaded without a token. It sends none.
func (h Hub) IsPublic(ctx context.Context, id string, dataset bool) (bool, error) {
	if h.Offline {
		return false, failf(ErrUnreachable, "HF_HUB_OFFLINE is set")
	}
	r := &repository{fetcher: newFetcher(h.Endpoint, ""), kind: "models", id: id}
	if dataset {
		r.kind = "datasets"
	}
	// A gated repository shows its listing and its card to all, so this asks for another file.
	response, err := r.get(ctx, r.page()+"/resolve/main/config.json", "")
	if err == nil {
		return true, response.Body.Close()
	}
	if answer, _ := errors.AsType[refusal](err); answer.code == "EntryNotFound" {
		// Gated is false, "auto" or "manual".
		var info struct{ Gated any }
		if _, err = r.ask(ctx, r.home+"/api/"+r.kind+"/"+id, &info); err == nil {
			return info.Gated == nil || info.Gated == false, nil
		}
	}
	if errors.Is(err, ErrDenied) || errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return false, err
}
