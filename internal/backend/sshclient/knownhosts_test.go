package sshclient

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/crypto/ssh/knownhosts"
)

// The answers are those of `ssh-keygen -F`.
func TestKnownHostsMatchesWhatSSHMatches(t *testing.T) {
	for _, c := range []struct {
		list, host string
		port       int
		want       bool
	}{
		{"Web1.Example", "web1.example", 22, true},
		{"web1*", "web1", 22, true},
		{"[web1]:*", "web1", 2222, true},
		{"*", "web1", 2222, true},
		{"2001:db8::1", "2001:db8::1", 22, true},
		{"[2001:db8::1]:23", "2001:db8::1", 23, true},
		{knownhosts.HashHostname("[web1]:23"), "web1", 23, true},
		{knownhosts.HashHostname("web2"), "web1", 22, false},
		{"web*,!WEB1", "web1", 22, false},
		{"web1", "web1", 2222, false},
		{"#web2,web1", "web1", 22, false},
	} {
		file := parseKnownHosts("known_hosts", "not a key\n"+c.list+" "+someKey+" a comment of many words\r\n")
		assert.Equal(t, c.want, len(file.lookUp(c.host, c.port)) == 1, c.list)
	}
}
