package push

import (
	"context"
	"errors"

	"tutti.dev/tutti/internal/modelcar"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
)

type image struct {
	Config
	car *modelcar.Builder
}

func (c Config) openImage(ctx context.Context) (destination, error) {
	car, err := modelcar.NewBuilder(ctx, c.Destination, modelcar.Options{Base: c.BaseImage, Arch: c.Arch, Insecure: c.Insecure})
	return image{c, car}, target.AsMistake(err)
}

func (i image) send(ctx context.Context, files []stage.LocalFile) (uri, digest string, err error) {
	bar := stage.NewBar(i.Where.Screen, "Pushing")
	defer bar.Clear()
	uri, digest, err = i.car.Push(ctx, files, i.Overwrite, bar.Show)
	if errors.Is(err, modelcar.ErrTaken) {
		err = target.Mistakef("%v; choose another tag, or add --overwrite", err)
	}
	return uri, digest, err
}
