package local

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/host/mountns"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/trainer"
)

// Entries of a run's scratch folder, besides one for each replica.
const (
	shimFolder  = "bin"
	stageFolder = "root"
	hostsFile   = "hosts"
)

const sharedMemory = "/dev/shm"

// volumeFolder returns the folder that stands for a volume.
func (p *plan) volumeFolder(v corev1.Volume, replica, at string) string {
	if folder, ok := p.record.Folders[v.Name]; ok {
		return folder
	}
	switch {
	case v.PersistentVolumeClaim != nil:
		claim := v.PersistentVolumeClaim.ClaimName
		if !filepath.IsLocal(claim) {
			p.fault(at, "%q is not a claim's name", claim)
		}
		return cmp.Or(p.record.Folders[claim], p.store.ClaimDir(claim))
	case v.HostPath != nil:
		if _, err := os.Stat(v.HostPath.Path); err != nil {
			p.fault(at, "the hostPath %s does not exist here; name a folder with --volume %s=DIR",
				v.HostPath.Path, v.Name)
		}
		return v.HostPath.Path
	case v.ConfigMap != nil:
		p.configFiles(v.ConfigMap, at)
	case v.EmptyDir != nil,
		v.Ephemeral != nil,
		v.VolumeSource == corev1.VolumeSource{},
		v.Secret != nil && ptr.Deref(v.Secret.Optional, false):
	default:
		p.fault(at, "the volume %s exists only on a cluster; name a folder for it with --volume %[1]s=DIR", v.Name)
	}
	if !filepath.IsLocal(v.Name) {
		p.fault(at, "%q is not a volume's name", v.Name)
	}
	return filepath.Join(p.scratch, replica, "volumes", v.Name)
}

// configFiles returns a ConfigMap volume's files by path.
func (p *plan) configFiles(source *corev1.ConfigMapVolumeSource, at string) map[string][]byte {
	config := p.configMap(source.Name, source.Optional, at)
	if config == nil {
		return nil
	}
	all := map[string][]byte{}
	maps.Copy(all, config.BinaryData)
	for key, text := range config.Data {
		all[key] = []byte(text)
	}
	if len(source.Items) == 0 {
		return all
	}
	chosen := map[string][]byte{}
	for _, item := range source.Items {
		if content, ok := all[item.Key]; !filepath.IsLocal(item.Path) {
			p.fault(at, "the item's path %q leaves the volume", item.Path)
		} else if ok {
			chosen[item.Path] = content
		} else if !ptr.Deref(source.Optional, false) {
			p.fault(at, "the ConfigMap %s has no key %s", source.Name, item.Key)
		}
	}
	return chosen
}

func (p *plan) mounts(r gang.Replica, c corev1.Container, at string) []mountns.Mount {
	var mounts []mountns.Mount
	volumes := p.podSpec(r.Role).Volumes
	for i, m := range c.VolumeMounts {
		at, target := fmt.Sprintf("%s.volumeMounts[%d]", at, i), filepath.Join("/", m.MountPath)
		index := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		switch {
		case index < 0:
			p.fault(at, "there is no volume named %s", m.Name)
		case target == "/" || m.SubPathExpr != "" || m.SubPath != "" && !filepath.IsLocal(m.SubPath):
			p.fault(at, "expected a mountPath below /, and at most a plain subPath inside the volume")
		case target == sharedMemory:
			// The host's is large already, and ranks of different replicas may share memory through it.
		default:
			volume := volumes[index]
			folder := p.volumeFolder(volume, r.Name,
				fmt.Sprintf("spec.pytorchReplicaSpecs.%s.template.spec.volumes[%d]", r.Role, index))
			readOnly := m.ReadOnly || volume.ConfigMap != nil ||
				volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ReadOnly
			mounts = append(mounts,
				mountns.Mount{Source: filepath.Join(folder, m.SubPath), Target: target, ReadOnly: readOnly})
		}
	}
	return mounts
}

// rewriter replaces mount paths by the folders that stand for them, wherever a path starts with one.
func (p *plan) rewriter(mounts []mountns.Mount) func(string) string {
	sources := map[string]string{}
	for _, m := range mounts {
		sources[m.Target] = m.Source
	}
	if p.record.Script != "" {
		sources[job.ScriptPath(p.record.Script)] = p.record.Script
	}
	return func(text string) string {
		return pathLike.ReplaceAllStringFunc(text, func(path string) string {
			for prefix := path; path[0] == '/' && prefix != ""; prefix = prefix[:strings.LastIndex(prefix, "/")] {
				if source, ok := sources[prefix]; ok {
					return source + path[len(prefix):]
				}
			}
			return path
		})
	}
}

var pathLike = regexp.MustCompile(`[-\w./~]+`)

// prepare makes the files that all replicas share.
func (p *plan) prepare() error {
	errs := []error{os.RemoveAll(p.scratch)}
	for _, folder := range []string{shimFolder, stageFolder} {
		errs = append(errs, os.MkdirAll(filepath.Join(p.scratch, folder), 0o755))
	}
	// Any interpreter then has the commands that manifests call, even if no script was installed beside it.
	python := "exec '" + strings.ReplaceAll(p.env.python, "'", `'\''`) + "'"
	torchrun := python + ` -P "$0.py"`
	errs = append(errs, p.prepareScript(),
		os.WriteFile(filepath.Join(p.scratch, shimFolder, "torchrun.py"), []byte(trainer.Torchrun), 0o644))
	for name, command := range map[string]string{"python": python, "python3": python, "torchrun": torchrun} {
		errs = append(errs,
			os.WriteFile(filepath.Join(p.scratch, shimFolder, name), []byte("#!/bin/sh\n"+command+" \"$@\"\n"), 0o755))
	}
	// Manifests spell out the replicas' host names.
	hosts, _ := os.ReadFile("/etc/hosts")
	for _, r := range gang.Replicas(p.job) {
		hosts = fmt.Appendf(hosts, "\n%s %s\n", loopback, r.Name)
	}
	return errors.Join(append(errs, os.WriteFile(filepath.Join(p.scratch, hostsFile), hosts, 0o644))...)
}

// prepareVolumes gives a replica fresh volumes, as a new pod has.
func (p *plan) prepareVolumes(r gang.Replica) error {
	errs := []error{os.RemoveAll(filepath.Join(p.scratch, r.Name))}
	for _, v := range p.podSpec(r.Role).Volumes {
		if _, mapped := p.record.Folders[v.Name]; v.ConfigMap == nil || mapped {
			continue
		}
		mode := os.FileMode(*cmp.Or(v.ConfigMap.DefaultMode, new(int32(0o644)))) & os.ModePerm
		for name, content := range p.configFiles(v.ConfigMap, "") {
			path := filepath.Join(p.volumeFolder(v, r.Name, ""), name)
			errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, mode|0o400))
		}
	}
	for role, c := range kubejob.Containers(p.job) {
		if role != r.Role {
			continue
		}
		for _, m := range p.mounts(r, *c, "") {
			if _, err := os.Stat(m.Source); err != nil {
				errs = append(errs, os.MkdirAll(m.Source, 0o755))
			}
		}
	}
	return errors.Join(errs...)
}
