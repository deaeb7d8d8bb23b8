package view

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

var backendNames = map[string]string{api.NounMachine: "MAAS", api.NounVM: "libvirt", api.NounMinion: "Salt"}

// Backends prints a line for each backend that cannot be asked.
func Backends(w io.Writer, backends []api.Backend) {
	for _, b := range safe(backends) {
		if b.Problem != "" {
			_, via, _ := strings.Cut(b.Worker, "/")
			name := backendNames[b.Noun] + when(via != "", " "+via) + when(b.Hypervisor != "", " on "+b.Hypervisor)
			printLines(w, fmt.Sprintf("%s cannot be asked since %s: %s", name, b.Since.Local().Format(time.DateTime), b.Problem))
		}
	}
}
