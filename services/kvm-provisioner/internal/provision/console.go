package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// A message that quotes the console shows at most consoleLines lines from its last consoleBytes bytes.
const (
	consoleBytes = 4 << 10
	consoleLines = 10
)

// readBytes is how much of the end of a console is read. It exceeds api.MaxText, so that the worker notices a console that
// is too long to keep, and says that the text was cut.
const readBytes = api.MaxText + 64<<10

// Console returns a VM's serial console for another worker's try, which has waited for the VM in vain. It returns ""
// unless muster made the VM.
func (p *Provisioner) Console(ctx context.Context, t *worker.Task) (text string, _ error) {
	conn, err := p.connections.Connect(ctx, t)
	if err != nil {
		return "", fmt.Errorf("connect to %s: %w", t.Parent, err)
	}
	v := vm{Provisioner: p, task: t, conn: conn, name: t.Target, host: t.Parent}
	domain, _, err := conn.Domain(ctx, v.name)
	if err == nil && domain.MadeByMuster() {
		text, err = v.readConsole(ctx)
	}
	if errors.Is(err, hypervisor.ErrNotFound) {
		return "", nil
	}
	return text, err
}

// readConsole returns the end of the guest's serial console.
func (v vm) readConsole(ctx context.Context) (string, error) {
	data, err := v.conn.Download(ctx, v.Pool, v.volumeName(consoleVolume), -readBytes, readBytes)
	if err != nil {
		return "", err
	}
	return lastWholeLines(string(data), readBytes), nil
}

// lastWholeLines returns a text that is shorter than limit as it is. Otherwise it returns the whole lines among the text's
// last limit bytes. A partial line could begin with half a secret, which would not be masked.
func lastWholeLines(text string, limit int) string {
	if len(text) >= limit {
		_, text, _ = strings.Cut(text[len(text)-limit:], "\n")
	}
	return text
}

// consoleNote saves the guest's serial console as the try's output text, if worker.Task.SaveConsole allows that. It
// returns a remark to append to a message, or "" if the console log is empty or unreadable. If show is true and the
// console was saved, the remark quotes the last lines of the log, without control characters. Otherwise it only names the
// log's volume, because a guest may print secrets that muster cannot mask.
func (v vm) consoleNote(ctx context.Context, show bool) string {
	text, _ := v.readConsole(ctx)
	saved := v.task.SaveConsole(ctx, text)
	if text != "" && (!show || !saved) {
		return " (its console is in the volume " + v.volumeName(consoleVolume) + ")"
	}
	text = lastWholeLines(text, consoleBytes)
	var lines []string
	for line := range strings.Lines(ansi.Strip(strings.ToValidUTF8(text, ""))) {
		line = strings.TrimSpace(strings.Map(printable, line))
		if line != "" {
			lines = append(lines, line)
		}
	}
	if lines == nil {
		return ""
	}
	return " (its console ends: " + strings.Join(lines[max(0, len(lines)-consoleLines):], " | ") + ")"
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
