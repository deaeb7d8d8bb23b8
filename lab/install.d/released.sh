#!/usr/bin/env bash
# Builds the released version of muster from this repository's history, into $TOOLS/released-COMMIT/bin.
set -euo pipefail

commit=05065fd321eef5517d378f0f55e4553cf3b578ed # also in lab/musterlab/released.go
dir=${TOOLS:?set TOOLS to the directory for the tools}/released-${commit:0:7}
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[[ -d $dir/bin ]] && exit

if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null; then
	echo "lab: this checkout lacks the released commit ${commit:0:7}, so the upgrade tests and some benchmarks cannot run." >&2
	echo "lab: in a shallow clone, run 'git fetch --unshallow'. Instead of an export, use a clone. Then install again." >&2
	exit
fi

mkdir -p "$dir"
git -C "$root" archive "$commit" | tar -x -C "$dir"
cd "$dir"
# With the flags of `make build`, the dependencies come from Go's build cache. bin/ appears only once it is complete.
GOWORK=$dir/go.work CGO_ENABLED=0 go build -buildvcs=false -o bin.partial/ ./cmd/... ./services/...
mv bin.partial bin
