package recipe

import "os"

func locateImages(d *Draft) {
	if d.Data.MediaDir == "" {
		return
	}
	path := d.Find(d.Data.MediaDir)
	if path == "" {
		d.FailMissing("media_dir", d.Data.MediaDir)
	} else if info, err := os.Stat(path); err == nil && !info.IsDir() {
		d.Fail("media_dir", "%s is not a folder", path)
	}
	d.Data.MediaDir = path
}
