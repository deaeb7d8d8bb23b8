package virtlab

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"

	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"
)

// Count is how many times libvirtd defined a domain, and how many times it started the domain's QEMU. Replacing a
// definition counts as defining the domain again.
type Count struct{ Defined, Started int }

var definitionLogLine = regexp.MustCompile(`(?m)qemuDomainDefineXMLFlags.* Creating domain '(.*)'$`)

// Counts returns the Count of each domain, by name. The counts come from libvirtd's log files, so they survive a
// restart of the daemon.
func (l *Lab) Counts() map[string]Count {
	log, err := os.ReadFile(filepath.Join(l.dir, "var/log/libvirt/libvirtd.log"))
	require.NoError(l.t, err)
	counts := map[string]Count{}
	for _, match := range definitionLogLine.FindAllSubmatch(log, -1) {
		name := string(match[1])
		// This log does not exist until the domain's first start.
		launches, _ := os.ReadFile(filepath.Join(l.dir, "var/log/libvirt/qemu", name+".log"))
		counts[name] = Count{Defined: counts[name].Defined + 1, Started: bytes.Count(launches, []byte(": starting up libvirt"))}
	}
	return counts
}

var stopLogLine = regexp.MustCompile(`(?m): shutting down, reason=(\w+)$`)

// Stops returns why a guest's QEMU ended, each time: "shutdown" if the guest powered off, and "destroyed" if it was forced.
func (l *Lab) Stops(guest string) (reasons []string) {
	log, err := os.ReadFile(filepath.Join(l.dir, "var/log/libvirt/qemu", guest+".log"))
	require.NoError(l.t, err)
	for _, match := range stopLogLine.FindAllSubmatch(log, -1) {
		reasons = append(reasons, string(match[1]))
	}
	return reasons
}

// Definition returns a domain as libvirtd has stored it.
func (l *Lab) Definition(guest string) (domain libvirtxml.Domain, err error) {
	text, err := os.ReadFile(filepath.Join(l.dir, "etc/libvirt/qemu", guest+".xml"))
	if err == nil {
		err = domain.Unmarshal(string(text))
	}
	return domain, err
}

// Volumes returns the sorted names of the files in the default pool.
func (l *Lab) Volumes() (names []string) {
	files, err := os.ReadDir(l.VolumePath(""))
	require.NoError(l.t, err)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}
