# `make dist` builds the archives, their SBOMs, the wheels, the chart and the checksums.
# The version is the one that Go stamps from the git tag.
version: 2
project_name: tutti
before:
  hooks:
    - helm package deploy --version {{ .Version }} --app-version {{ .Tag }} --destination .cache/charts
builds:
  - main: ./cmd/tutti
    env: [CGO_ENABLED=0]
    # An Intel Mac has no PyTorch, and its binary is for driving clusters.
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      post:
        - cmd: '"{{ .Env.UV }}" build --quiet --wheel --out-dir dist'
          env: ["GOOS={{ .Os }}", "GOARCH={{ .Arch }}", "TUTTI_WHEEL_BINARY={{ .Path }}"]
archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, docs/**/*, docs/*.md, examples/**/*, examples/*.yaml, examples/*.ipynb]
sboms:
  - artifacts: archive
    env: [SYFT_CHECK_FOR_APP_UPDATE=false]
    args: [$artifact, --output, spdx-json=$document]
checksum:
  name_template: checksums.txt
  extra_files:
    - glob: .cache/charts/tutti-{{ .Version }}.tgz
    - glob: dist/*.whl
changelog:
  disable: true
release:
  disable: true
