package cli_test

import (
	"encoding/json"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lab/deploy checks the version itself, in a package and after `go install`.
func TestVersionAnswersAlikeInEachFormWhateverTheSettings(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env["MUSTER_LEASE"] = "soon"
	u.exits(2, "runs").says("MUSTER_LEASE")

	var build map[string]string
	require.NoError(t, json.Unmarshal([]byte(u.exits(0, "version", "--json").out.String()), &build))
	require.NotEmpty(t, build["version"])
	assert.Equal(t, runtime.Version(), build["go"])
	assert.Equal(t, runtime.GOOS+"/"+runtime.GOARCH, build["platform"])
	line := "muster version " + build["version"] + " (" + build["go"] + " " + build["platform"] + ")\n"
	assert.Equal(t, line, u.exits(0, "version").out.String())
	assert.Equal(t, line, u.exits(0, "--version").out.String())
}
