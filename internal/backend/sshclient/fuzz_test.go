package sshclient

import (
	"crypto/ed25519"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

// FuzzConfig reads each input twice: as ssh_config, and as known_hosts.
func FuzzConfig(f *testing.F) {
	f.Add("Host a* !b\n User=x # y\nMatch final host a\n ProxyJump u@j:22\nIdentityFile \"~/%h\"\n")
	f.Add("Match !user root originalhost A,b exec \"x y\"\n Port 22\nHost=*\n HostName %h.x\n ConnectTimeout 1m\n Ciphers -a*")
	f.Add("Host a\n ProxyJump ssh://u@[::1]:2,k\nHost *\n UserKnownHostsFile ${HOME}/%k 'b c'\n IdentityAgent $A\n User D\\u")
	f.Add("# ours\nA,b KEY c\n[a]:2?,!b KEY\n@cert-authority * KEY\n@revoked * KEY\n?,[*]:* KEY\r\nb KEY")
	f.Add(knownhosts.HashHostname("a") + " KEY\n[a]:23,[b]:23 KEY\n")
	f.Add("a,#,b KEY\na, KEY c")
	path := filepath.Join(f.TempDir(), "config")
	f.Fuzz(func(t *testing.T, text string) {
		checkKnownHosts(t, strings.ReplaceAll(text, "KEY", someKey))
		if strings.Contains(strings.ToLower(text), "include") {
			return // it could name any file of this machine
		}
		resolve := func(text string) (r *route, err error) {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			fuzztest.Quickly(t, func() { r, err = (&Dialer{Config: path}).resolve(Destination{Name: "a"}, nil, 0) })
			return r, err
		}
		r, err := resolve(text)
		saved, _ := resolve(fuzztest.AsWindowsSaves(text))
		require.Equal(t, r, saved, "as Windows saves it")
		if err != nil {
			require.ErrorIs(t, err, ErrConfig)
			if !strings.HasPrefix(err.Error(), "ProxyJump leads through") { // no one line is at fault
				fuzztest.NamesALine(t, err, path, text)
			}
			return
		}
		for ; r != nil; r = r.via {
			require.True(t, r.host != "" && r.user != "" && r.port > 0 && r.port < 1<<16 && r.timeout > 0, "%+v", r)
		}
	})
}

var someKey = func() string {
	key, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}()

// checkKnownHosts checks that removing a host's keys removes them all, and changes nothing else.
func checkKnownHosts(t *testing.T, text string) {
	fuzztest.Quickly(t, func() {
		before := parseKnownHosts("known_hosts", text)
		for _, port := range []int{22, 23} {
			after := parseKnownHosts("known_hosts", before.without(port, "a"))
			for _, left := range after.lookUp("a", port) {
				require.True(t, left.isAuthority, after.lines[left.index])
			}
			require.Len(t, after.lookUp("b", port), len(before.lookUp("b", port)))
			require.Len(t, after.lookUp("a", 24), len(before.lookUp("a", 24)))
			require.Equal(t, before.revoked, after.revoked)
		}
	})
}
