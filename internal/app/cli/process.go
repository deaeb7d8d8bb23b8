package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/muster-fleet/muster/internal/process/heap"
)

// Main calls Run with this process's standard streams and environment. SIGINT and SIGTERM interrupt the command.
func Main(args []string) int {
	heap.Pace()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	// Catch SIGPIPE, so that a run is not killed when the reader of its output exits, as `head` does. signal.Ignore would
	// not do, because child processes such as ssh would inherit the ignored signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var out io.Writer = os.Stdout
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		out = pipeWriter{os.Stdout}
	}
	return Run(ctx, args, IO{In: os.Stdin, Out: out, Err: os.Stderr, LookupEnv: os.LookupEnv})
}

// pipeWriter discards output once the pipe's reader has exited, so that a broken pipe does not change the exit code.
type pipeWriter struct{ w io.Writer }

func (p pipeWriter) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(data), nil
	}
	return n, err
}
