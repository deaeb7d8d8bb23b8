package sshclient_test

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/testkit/sshtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var web1 = sshclient.Destination{Name: "web1"}

func write(t *testing.T, path string, lines ...string) {
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
}

func dial(t *testing.T, h *sshtest.Host, to sshclient.Destination) (*sshclient.Conn, error) {
	conn, err := (&sshclient.Dialer{Config: h.Config}).Dial(t.Context(), to)
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func TestEveryKeyIsOffered(t *testing.T) {
	h, wrong := sshtest.Start(t), t.TempDir()+"/wrong"
	sshtest.NewKey(t, wrong)
	write(t, h.Config, "IdentityFile /missing", "IdentityFile "+wrong, h.Section("*"))
	_, err := dial(t, h, web1)
	require.NoError(t, err)

	_, err = dial(t, h, sshclient.Destination{Name: "web1", IdentityFile: wrong})
	require.ErrorIs(t, err, sshclient.ErrDenied)
	assert.EqualError(t, err, fmt.Sprintf("deploy@127.0.0.1:%d: permission denied; muster offered %s", h.Port, wrong))

	_, err = dial(t, h, sshclient.Destination{Name: "web1", IdentityFile: "/misspelt"})
	assert.ErrorContains(t, err, "/misspelt: no such file")
	assert.NotContains(t, err.Error(), "IdentityFile", "the configuration's keys would not be offered")
}

func TestTheAgentSignsForAKeyThatHasAPassphrase(t *testing.T) {
	h := sshtest.Start(t)
	text, err := os.ReadFile(h.Identity)
	require.NoError(t, err)
	private, err := ssh.ParseRawPrivateKey(text)
	require.NoError(t, err)
	locked, err := ssh.MarshalPrivateKeyWithPassphrase(*private.(*ed25519.PrivateKey), "", []byte("open sesame"))
	require.NoError(t, err)
	write(t, h.Identity, string(pem.EncodeToMemory(locked)))
	_, err = dial(t, h, web1)
	require.ErrorContains(t, err, "needs a passphrase")

	dir, err := os.MkdirTemp("", "agent") // a socket's path must be short
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	require.NoError(t, err)
	defer listener.Close()
	keys := agent.NewKeyring()
	require.NoError(t, keys.Add(agent.AddedKey{PrivateKey: private}))
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = agent.ServeAgent(keys, conn)
		}
	}()
	write(t, h.Config, "IdentitiesOnly yes", "IdentityAgent "+listener.Addr().String(), h.Section("*"))
	_, err = dial(t, h, web1)
	assert.NoError(t, err)
}

func TestKnownHostsDecides(t *testing.T) {
	h, other := sshtest.Start(t), sshtest.NewKey(t, t.TempDir()+"/other").PublicKey()
	own, at := h.Key.PublicKey(), fmt.Sprintf("[127.0.0.1]:%d", h.Port)
	line := func(lead string, key ssh.PublicKey) string { return lead + " " + string(ssh.MarshalAuthorizedKey(key)) }
	for _, c := range []struct {
		known  string
		accept sshclient.Acceptance
		want   error
	}{
		{line(knownhosts.HashHostname(at), own), sshclient.AcceptKnown, nil},
		{line(fmt.Sprintf("[web1]:%d", h.Port), own), sshclient.AcceptKnown, nil},
		{line("127.0.0.1", own), sshclient.AcceptKnown, nil},
		{line("127.0.0.1", other), sshclient.AcceptKnown, sshclient.ErrUnknownHost},
		{line("127.0.0.1", own) + line(at, other), sshclient.AcceptKnown, sshclient.ErrWrongHostKey},
		{line("@cert-authority "+at, own), sshclient.AcceptKnown, sshclient.ErrUnknownHost},
		{"", sshclient.AcceptNew, nil},
		{line(at, other), sshclient.AcceptNew, sshclient.ErrWrongHostKey},
		{line(at, other), sshclient.AcceptChanged, nil},
		{line(at, own) + line("@revoked *", own), sshclient.AcceptChanged, sshclient.ErrWrongHostKey},
	} {
		write(t, h.KnownHosts, c.known)
		_, err := dial(t, h, sshclient.Destination{Name: "web1", Address: "127.0.0.1", Accept: c.accept})
		assert.ErrorIs(t, err, c.want, c.known)
	}

	kept := "# ours\n" + line("127.0.0.1", other) + "not a key"
	wild := fmt.Sprintf("[127.*]:%d", h.Port)
	onlyThisHost := line(at, other) + line(knownhosts.HashHostname(at), other)
	write(t, h.KnownHosts, onlyThisHost+line("db1,"+at, other)+line(wild, other)+kept)
	kept = line("db1", other) + line(fmt.Sprintf("%s,!%s,![web1]:%d", wild, at, h.Port), other) + kept
	conn, err := dial(t, h, sshclient.Destination{Name: "web1", Accept: sshclient.AcceptChanged})
	require.NoError(t, err)
	saved, err := conn.SaveHostKey()
	require.NoError(t, err)
	assert.True(t, saved)
	text, _ := os.ReadFile(h.KnownHosts)
	assert.Equal(t, kept+"\n"+line(at, own), string(text))
}

func TestManyConnectionsShareAJumpHostAndStayWithinMaxStartups(t *testing.T) {
	jump, h := sshtest.Start(t), sshtest.Start(t)
	write(t, h.Config, jump.Section("gate"), h.Section("web*"), "ProxyJump gate")
	d := &sshclient.Dialer{Config: h.Config}
	first, err := d.Dial(t.Context(), web1)
	require.NoError(t, err)
	defer first.Close()
	var all errgroup.Group
	for i := range 60 {
		all.Go(func() error {
			conn, err := d.Dial(t.Context(), sshclient.Destination{Name: fmt.Sprint("web", i)})
			if err == nil {
				conn.Close()
			}
			return err
		})
	}
	require.NoError(t, all.Wait())
	assert.EqualValues(t, 1, jump.Logins.Load())
	assert.EqualValues(t, 61, h.Logins.Load())
	assert.Less(t, h.MostAtOnce.Load(), int64(10))

	forbidden := errors.New("forbidden")
	d.AllowTunnel = func(string) error { return forbidden }
	_, err = d.Dial(t.Context(), web1)
	assert.ErrorIs(t, err, forbidden)
}

func TestASilentHostDoesNotHoldItsCaller(t *testing.T) {
	h := sshtest.Start(t)
	write(t, h.Config, "ConnectTimeout 1", h.Section("*"))
	d := &sshclient.Dialer{Config: h.Config, TCP: func(context.Context, string, string) (net.Conn, error) {
		near, _ := net.Pipe()
		return near, nil
	}}
	_, err := d.Dial(t.Context(), web1)
	assert.ErrorContains(t, err, "no answer within 1s")
}
