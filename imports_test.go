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

const (
	// basics are the layers that every other layer may import.
	basics = `internal/(text|process)/`
	// declarations are the workers' spec packages, and the catalogue that lists them.
	declarations = `services$|services/[^/]+/spec$`
)

// layers says which of muster's own packages a package may import. The first entry that matches a package applies.
// A package in a worker's folder may also import the rest of that folder.
var layers = []struct{ from, mayImport string }{
	{`(cmd|tools|internal/app|internal/testkit)/`, ``},
	{`(deploy|examples)?$`, `$`},
	{`internal/text/`, `internal/text/`},
	{`internal/process/`, `internal/process/`},
	{`internal/backend/`, basics + `|internal/backend/|pkg/api`},
	{`internal/wire/`, basics + `|internal/wire/|pkg/api`},
	{`internal/natsserver/`, basics + `|internal/(natsserver|wire)/|pkg/(api|action|bus)|deploy`},
	{`internal/model/`, basics + `|internal/model/|pkg/(api|action|plan)|` + declarations},
	{`internal/service/`, basics + `|internal/(service|wire)/|pkg/`},
	{`pkg/reclass`, `internal/model/reclass`},
	{`pkg/worker/workertest`, `pkg/|internal/(testkit|wire)/`},
	{`pkg/`, basics + `|internal/(service|wire)/|pkg/`},
	{`services$`, `pkg/action|` + declarations},
	{`services/[^/]+/spec$`, basics + `|pkg/(api|action)|internal/model/(classmap|modeltext)`},
	{`services/[^/]+/cmd/`, `pkg/worker|internal/service/daemon|services$`},
	{`services/(coordinator|dashboard|notifier)`, basics + `|internal/(service|wire)/|pkg/`},
	{`services/`, basics + `|internal/(backend|model|service|wire)/|pkg/`},
}

// links says what a package may not depend on, directly or through other packages.
var links = []struct{ from, to, why string }{
	{`services/coordinator/internal/(core|threshold)$`, `nats-io|clockwork`, "the core does no I/O and reads no clock"},
	{`services/coordinator`, `^internal/backend/|libvirt|k8s\.io`, "the coordinator links no backend"},
	{`services/.*/cmd/`, `nats-server|cobra|/standin$|(maas|salt|virt)sim$`, "an executable links only what it needs"},
	{`tools/reference$`, `^internal/app/builtin$`, "it writes that package, which may be out of date"},
	{`pkg/(api|action|plan|reclass)$|` + declarations, `nats-io`, "plans and messages can be used without a bus"},
}

// list returns a field of `go list` for each package, without the module's path.
func list(t *testing.T, field string) map[string][]string {
	format := `{{.ImportPath}} {{join .` + field + ` " "}}`
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, "./...").Output()
	require.NoError(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		packages[strings.TrimSuffix(strings.TrimPrefix(words[0]+"/", module), "/")] = words[1:]
	}
	return packages
}

func startsWith(path, pattern string) bool {
	return regexp.MustCompile(`^(` + pattern + `)`).MatchString(path)
}

func TestEachLayerImportsOnlyThoseBelowIt(t *testing.T) {
	folder, used := regexp.MustCompile(`^services/[^/]+`), map[int]bool{}
nextPackage:
	for pkg, imports := range list(t, "Imports") {
		for i, layer := range layers {
			if !startsWith(pkg, layer.from) {
				continue
			}
			used[i] = true
			for _, path := range imports {
				path, isOwn := strings.CutPrefix(path, module)
				sameFolder := folder.MatchString(path) && folder.FindString(path) == folder.FindString(pkg)
				assert.True(t, !isOwn || sameFolder || startsWith(path, layer.mayImport), "%s may not import %s", pkg, path)
			}
			continue nextPackage
		}
		t.Errorf("%s is in no layer; see docs/architecture.md", pkg)
	}
	assert.Len(t, used, len(layers), "a layer has no package")
}

func TestNothingLinksWhatItMustNot(t *testing.T) {
	packages := list(t, "Deps")
	for _, rule := range links {
		forbidden, checked := regexp.MustCompile(rule.to), 0
		for pkg, deps := range packages {
			if !startsWith(pkg, rule.from) {
				continue
			}
			checked++
			for _, dep := range deps {
				assert.False(t, forbidden.MatchString(strings.TrimPrefix(dep, module)), "%s depends on %s, but %s", pkg, dep, rule.why)
			}
		}
		assert.Positive(t, checked, "no package matches %s", rule.from)
	}
}
