package salt_test

import (
	"compress/gzip"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/api"
)

type recordedNode struct {
	Parameters   object
	Classes      []any
	Applications []any
	Environment  string
}

func recorded(t *testing.T, path string) (node recordedNode) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	require.NoError(t, json.NewDecoder(text).Decode(&node))
	return node
}

// serve starts `muster up` with TLS required, and returns the environment variables for connecting as the user ci.
func serve(t *testing.T, sh *musterlab.Shell, model string) object {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	cert := sh.File(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})))
	sh = sh.With("NATS_CA="+cert, "MUSTER_TLS_CERT_FILE="+cert,
		"MUSTER_TLS_KEY_FILE="+sh.File(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))))
	sh.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off", "--model", model).Await(t, "muster is up")
	env := object{}
	for _, line := range regexp.MustCompile(`export (\w+)='(.*)'`).
		FindAllStringSubmatch(sh.Run("muster", "env", "--user", "ci").Out, -1) {
		env[line[1]] = line[2]
	}
	require.Regexp(t, `^tls://ci:[^@]+@127\.0\.0\.1:\d+$`, env["NATS_URL"])
	return env
}

// The minion gets the pillar of a real site, but only prints it. This master has no states that could be applied.
func TestTheExtension(t *testing.T) {
	t.Parallel()
	const id = "kvm01.baremetal-mcp-ocata-ovs-ha.local"
	sample, model := labtest.Sample(t, "reclass", "opnfv-baremetal"), t.TempDir()
	require.NoError(t, os.CopyFS(model, os.DirFS(sample)))
	sh := musterlab.NewShell(t)
	master := saltlab.Prepare(t, object{
		"auto_accept": true,
		"muster": object{
			"program": sh.Command("muster").Path, "model": model, "timeout": waitTimeout.Seconds(), "env": serve(t, sh, model),
		},
		"ext_pillar":  []any{object{"muster": object{}}},
		"master_tops": object{"muster": object{}},
	})
	master.Install(filepath.Join(labtest.Root(), "deploy", "salt"))
	master.Start()
	master.StartMinion(id)
	// ask calls a function on the minion, and retries until the result is an object or a list.
	ask := func(args ...string) (answer any) {
		for deadline := time.Now().Add(waitTimeout); ; time.Sleep(2 * time.Second) {
			output, _ := master.Run("salt", append([]string{"--list", id}, args...)...)
			var answers object
			if json.Unmarshal([]byte(output), &answers) == nil && answers[id] != nil {
				if _, silent := answers[id].(string); !silent {
					return answers[id]
				}
			}
			require.True(t, time.Now().Before(deadline), "no answer to %s: %s", args[0], output)
		}
	}

	t.Log("the runner gives the report and the exit code")
	plan := sh.File(fmt.Sprintf(`
targets: {all: [{name: closed, address: 127.0.0.1}]}
stages: [{name: port, action: port.wait, targets: all, with: {port: %d}, timeout: 1s}]
`, labtest.FreePort(t)))
	output, code := master.Run("salt-run", "muster.run", plan, "run_id=first")
	var report api.Report
	require.NoError(t, json.Unmarshal([]byte(output), &report), output)
	assert.Equal(t, "first failed 1", fmt.Sprint(report.Run, " ", report.Status, " ", code))
	output, code = master.Run("salt-run", "muster.run", plan, "check=True")
	assert.Equal(t, 0, code)
	assert.Contains(t, output, `"status": "succeeded"`)
	output, code = master.Run("salt-run", "muster.run", sh.File(`
targets: {all: [a]}
stages: [{name: copy, action: reclass.cluster_meta_present, targets: all, with: {value: {model: "`+id+`:linux"}}}]
`))
	assert.Equal(t, 2, code)
	assert.Regexp(t, `(?s)"error": .*not in allow.model`, output, "which only a server says")

	t.Log("the pillar and the top are those that reclass gave")
	node := recorded(t, filepath.Join(sample, "expected", id+".json.gz"))
	node.Parameters["__reclass__"] = object{
		"nodename": id, "applications": node.Applications, "classes": node.Classes, "environment": node.Environment,
	}
	assert.Equal(t, node.Parameters, ask("pillar.items", "unmask=True"))
	assert.Equal(t, object{node.Environment: node.Applications}, ask("state.show_top"))

	t.Log("a model that does not resolve gives errors, and no empty pillar or top")
	files, err := filepath.Glob(filepath.Join(model, "nodes", "*"))
	require.NoError(t, err)
	for _, file := range files {
		require.NoError(t, os.RemoveAll(file))
	}
	require.NoError(t, os.WriteFile(filepath.Join(model, "nodes", id+".yml"), []byte("classes: [no.such.class]\n"), 0o600))
	assert.Regexp(t, `_errors.*Failed to load ext_pillar muster.*no\.such\.class`,
		strings.ReplaceAll(fmt.Sprint(ask("pillar.items", "unmask=True")), "\n", " "))
	assert.Equal(t, object{"base": []any{"muster_could_not_resolve_this_node"}},
		ask("state.show_top", "force=True")) // without force, the pillar's errors would stop the call first
}
