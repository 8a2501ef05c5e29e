#!/bin/sh
# Builds the agent image. Needs Docker and any Python 3.
set -eu

usage() {
  cat <<'END'
usage: ./build.sh [--full] [TAG]

Builds the agent image as TAG (default: mercury-agent:python).

  --full         add Chromium, compilers, Go, poppler, pandoc, ImageMagick, ffmpeg
  BASE_IMAGE     Debian 12 or 13 with Node 22.19 or later (default: node:22-trixie-slim)
  BUILD_NETWORK  the network of the build's steps, such as host
  PI_RUNTIME     bun, to compile pi (default), or node
END
}

fail() {
  echo "build.sh: $2" >&2
  exit "$1"
}

full=false
tag=
for argument in "$@"; do
  case $argument in
    --full) full=true ;;
    -h | --help) usage && exit ;;
    -*) fail 2 "$argument is not an option. See ./build.sh --help." ;;
    *)
      [ -z "$tag" ] || fail 2 "give one tag, not both $tag and $argument."
      tag=$argument
      ;;
  esac
done
tag=${tag:-mercury-agent:python}
case ${PI_RUNTIME:=bun} in
  bun | node) ;;
  *) fail 2 "PI_RUNTIME is $PI_RUNTIME. Set it to bun or node." ;;
esac

for program in docker python3; do
  command -v $program >/dev/null || fail 1 "$program is not on the PATH. Install it."
done
docker version >/dev/null || fail 1 "no Docker engine answers. Start one, or set DOCKER_HOST."

cd "$(dirname "$0")"
version=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' agent_entry/__init__.py)
files_label=$(python3 -I agent_entry/cli/image/manifest.py)
commit=unknown
# Without this test, a copy inside some other repository would take that one's commit.
if [ -e .git ] && head=$(git rev-parse --short=12 HEAD 2>/dev/null); then
  edits=$(git --no-optional-locks status --porcelain -- agent_entry container)
  commit=$head${edits:+.dirty}
fi

docker build --file container/Dockerfile --tag "$tag" \
  ${BUILD_NETWORK:+--network "$BUILD_NETWORK"} \
  ${BASE_IMAGE:+--build-arg "BASE_IMAGE=$BASE_IMAGE"} \
  --build-arg "PI_RUNTIME=$PI_RUNTIME" \
  --build-arg "FULL=$full" \
  --build-arg "COMMIT=$commit" \
  --label "org.opencontainers.image.version=$version" \
  --label "org.opencontainers.image.revision=$commit" \
  --label "$files_label" \
  .

cat <<END

Built $tag.
  Prove it:  agent-entry verify $tag
  Use it:    set MERCURY_AGENT_IMAGE=$tag and restart the host
END
