package sshclient

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// configured returns a dialer for a configuration, in a new home. included is the text of ~/.ssh/conf.d/site.
func configured(t *testing.T, config, included string) *Dialer {
	t.Setenv("HOME", t.TempDir())
	dir := filepath.Join(home(), ".ssh")
	require.NoError(t, os.MkdirAll(dir+"/conf.d", 0o700))
	require.NoError(t, os.WriteFile(dir+"/conf.d/site", []byte(included), 0o600))
	require.NoError(t, os.WriteFile(dir+"/config", []byte(config), 0o600))
	return &Dialer{Config: dir + "/config"}
}

func TestTheConfigurationDecidesTheRoute(t *testing.T) {
	const site = `# a site
Host web? !web9
  HostName %h.dc1.example # a comment
  User=web
Host alias
	Include conf.d/*
	Port 2200
Match host *.dc1.example user web
  ProxyJump hop@gate:2022,inner
Host 10.0.*
  Port 2222
Host gate
  HostName gate.example
Match exec "false" host nowhere
  ProxyCommand nc %h %p
Match exec "true"
  ForwardAgent yes
Match final host 192.0.2.7
  ProxyJump ssh://[2001:db8::1]:23
Host *
  User everyone
  ProxyCommand none
  SomeNewDirective yes`
	const jumps = " via everyone@inner:22 via hop@gate.example:2022"
	fromWindows := "\uFEFF" + strings.ReplaceAll(site, "\n", "\r\n\r\n")
	for _, text := range []string{
		site, fromWindows, strings.ReplaceAll(site, "\n", "\r"), strings.ReplaceAll(site, "Host", "HOST"),
	} {
		d := configured(t, text, "HostName 192.0.2.7\nHost other\n  Port 1\n")
		for to, want := range map[Destination]string{
			{Name: "web1"}:                         "web@web1.dc1.example:22" + jumps,
			{Name: "web"}:                          "everyone@web:22",
			{Name: "web9"}:                         "everyone@web9:22",
			{Name: "other"}:                        "everyone@other:22",
			{Name: "alias"}:                        "everyone@192.0.2.7:2200",
			{Name: "web1", User: "root", Port: 23}: "root@web1.dc1.example:23",
			{Name: "web1", Address: "10.0.0.1"}:    "web@10.0.0.1:2222",
			{Name: "db.dc1.example", User: "web", Address: "::1"}: "web@[::1]:22" + jumps,
			{Name: "db", Address: "alias"}:                        "everyone@192.0.2.7:2200",
		} {
			r, err := d.resolve(to, nil, 0)
			require.NoError(t, err)
			assert.Equal(t, want, r.String(), to)
		}
	}
	r, err := configured(t, "User u\nMatch final host 192.0.2.7\nProxyJump ssh://[2001:db8::1]:23\n"+
		"Host 192.*\nProxyJump none\nHost a\nHostName 192.0.2.7", "").resolve(Destination{Name: "a"}, nil, 0)
	require.NoError(t, err)
	assert.Equal(t, "u@192.0.2.7:22 via u@[2001:db8::1]:23", r.String())
}

func TestPathsAndAlgorithmsAreExpanded(t *testing.T) {
	t.Setenv("SITE", "dc1")
	r, err := configured(t, `IdentityFile "~/my keys/%r@%h"
IdentityFile /keys/${SITE}#1
UserKnownHostsFile "/a b" "/c"
IdentityAgent $SITE
ConnectTimeout 7
User CORP\me
KexAlgorithms ^curve25519-sha256
Ciphers -*-ctr,*gcm*`, "").resolve(Destination{Name: "web1"}, nil, 0)
	require.NoError(t, err)
	assert.Equal(t, []string{home() + `/my keys/CORP\me@web1`, "/keys/dc1#1"}, r.identityFiles)
	assert.Equal(t, []string{"/a b", "/c"}, r.knownHosts)
	assert.Equal(t, "dc1", r.agent)
	assert.Equal(t, 7*time.Second, r.timeout)
	assert.Equal(t, "curve25519-sha256", r.algorithms.KeyExchanges[0])
	assert.Equal(t, []string{"chacha20-poly1305@openssh.com"}, r.algorithms.Ciphers)
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"\nProxyCommand ssh -W %h:%p gate": "config:2: ProxyCommand is not supported",
		"CanonicalizeHostname yes":         "config:1: CanonicalizeHostname is not supported",
		"Match exec true\nUser root":       "config:1: Match exec is not supported",
		"Include conf.d/*":                 "site:1: BindAddress is not supported",
		"Hostnme web":                      `did you mean "hostname"`,
		"Port http":                        "config:1: Port must be a number",
		"Port\nUser me":                    "config:1: Port has no value",
		"IdentityFile ~no-such-user/key":   "has ~no-such-user/",
		"IdentityFile %C":                  "has %C",
		"Include config":                   "nested more than",
		"ProxyJump gate:65536":             "config:1: ProxyJump must have ports",
		"ProxyJump gate":                   "also match the jump host gate",
	} {
		_, err := configured(t, text, "BindAddress 10.0.0.1").resolve(Destination{Name: "web1"}, nil, 0)
		require.ErrorIs(t, err, ErrConfig, text)
		assert.ErrorContains(t, err, want)
	}
}

// The answers are those of `ssh -G Web1`.
func TestMatchIsReadAsSSHReadsIt(t *testing.T) {
	for text, want := range map[string]string{
		"Match final all\n HostName other":         "me@web1:22",
		"Match originalhost WEB1\n HostName other": "me@other:22",
	} {
		r, err := configured(t, "User me\n"+text, "").resolve(Destination{Name: "Web1"}, nil, 0)
		require.NoError(t, err)
		assert.Equal(t, want, r.String(), text)
	}
}
