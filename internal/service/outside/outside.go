// Package outside connects muster to a worker that was built outside this repository.
//
// Such a worker is a program whose main function is worker.Main. muster runs it with one of three commands, and this
// package holds what the two sides exchange.
package outside

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/action"
)

// The program's commands.
const (
	CommandManifest = "manifest" // prints an action.Manifest
	CommandValidate = "validate" // reads Questions, and prints an Answer to each
	CommandChild    = "child"    // reads a Launch, and serves until another line arrives or its input closes
)

const (
	maxManifestMiB = 1
	// answerTimeout bounds the wait for a manifest, and for each Answer.
	answerTimeout = 10 * time.Second
)

// IsProgram tells whether an entry of the setting `workers` names a program. Any other entry names a manifest, which is a
// .json file.
func IsProgram(path string) bool { return !strings.EqualFold(filepath.Ext(path), ".json") }

// Load returns the declaration of the worker at path, which must be absolute. If path is a program, Load runs it to get
// its manifest. Otherwise Load reads path as a manifest file.
func Load(path string) (action.Worker, error) {
	read := readManifest
	if IsProgram(path) {
		read = askManifest
	}
	text, err := read(path)
	if err != nil {
		return action.Worker{}, err
	}
	w, err := parseManifest(text)
	if err != nil {
		return w, fmt.Errorf("the manifest of %s: %w", path, err)
	}
	if IsProgram(path) {
		validateWith(&validator{program: path}, &w)
	}
	return w, nil
}

func readManifest(path string) ([]byte, error) { return textfile.Read(path, maxManifestMiB) }

func askManifest(program string) ([]byte, error) {
	info, err := os.Stat(program)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; build the worker first, or correct the path", program, errors.Unwrap(err))
	}
	if info.IsDir() || info.Mode()&0o111 == 0 {
		return nil, fmt.Errorf("%s is neither an executable file nor a manifest, whose name ends in .json", program)
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	stdout, stderr := &limitedBuffer{limit: maxManifestMiB << 20, onOverflow: cancel}, &limitedBuffer{limit: 2 << 10}
	cmd := command(ctx, program, CommandManifest)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err = cmd.Start()
	if err == nil {
		err = wait(cmd)
	}
	switch {
	case stdout.overflowed:
		return nil, fmt.Errorf("`%s manifest` printed more than %d MiB", program, maxManifestMiB)
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("`%s manifest` did not end within %s", program, answerTimeout)
	case err != nil:
		return nil, fmt.Errorf("`%s manifest` failed: %w%s", program, err, stderr.quoted())
	}
	if !json.Valid(stdout.data) {
		return nil, fmt.Errorf("`%s manifest` must print only JSON; call worker.Main before you print anything", program)
	}
	return stdout.data, nil
}

func parseManifest(text []byte) (action.Worker, error) {
	var version struct{ V int }
	if err := json.Unmarshal(text, &version); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
			return action.Worker{}, fmt.Errorf("line %d is not JSON: %w", line, err)
		}
	}
	if version.V != action.ManifestVersion {
		return action.Worker{}, fmt.Errorf(`it must be a JSON object with the format version "v": %d, as worker.Main prints `+
			"it; a higher version needs a newer muster", action.ManifestVersion)
	}
	var manifest action.Manifest
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&manifest); err != nil {
		return action.Worker{}, err
	}
	return manifest.Worker()
}

// command returns the exec.Cmd that runs the program with one of its commands. The MUSTER_* and NATS_* variables are left
// out, since they may hold other services' credentials. The program gets its own process group, so Ctrl-C reaches only
// muster, which then stops the program cleanly.
func command(ctx context.Context, program, name string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, name)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MUSTER_") || strings.HasPrefix(variable, "NATS_")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	return cmd
}

// wait waits for a program to end, and then kills whatever it has started. Otherwise those processes could still be
// making changes after the program has been restarted.
func wait(cmd *exec.Cmd) error {
	err := cmd.Wait()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it fails if the group is empty
	return err
}

// limitedBuffer keeps the start of a program's output.
type limitedBuffer struct {
	limit      int
	data       []byte
	overflowed bool
	// onOverflow, if set, is called when output is dropped.
	onOverflow func()
}

func (b *limitedBuffer) Write(data []byte) (int, error) {
	room := b.limit - len(b.data)
	b.data = append(b.data, data[:min(len(data), room)]...)
	if len(data) > room {
		b.overflowed = true
		if b.onOverflow != nil {
			b.onOverflow()
		}
	}
	return len(data), nil
}

// quoted returns ": " and the output, for appending to an error message. It returns "" if there was no output.
func (b *limitedBuffer) quoted() string {
	if text := strings.TrimSpace(string(b.data)); text != "" {
		return ": " + printable.Line(text)
	}
	return ""
}
