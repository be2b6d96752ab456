// Package spec reads the files and flags of `tutti run` into a checked description of what to run.
package spec

import (
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/target/manifest"
)

// Request is a `tutti run` command line. Zero values leave the choice to the files.
type Request struct {
	Files, ScriptArgs []string
	Name              string
	Nodes, Procs      int
	GPUs              *int
	Set, Volumes      []string
	Flags             []recipe.Flag
	// Include has patterns for files that go to a cluster with a script.
	Include []string
	// HubToken is nil to send the Hub's token only where it is needed.
	HubToken *bool
	// Trial goes into the recipe of a sweep's trial, as recipe.Provenance.Trial.
	Trial string
	// DryRun skips the checks that concern only this machine, or need the cluster.
	DryRun bool
}

// Spec is a run that has been read and checked. It has one of Recipe, Script and Manifests.
// Planning changes the recipe and the manifests, so a Spec serves one plan.
type Spec struct {
	// Without a Name, the run gets Stem, numbered until neither the target nor Taken knows it.
	Name, Stem string
	Taken      func(string) bool

	Recipe *recipe.Recipe
	Script string
	Args   []string
	// Tracking names the trackers that get what a Script logs.
	Tracking *recipe.Tracking
	// Code is what goes along with a Script to a cluster.
	Code      outbound.Code
	Manifests *manifest.Manifests
	// An Auxiliary runs in place of training, and Recipe then only says what its ranks need installed.
	Auxiliary *Auxiliary

	Placement recipe.Placement
	// Folders stand in for the volumes of manifests that run on this machine, as NAME=DIR.
	Folders []string
	// HubToken is as in Request.
	HubToken *bool
	Notices  []string
	// HostBytes and DiskBytes are the estimate of a recipe's memory on each node, and of its storage, or 0 without one.
	HostBytes, DiskBytes int64
	// DryRun uses the cluster where it answers, and does without where it does not.
	DryRun bool

	request Request
	target  recipe.Capabilities
}

// File is the first file of the command line, for problems that have no better place.
func (s Spec) File() string { return s.request.Files[0] }
