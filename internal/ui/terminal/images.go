package terminal

import (
	"cmp"
	"fmt"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
)

// Images follows an Example.
func (s Screen) Images(images []run.Image) {
	for i, image := range images {
		fmt.Fprintf(s, "image %d: %s, %d×%d pixels, %s\n", i+1, textfmt.Plain(cmp.Or(image.Path, "embedded")),
			image.Width, image.Height, plural(image.Tokens, "token"))
	}
	if len(images) > 0 {
		fmt.Fprintln(s)
	}
}
