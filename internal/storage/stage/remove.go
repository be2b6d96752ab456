package stage

import (
	"context"
	"errors"
	"path"

	"github.com/minio/minio-go/v7"
)

// Remove deletes one file of a folder in a bucket or on a claim, if it is there.
func Remove(ctx context.Context, store Store, name string) (err error) {
	err = failf(ErrInvalid, "nothing can be removed from %s", store)
	switch s := store.(type) {
	case *bucket:
		key := s.key(name)
		err = s.call(ctx, transferTries, key, func() error {
			return s.client().RemoveObject(ctx, s.name, key, minio.RemoveObjectOptions{})
		})
	case *folder:
		if claim, ok := s.disk.(*remoteDisk); ok {
			_, err = claim.call(ctx, request{Op: "remove", Path: path.Join(s.path, path.Join("/", name))}, nil, nil)
		}
	}
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
