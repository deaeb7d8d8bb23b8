package view

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
)

// Actions prints each action's name, and the first sentence about it.
func Actions(w io.Writer, actions []help.Action) {
	actions, width := safe(actions), 0
	for _, a := range actions {
		width = max(width, len(a.Name)+2)
	}
	for _, a := range actions {
		first, _, _ := strings.Cut(a.Summary, ". ")
		first = cmp.Or(strings.TrimSuffix(first, "."), "Served by "+a.Service)
		for i, line := range strings.Split(fold(first, "", proseWidth-width), "\n") {
			printLines(w, fmt.Sprintf("%-*s%s", width, when(i == 0, a.Name), line))
		}
	}
	printLines(w, "", "`muster actions NAME` shows the keys of an action.")
}

// Action prints what an action does, and its keys.
func Action(w io.Writer, a help.Action) {
	a = safe(a)
	printLines(w, a.Name, "")
	if a.Summary != "" {
		printLines(w, fold(a.Summary, "", proseWidth), "")
	}
	printLines(w, fold(a.Facts()+when(len(a.Settings) > 0, " It needs the settings "+strings.Join(a.Settings, ", ")+"."), "", proseWidth))
	if len(a.Keys) == 0 {
		printLines(w, "", "It takes no parameters.")
		return
	}
	printLines(w, "", "Keys under `with`:")
	for _, key := range a.Keys {
		printLines(w, "  "+key.Name+": "+key.Takes+when(key.Default != "", ", by default "+key.Default))
		if key.Meaning != "" {
			printLines(w, fold("      "+key.Meaning, "      ", proseWidth))
		}
	}
}
