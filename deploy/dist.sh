#!/usr/bin/env bash
# What `make dist` runs: dist.sh DIRECTORY ARCH...
set -euo pipefail
shopt -s failglob

mkdir -p "$1"
dist=$(realpath "$1")
shift
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Without the workspace, the dependencies are those that `go install` takes.
export GOWORK=off CGO_ENABLED=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for arch in "$@"; do
	export ARCH=$arch PROGRAMS=$work/linux_$arch
	GOOS=linux GOARCH=$arch go build $DIST_FLAGS -buildvcs=true -ldflags '-s -w' -o "$PROGRAMS/" ./cmd/... ./services/...

	VERSION=$(go version -m "$PROGRAMS/muster" | awk '$1 == "mod" { print $3 }')
	if [[ $VERSION != v* ]]; then
		echo "make dist takes the version from git, so it needs a clone, not an export or a worktree" >&2
		exit 1
	fi
	# Files carry the commit's time, so that building it again gives the same bytes.
	SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
	export VERSION SOURCE_DATE_EPOCH

	sed "s/@COMPRESSION@/$COMPRESSION/" deploy/debian/nfpm.yaml |
		$NFPM package --config - --packager deb --target "$work/muster_${VERSION#v}_$arch.deb" >/dev/null
done
(cd "$work" && sha256sum muster_*.deb linux_*/* >SHA256SUMS)

# The last build's files go, by its own list, and nothing else in the directory does.
cd "$dist"
if [[ -f SHA256SUMS ]]; then
	awk '$2 ~ /^(linux_[a-z0-9]+\/)?muster[^\/]*$/ { print $2 }' SHA256SUMS | xargs rm -f
fi
cp -r "$work"/* .
echo "muster $VERSION is in $dist"
