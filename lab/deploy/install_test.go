package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/labtest"
)

// goInstall is a script that runs `go install` on the working tree. It first commits the tree to the branch main of a
// new repository, because the checkout may be shallow or have no such branch. An overlay mount keeps that temporary
// commit out of the module cache. The overlay does not change the dependencies' paths, so Go can reuse their cached
// builds.
const goInstall = `
git init --quiet --bare --initial-branch main "$WORK/muster.git"
publish() { git --git-dir "$WORK/muster.git" --work-tree . -c user.name=lab -c user.email=lab@muster.invalid "$@"; }
git ls-files -z --cached --others --exclude-standard | publish update-index --add --remove -z --stdin
publish update-ref refs/heads/main "$(publish commit-tree --no-gpg-sign -m lab "$(publish write-tree)")"

cd "$WORK"
mkdir upper work
cache=$(go env GOMODCACHE)
mount -t overlay -o "lowerdir=$cache,upperdir=$WORK/upper,workdir=$WORK/work" cache "$cache"
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$WORK/muster.git.insteadOf" GIT_CONFIG_VALUE_0="https://$MODULE"
GOPRIVATE=$MODULE GOBIN=$WORK go install "$MODULE/cmd/muster@main"
`

func TestGoInstall(t *testing.T) {
	t.Parallel()
	work := t.TempDir()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", goInstall)
	cmd.Dir = labtest.Root()
	cmd.Env = append(os.Environ(), "WORK="+work, "MODULE=github.com/muster-fleet/muster", "CGO_ENABLED=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	run(t, labtest.WithNetwork(t, cmd))
	commit := run(t, exec.Command("git", "--git-dir", filepath.Join(work, "muster.git"), "rev-parse", "main"))

	m := boot(t)
	m.copy(filepath.Join(work, "muster"))
	assert.Regexp(t, `^muster version v0\.0\.0-\d{14}-`+commit[:12]+` \(`, m.run("/root/muster version"))
	m.tryOut("/root/muster")
	m.rollOut("/root/muster")
}
