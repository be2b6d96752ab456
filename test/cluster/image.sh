# Builds images from this machine's own programs, since there is no registry.
# shellcheck shell=bash

# add ROOT PROGRAM... copies programs and the libraries that they load.
add() {
  local program
  mkdir -p "$1/usr/bin"
  ln -s usr/bin "$1/bin"
  for program in "${@:2}"; do cp "$(PATH=/usr/bin:/bin type -P "$program")" "$1/usr/bin"; done
  { ldd "$1"/usr/bin/* 2>/dev/null || true; } | awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
    sort -u | xargs --no-run-if-empty cp --parents --target-directory "$1"
}

# pack DIR NAME CONFIG turns DIR/root into the one-layer image DIR.tar.
pack() {
  tar -C "$1/root" -cf "$1/layer.tar" .
  jq -n --arg layer "sha256:$(sha256sum <"$1/layer.tar" | cut -d' ' -f1)" --arg arch "$(dpkg --print-architecture)" \
    --argjson config "$3" '{os: "linux", architecture: $arch, $config, history: [{}],
      rootfs: {type: "layers", diff_ids: [$layer]}}' >"$1/config.json"
  jq -n --arg name "$2" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$1/manifest.json"
  tar -C "$1" -cf "$1.tar" manifest.json config.json layer.tar
  rm -r "$1"
}

# load_controller NAME FOLDER puts the controller that fetch built there on the nodes, unless they have it.
load_controller() {
  [[ ! -e $1.loaded ]] || return 0
  rm -rf "$1"
  add "$1/root" "$2/controller"
  ln -s usr/bin/controller "$1/root/manager"
  mkdir -m 1777 "$1/root/tmp"
  pack "$1" "localhost/tutti-test/$1:1" '{"User": "65532", "Entrypoint": ["/manager"]}'
  "$here/load" "$1.tar"
  mv "$1.tar" "$1.loaded"
}
