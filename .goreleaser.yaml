# `make dist` builds the archives. The version is the one that Go stamps from the git tag.
version: 2
project_name: tutti
builds:
  - main: ./cmd/tutti
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, docs/**/*, docs/*.md, examples/**/*, examples/*.yaml]
changelog:
  disable: true
release:
  disable: true
