package muster_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/muster-fleet/muster/"

// boundaries say what a package may not depend on, directly or not. A package of a service may use the rest of it.
var boundaries = []struct{ from, to, why string }{
	{`^services/`, `^services/`, "services share nothing but the bus"},
	{`^services/coordinator/internal/(core|threshold)$`, `nats-io|clockwork`, "the core does no I/O and reads no clock"},
	{`^services/coordinator`, `libvirt|^internal/backend/(salt|hypervisor)`, "the coordinator speaks to no backend"},
	{`^services/`, `nats-server|cobra|^internal/(app|testkit)`, "an executable links only what it needs"},
	{`^pkg/`, `^services/|nats-server|^internal/app`, "other programs import pkg"},
	{`^pkg/(api|action|plan|reclass)$`, `nats-io`, "plans and messages can be used without a bus"},
}

func TestImportsKeepToTheBoundaries(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	service := regexp.MustCompile(`^services/[^/]+`)
	for _, b := range boundaries {
		from, to, checked := regexp.MustCompile(b.from), regexp.MustCompile(b.to), 0
		for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
			pkg, deps, _ := strings.Cut(line, " ")
			if !from.MatchString(pkg) {
				continue
			}
			checked++
			for dep := range strings.FieldsSeq(deps) {
				own := service.MatchString(dep) && service.FindString(dep) == service.FindString(pkg)
				assert.False(t, to.MatchString(dep) && !own, "%s depends on %s, but %s", pkg, dep, b.why)
			}
		}
		assert.Positive(t, checked, "no package matches %s", b.from)
	}
}
