package view

import (
	"fmt"
	"io"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// Findings prints the findings of `muster doctor`, and then lists the absent services after absentHeading.
func Findings(w io.Writer, findings []api.Finding, absentHeading string, absent []string, palette Palette) {
	for _, f := range safe(findings) {
		mark := palette.paint(api.Succeeded, "ok  ")
		if !f.OK {
			mark = palette.paint(api.Failed, "FAIL")
		}
		text := wrap("      ", f.Service+": "+f.Message)
		printLines(w, fmt.Sprintf("%s  %s", mark, strings.TrimLeft(text, " ")))
	}
	if len(absent) > 0 {
		printLines(w, "", wrap("", absentHeading+": "+strings.Join(absent, ", ")+"."))
	}
}
