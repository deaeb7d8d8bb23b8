package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
)

// Main is Run, with the signals, streams and environment of this process.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	// A reader that leaves, as `head` does, must not end a run. signal.Ignore would pass on to programs such as ssh.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var out io.Writer = os.Stdout
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		out = pipe{os.Stdout}
	}
	return Run(ctx, args, IO{In: os.Stdin, Out: out, Err: os.Stderr, LookupEnv: os.LookupEnv})
}

// pipe drops what is written after its reader has left, so that the exit code stays the command's own.
type pipe struct{ w io.Writer }

func (p pipe) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(data), nil
	}
	return n, err
}
