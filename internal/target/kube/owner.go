package kube

import (
	"context"
	"encoding/json"
	"path"

	"tutti.dev/tutti/internal/storage/stage"
)

// isOutputTaken reports whether another run has begun in this one's output folder, which is on the claim of its state
// (trainer/tutti_trainer/checkpoint/output_folder.py).
func isOutputTaken(ctx context.Context, session *stage.Session, stateURI, outputURI string) bool {
	runIn := func(uri, file string) string {
		var note struct{ Run string }
		_, folder, _ := stage.ParseClaim(uri)
		text, _ := session.ReadFile(ctx, path.Join(folder, file))
		_ = json.Unmarshal(text, &note)
		return note.Run
	}
	owner, own := runIn(outputURI, ".tutti-owner"), runIn(stateURI, "begun-0")
	return owner != "" && own != "" && owner != own
}
