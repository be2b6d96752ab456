package stage

import (
	"context"
	"path"
)

// LocalFiles is Local for a folder of which only these files count. Nothing else in it is looked at.
func LocalFiles(dir string, names []string) Store {
	return &folder{disk: listedDisk{names: names}, path: dir}
}

type listedDisk struct {
	localDisk
	names []string
}

func (d listedDisk) walk(ctx context.Context, top string) (files []Entry, _ error) {
	for _, name := range d.names {
		entry, err := d.stat(ctx, path.Join(top, name))
		if err != nil {
			return nil, err
		}
		entry.Name = name
		files = append(files, entry)
	}
	return files, nil
}
