package outside

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/action"
)

// Launch is all that a child needs to serve. It travels on standard input, so no process list shows its secrets.
type Launch struct {
	// Server is the NATS server's URL, with the credentials of the worker's own user.
	Server string `json:"server"`
	// Certificate is the only one to trust, in DER, if the server uses TLS. ServerName is a name in it.
	Certificate []byte `json:"certificate,omitempty"`
	ServerName  string `json:"server_name,omitempty"`

	// These are the fields of worker.Config. Allow holds the entries of each allow list that is set.
	Backend  string              `json:"backend"`
	Settings action.Values       `json:"settings,omitempty"`
	Secrets  string              `json:"secrets,omitempty"`
	Allow    map[string][]string `json:"allow,omitempty"`
	Holder   string              `json:"holder,omitempty"`
	LogLevel zerolog.Level       `json:"log_level"`
}

const (
	// stopTimeout is how long a child gets to stop before it is killed.
	stopTimeout = 5 * time.Second
	// A child is given up if it dies maxQuickExits times in a row, each time within quickExit of its start.
	maxQuickExits = 5
	quickExit     = 10 * time.Second
)

// Run runs the program as a child process until ctx ends, and restarts it if it crashes. It returns an error if the
// program reports one, such as a wrong setting, or if it keeps crashing at its start.
func Run(ctx context.Context, program string, launch Launch, log zerolog.Logger) error {
	delays, quickExits := backoff.New(100*time.Millisecond, 5*time.Second), 0
	for {
		started := time.Now()
		output := &childOutput{log: log}
		exit := runOnce(ctx, program, launch, output)
		if ctx.Err() != nil {
			return nil
		}
		if output.fatal != "" {
			return errors.New(output.fatal)
		}
		if time.Since(started) > quickExit {
			delays.Reset()
			quickExits = 0
		}
		quickExits++
		if quickExits == maxQuickExits {
			return fmt.Errorf("%s has stopped %d times in a row just after its start: %w", program, quickExits, exit)
		}
		log.Warn().Err(exit).Str("program", program).Msg("the worker has stopped; starting it again")
		if delays.Wait(ctx, clockwork.NewRealClock()) != nil {
			return nil
		}
	}
}

// runOnce returns how the program ended. That is never nil.
func runOnce(ctx context.Context, program string, launch Launch, output *childOutput) error {
	cmd := command(ctx, program, CommandChild)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel = func() error {
		_, err := io.WriteString(input, "stop\n")
		return err
	}
	cmd.WaitDelay = stopTimeout
	lines, writer := io.Pipe()
	cmd.Stdout, cmd.Stderr = writer, writer
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		output.copy(lines)
	}()
	if err = cmd.Start(); err == nil {
		_ = json.NewEncoder(input).Encode(launch) // if the program has died, Wait says how
		err = cmd.Wait()
	}
	writer.Close()
	<-copied
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return errors.New("exit status 0")
	}
	return err
}

// childOutput passes a child's output on to muster's log.
type childOutput struct {
	log zerolog.Logger
	// fatal is the error with which the program ended, if it logged one.
	fatal string
}

func (o *childOutput) copy(from io.Reader) {
	lines := bufio.NewReaderSize(from, 64<<10)
	for {
		line, _, err := lines.ReadLine() // a longer line comes in pieces
		if err != nil {
			return
		}
		o.write(line)
	}
}

func (o *childOutput) write(line []byte) {
	var fields map[string]any
	_ = json.Unmarshal(line, &fields) // other text, such as a panic's trace, has no level
	name, _ := fields[zerolog.LevelFieldName].(string)
	message, _ := fields[zerolog.MessageFieldName].(string)
	delete(fields, zerolog.LevelFieldName)
	delete(fields, zerolog.MessageFieldName)
	switch level, err := zerolog.ParseLevel(name); {
	case len(line) == 0:
	case name == "" || err != nil:
		o.log.Warn().Msg(printable.Line(string(line)))
	case level == zerolog.FatalLevel:
		o.fatal = printable.Line(message)
	default:
		o.log.WithLevel(level).Fields(fields).Msg(message)
	}
}
