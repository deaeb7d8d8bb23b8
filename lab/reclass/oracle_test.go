package reclass_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/reclasscli"
	"github.com/muster-fleet/muster/lab/labtest"
)

// outcome is the exit code and output of a program that has exited.
type outcome struct {
	Code     int
	Out, Err string
	Crash    string // the uncaught Python exception, if any
}

var timestamp = regexp.MustCompile(`(timestamp"?: ?['"]?)\w{3}\s+\w{3}\s+\d+\s+[\d:]{8}\s+\d{4}`)

// timeless returns the output with its timestamps removed.
func (o outcome) timeless() string { return timestamp.ReplaceAllString(o.Out, "$1") }

// debian returns a command that runs Debian's reclass. It first restores collections.Iterable, which reclass needs and
// Python 3.10 removed.
func debian(t testing.TB, args ...string) *exec.Cmd {
	const program = "import collections.abc; collections.Iterable = collections.abc.Iterable; " +
		"import reclass.cli; reclass.cli.main()"
	return exec.Command(labtest.Program(t, "reclass-python"), append([]string{"-c", program}, args...)...)
}

// oracle is one Python process that runs reclass many times.
type oracle struct {
	requests *json.Encoder
	answers  *json.Decoder
}

func startOracle(t *testing.T) oracle {
	cmd := exec.Command(labtest.Program(t, "reclass-python"), filepath.Join(labtest.Root(), "lab/reclass/testdata/oracle.py"))
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	labtest.Start(t, cmd)
	return oracle{json.NewEncoder(in), json.NewDecoder(out)}
}

// run runs a reclass command line with the settings in dir. If repaired is true, reclass's known bugs are patched
// first.
func (o oracle) run(t *testing.T, repaired bool, dir string, argv ...string) (theirs outcome) {
	t.Helper()
	require.NoError(t, o.requests.Encode(map[string]any{"Dir": dir, "Argv": argv, "Repaired": repaired}))
	require.NoError(t, o.answers.Decode(&theirs))
	return theirs
}

// finish runs a program and waits for it to exit.
func finish(t testing.TB, cmd *exec.Cmd) outcome {
	var out, errs strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errs
	code := labtest.Start(t, cmd).Wait()
	return outcome{Code: code, Out: out.String(), Err: errs.String()}
}

// dropIn runs muster's replacement for the reclass commands in this process, with the settings in dir.
func dropIn(dir string, argv ...string) outcome {
	var out, errs strings.Builder
	code := reclasscli.Run(argv[0], argv[1:], &out, &errs, func(string) string { return dir })
	return outcome{Code: code, Out: out.String(), Err: errs.String()}
}
