package virtlab

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"

	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"
)

// Count is how often libvirtd defined a domain, counting each time it replaced the definition, and launched its QEMU.
type Count struct{ Defined, Started int }

var definition = regexp.MustCompile(`(?m)qemuDomainDefineXMLFlags.* Creating domain '(.*)'$`)

// Counts returns the count of each domain. It reads libvirtd's own logs, so it spans the daemon's restarts.
func (l *Lab) Counts() map[string]Count {
	log, err := os.ReadFile(filepath.Join(l.dir, "var/log/libvirt/libvirtd.log"))
	require.NoError(l.t, err)
	counts := map[string]Count{}
	for _, match := range definition.FindAllSubmatch(log, -1) {
		name := string(match[1])
		launches, _ := os.ReadFile(filepath.Join(l.dir, "var/log/libvirt/qemu", name+".log")) // none before the first start
		counts[name] = Count{Defined: counts[name].Defined + 1, Started: bytes.Count(launches, []byte(": starting up libvirt"))}
	}
	return counts
}

// Definition returns a domain as libvirtd has stored it.
func (l *Lab) Definition(guest string) (domain libvirtxml.Domain, err error) {
	text, err := os.ReadFile(filepath.Join(l.dir, "etc/libvirt/qemu", guest+".xml"))
	if err == nil {
		err = domain.Unmarshal(string(text))
	}
	return domain, err
}

// Volumes returns the names of the pool's files, in order.
func (l *Lab) Volumes() (names []string) {
	files, err := os.ReadDir(l.VolumePath(""))
	require.NoError(l.t, err)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}
