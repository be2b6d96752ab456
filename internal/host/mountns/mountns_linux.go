package mountns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func isolated() (*syscall.SysProcAttr, error) {
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		// Users other than root can mount only inside a user namespace, which maps their ids to themselves.
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return attributes, nil
}

func enter(view View, argv []string) error {
	// Capabilities belong to a thread.
	runtime.LockOSThread()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	b := builder{root: view.Stage}
	if err := b.build(view.Mounts); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(b.root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH)); err != nil {
		return fmt.Errorf("entering the view: %w", err)
	}
	if err := os.Chdir(view.Dir); err != nil || len(argv) == 0 {
		return err
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return err
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return unix.Exec(program, argv, os.Environ())
}

// builder assembles a new root. A mount needs a mount point, and making one must not touch the host, so a folder
// that lacks one is mirrored: replaced by a folder in memory that has all the original's entries mounted in it.
type builder struct {
	root    string
	volumes []string
}

func (b *builder) build(mounts []Mount) error {
	slices.SortStableFunc(mounts, func(x, y Mount) int { return len(x.Target) - len(y.Target) })
	lacking := []string{"/"}
	for _, m := range mounts {
		target := b.resolve(m.Target)
		if !b.inVolume(target) && !exists(target) {
			parent := filepath.Dir(target)
			for !exists(parent) {
				parent = filepath.Dir(parent)
			}
			lacking = append(lacking, parent)
		}
		b.volumes = append(b.volumes, target)
	}
	// Parents first, and all before any volume, because a mirror hides what was mounted below it.
	slices.Sort(lacking)
	for _, dir := range slices.Compact(lacking) {
		if err := b.mirror(dir); err != nil {
			return err
		}
	}
	var readOnly []string
	for i, m := range mounts {
		if err := mount(m.Source, b.root+b.volumes[i]); err != nil {
			return fmt.Errorf("mounting %s: %w", m.Target, err)
		}
		if m.ReadOnly {
			readOnly = append(readOnly, b.root+b.volumes[i])
		}
	}
	// Last, because a volume may need a mount point inside another.
	for _, path := range readOnly {
		var stat unix.Statfs_t
		if err := unix.Statfs(path, &stat); err != nil {
			return err
		}
		// A user namespace may not clear these.
		kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		if err := unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|kept, ""); err != nil {
			return fmt.Errorf("making %s read-only: %w", strings.TrimPrefix(path, b.root), err)
		}
	}
	return nil
}

func (b *builder) inVolume(path string) bool {
	return slices.ContainsFunc(b.volumes, func(v string) bool { return path == v || strings.HasPrefix(path, v+"/") })
}

// resolve follows the host's links, which would otherwise lead out of the new root.
func (b *builder) resolve(path string) string {
	resolved := "/"
	for step := range strings.SplitSeq(filepath.Clean(path), "/") {
		resolved = filepath.Join(resolved, step)
		if real, err := filepath.EvalSymlinks(resolved); err == nil && !b.inVolume(resolved) {
			resolved = real
		}
	}
	return resolved
}

func mount(source, target string) error {
	if !exists(target) {
		info, err := os.Stat(source)
		if err := mountPoint(target, err == nil && !info.IsDir()); err != nil {
			return err
		}
	}
	if source == "" {
		return unix.Mount("tmpfs", target, "tmpfs", 0, "mode=1777")
	}
	return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func (b *builder) mirror(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", b.root+dir, "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("covering %s: %w", dir, err)
	}
	if dir == "/" {
		// The new root lies under one of these entries, and must not be copied into itself.
		if err := unix.Mount("", b.root, "", unix.MS_UNBINDABLE, ""); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		host := filepath.Join(dir, entry.Name())
		if link, notLink := os.Readlink(host); notLink == nil {
			err = os.Symlink(link, b.root+host)
		} else if err = mountPoint(b.root+host, !entry.IsDir()); err == nil && host != b.root {
			err = unix.Mount(host, b.root+host, "", unix.MS_BIND|unix.MS_REC, "")
		}
		// An entry may have gone since it was listed.
		if err != nil && exists(host) {
			return fmt.Errorf("carrying over %s: %w", host, err)
		}
	}
	return nil
}

func mountPoint(path string, isFile bool) error {
	if !isFile {
		return os.MkdirAll(path, 0o755)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
