package sshclient

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// knownHostsFile is one parsed known_hosts file.
//
// Package knownhosts is not left to match the lines, because it misses some that ssh matches: a name in another letter
// case, web1* for web1, and a wildcard for the port. Such a host would count as new, whatever key it showed.
type knownHostsFile struct {
	lines   []string
	keys    []knownKey
	revoked []ssh.PublicKey
}

// knownKey is a line of known_hosts that has the key of a host, or of an authority.
type knownKey struct {
	key         ssh.PublicKey
	isAuthority bool
	isFor       func(name string) bool
	path        string
	index       int // in knownHostsFile.lines
	// host is the name under which lookUp has found the key.
	host string
}

func readKnownHosts(path string) (knownHostsFile, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return knownHostsFile{}, err
	}
	return parseKnownHosts(path, string(text)), nil
}

// parseKnownHosts skips the lines that it cannot read, as ssh does.
func parseKnownHosts(path, text string) knownHostsFile {
	f := knownHostsFile{lines: strings.Split(strings.TrimPrefix(text, "\uFEFF"), "\n")}
	for i, line := range f.lines {
		words, marker := strings.Fields(line), ""
		if len(words) > 0 && words[0][0] == '@' {
			marker, words = words[0], words[1:]
		}
		if len(words) < 3 || words[0][0] == '#' {
			continue
		}
		switch key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(words[1] + " " + words[2])); {
		case err != nil:
		case marker == "@revoked":
			if certificate, ok := key.(*ssh.Certificate); ok {
				key = certificate.Key
			}
			f.revoked = append(f.revoked, key)
		case marker == "" || marker == "@cert-authority":
			f.keys = append(f.keys, knownKey{key: key, isAuthority: marker != "", isFor: nameTest(words[0]), path: path, index: i})
		}
	}
	return f
}

func isHashed(list string) bool { return strings.HasPrefix(list, "|") }

// nameTest returns a test for the names that a line's first field lists. That field holds patterns, or |1|SALT|HASH.
func nameTest(list string) func(name string) bool {
	if !isHashed(list) {
		patterns := strings.Split(strings.ToLower(list), ",")
		return func(name string) bool { return matches(patterns, strings.ToLower(name)) }
	}
	encodedSalt, hash, _ := strings.Cut(strings.TrimPrefix(list, "|1|"), "|")
	salt, err := base64.StdEncoding.DecodeString(encodedSalt)
	return func(name string) bool {
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(name))
		return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == hash
	}
}

// listedName returns a host and a port as known_hosts writes them.
func listedName(host string, port int) string {
	if port == 22 {
		return host
	}
	return fmt.Sprintf("[%s]:%d", host, port)
}

func (f knownHostsFile) lookUp(host string, port int) (found []knownKey) {
	name := listedName(host, port)
	for _, known := range f.keys {
		if known.isFor(name) {
			known.host = host
			found = append(found, known)
		}
	}
	return found
}

// revokes tells whether a key is revoked. Unlike in ssh, that holds for every host, whichever the line names.
func (f knownHostsFile) revokes(key ssh.PublicKey) bool {
	return slices.ContainsFunc(f.revoked, func(revoked ssh.PublicKey) bool { return sameKey(revoked, key) })
}

// without returns the file's text without the keys of the given hosts. The text ends with a whole line.
func (f knownHostsFile) without(port int, hosts ...string) string {
	var names []string
	matching := map[int]bool{}
	for _, host := range hosts {
		names = append(names, strings.ToLower(listedName(host, port)))
		for _, known := range f.lookUp(host, port) {
			matching[known.index] = !known.isAuthority
		}
	}
	var text strings.Builder
	for i, line := range f.lines {
		if matching[i] {
			line = withoutNames(line, names)
		}
		if line != "" || (!matching[i] && i < len(f.lines)-1) {
			text.WriteString(line + "\n")
		}
	}
	return text.String()
}

// withoutNames changes a line that matches a host so that it matches only other hosts. It returns "" if it names no other.
func withoutNames(line string, names []string) string {
	list := strings.Fields(line)[0]
	patterns := slices.DeleteFunc(strings.Split(list, ","), func(pattern string) bool {
		// Such a pattern names no host, and would change the meaning of a line that it began.
		isNoName := pattern == "" || strings.ContainsAny(pattern[:1], "#@|")
		return isNoName || isHashed(list) || slices.Contains(names, strings.ToLower(pattern)) // a hashed line names one host
	})
	if len(patterns) == 0 {
		return ""
	}
	if strings.ContainsAny(list, "*?") {
		patterns = append(patterns, "!"+strings.Join(names, ",!"))
	}
	return strings.Replace(line, list, strings.Join(patterns, ","), 1)
}
