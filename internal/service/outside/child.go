package outside

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/process/backoff"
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

// ServingLine is what a child prints once its settings are accepted and it begins to serve.
const ServingLine = `{"serving":true}`

const (
	// stopTimeout is how long a child gets to stop before it is killed.
	stopTimeout = 5 * time.Second
	// maxFailedStarts is how often a child may die before it has ever served.
	maxFailedStarts = 5
	// healthyLife is how long a child must live for the delay between restarts to start over.
	healthyLife = time.Minute
)

// Run runs the program as a child process until ctx ends, and restarts it whenever it stops. Run returns an error only if
// the program has never served, as with a wrong setting. So a run whose action crashes the worker cannot take a server down.
func Run(ctx context.Context, program string, launch Launch, log zerolog.Logger) error {
	delays, hasServed := backoff.New(100*time.Millisecond, 15*time.Second), false
	for starts := 1; ; starts++ {
		started, output := time.Now(), &childOutput{log: log.With().Str("program", program).Logger()}
		exit := runOnce(ctx, program, launch, output)
		hasServed = hasServed || output.served
		if output.fatal != "" {
			exit = errors.New(output.fatal)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case !hasServed && output.fatal != "":
			return exit
		case !hasServed && starts == maxFailedStarts:
			return fmt.Errorf("%s has stopped %d times before it began to serve: %w", program, starts, exit)
		case time.Since(started) > healthyLife:
			delays.Reset()
		}
		output.log.Warn().Err(exit).Msg("the worker has stopped; starting it again")
		if delays.Wait(ctx, clockwork.NewRealClock()) != nil {
			return nil
		}
	}
}

// runOnce returns how the program ended. That is never nil.
func runOnce(ctx context.Context, program string, launch Launch, output *childOutput) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := command(ctx, program, CommandChild)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = nil, stopTimeout // the line below asks it to stop, and it is killed only after the delay
	lines, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer lines.Close()
	cmd.Stdout, cmd.Stderr = writer, writer
	err = cmd.Start()
	writer.Close()
	if err != nil {
		return err
	}
	var copying sync.WaitGroup
	copying.Go(func() { output.copy(lines) })
	go func() { // if the program has died, these writes fail, and Wait says why
		_ = json.NewEncoder(input).Encode(launch)
		<-ctx.Done()
		_, _ = io.WriteString(input, "stop\n")
	}()
	err = wait(cmd)
	_ = lines.SetReadDeadline(time.Now().Add(time.Second)) // a process that has left the group may hold the pipe open
	copying.Wait()
	return cmp.Or(err, errors.New("exit status 0"))
}
