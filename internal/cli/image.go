package cli

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/image"
)

type imageFlags struct {
	tag, output, binary, arch string
	push, insecure            bool
}

func newImage() *cobra.Command {
	var f imageFlags
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Build the operator's container image, without Docker",
		Long: "Pack tutti into an image that holds nothing else, and write it to an archive or push it to a registry.\n\n" +
			"A push uses the credentials of `docker login` or `podman login`, and prints the image's name by digest.",
		Example: `  tutti image --output tutti.tar && kind load image-archive tutti.tar
  tutti image --tag registry.example.com/tutti:v1 --arch amd64 --push`,
		Args: flagsOnly,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.tag, "tag", "t", image.DefaultTag, "the image's name")
	flags.StringVar(&f.output, "output", "", "write the image to this tar file")
	flags.BoolVar(&f.push, "push", false, "push the image to the registry in its name")
	flags.BoolVar(&f.insecure, "insecure", false, "allow a registry without TLS")
	flags.StringVar(&f.arch, "arch", runtime.GOARCH, "the architecture of the cluster's nodes")
	flags.StringVar(&f.binary, "binary", "", "a static Linux build of tutti (default this program, or one built from its source)")
	return cmd
}

func (f *imageFlags) check() error {
	if _, ok := image.Machines[f.arch]; !ok {
		return fmt.Errorf("--arch %q is not one of %s", f.arch, strings.Join(slices.Sorted(maps.Keys(image.Machines)), ", "))
	}
	if f.output == "" && !f.push {
		return errors.New("say where the image goes: --output FILE, or --push with --tag")
	}
	if f.push && f.tag == image.DefaultTag {
		return errors.New("--push needs a --tag that names your registry, such as registry.example.com/tutti:v1")
	}
	return nil
}

func (f *imageFlags) run(cmd *cobra.Command) error {
	tag, err := image.ParseTag(f.tag, f.insecure)
	if err := errors.Join(err, f.check()); err != nil {
		return badUsage(err)
	}
	var binary []byte
	if f.binary != "" {
		binary, err = image.ReadBinary(f.binary, f.arch)
		err = badUsage(err)
	} else {
		binary, err = image.Binary(cmd.Context(), f.arch, cmd.ErrOrStderr())
	}
	if err != nil {
		return err
	}
	packed, err := image.New(tag, binary, f.arch)
	if err != nil {
		return err
	}
	name := f.tag
	if f.output != "" {
		err = packed.Save(f.output)
	}
	if f.push && err == nil {
		name, err = packed.Push(cmd.Context())
	}
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), name)
	}
	return err
}
