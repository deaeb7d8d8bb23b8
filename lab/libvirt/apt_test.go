package libvirt_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// The lab's guest is too small for apt. So this machine's apt judges the files that cloud-init has written in the guest.

func writeIn(t *testing.T, dir, name, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

// serveSaltPackages serves the signed index of an apt repository that has several versions of Salt.
func serveSaltPackages(t *testing.T) (url string, key []byte) {
	dir := t.TempDir()
	home, err := os.MkdirTemp("", "gpg") // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	defer os.RemoveAll(home) // gpg-agent exits when its directory goes
	gpg := func(input string, args ...string) []byte {
		cmd := exec.Command(labtest.Program(t, "gpg"), append([]string{"--homedir", home, "--batch"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		require.NoError(t, err)
		return out
	}
	gpg("", "--passphrase", "", "--quick-generate-key", "lab", "ed25519", "sign")
	var index string
	for _, version := range []string{"3006.9", "3007.1", "3007.10", "3008.0"} {
		index += fmt.Sprintf("Package: salt-common\nVersion: %s\nArchitecture: all\nFilename: a.deb\nSize: 1\n\n"+
			"Package: salt-minion\nVersion: %[1]s\nArchitecture: all\nFilename: b.deb\nSize: 1\nDepends: salt-common (= %[1]s)\n\n",
			version)
	}
	release := fmt.Sprintf("Suite: stable\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nArchitectures: amd64\nComponents: main\n"+
		"SHA256:\n %x %d main/binary-amd64/Packages\n", sha256.Sum256([]byte(index)), len(index))
	writeIn(t, dir, "dists/stable/main/binary-amd64/Packages", index)
	writeIn(t, dir, "dists/stable/InRelease", string(gpg(release, "--clearsign")))
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return server.URL, gpg("", "--armor", "--export")
}

// saltVersionFor returns the version of salt-minion that apt would install with a guest's sources, keys and preferences.
// It returns "" if apt would install none.
func saltVersionFor(t *testing.T, guest func(string) string) string {
	root := t.TempDir()
	for path := range strings.FieldsSeq(guest("find /etc/apt -type f")) {
		writeIn(t, root, path, strings.ReplaceAll(guest("cat "+path), "signed-by=", "signed-by="+root)+"\n")
	}
	for _, empty := range []string{"var/lib/dpkg/status", "var/lib/apt/lists/lock", "var/cache/apt/archives/lock"} {
		writeIn(t, root, empty, "")
	}
	writeIn(t, root, "apt.conf", fmt.Sprintf(`Dir %q; APT::Sandbox::User "root";`, root))
	apt := func(args ...string) (string, error) {
		cmd := exec.Command(labtest.Program(t, "apt-get"), args...)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "APT_CONFIG=" + filepath.Join(root, "apt.conf")}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := apt("update", "--error-on=any")
	require.NoError(t, err, out)
	out, err = apt("install", "--simulate", "salt-minion")
	if strings.Contains(out, "has no installation candidate") {
		return ""
	}
	require.NoError(t, err, out)
	match := regexp.MustCompile(`Inst salt-minion \((\S+)`).FindStringSubmatch(out)
	require.NotNil(t, match)
	return match[1]
}
