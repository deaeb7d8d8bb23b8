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

// Launch is the configuration that muster sends to a worker's child process. It is sent on standard input, so that its
// secrets do not appear in a process list.
type Launch struct {
	// Server is the NATS server's URL, with the credentials of the worker's own user.
	Server string `json:"server"`
	// Certificate is the server's certificate in DER form, if the server uses TLS. The child trusts no other certificate.
	// ServerName is a host name that the certificate is valid for.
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
	// maxFailedStarts is how many times Run starts a child that has never begun to serve, before Run gives up.
	maxFailedStarts = 5
	// healthyLife is how long a child must run before the restart backoff is reset.
	healthyLife = time.Minute
)

// Run runs the program as a child process until ctx ends, and restarts it whenever it stops. Run returns an error only if
// the program has never begun to serve, for example because a setting is wrong. After that, a crash only causes a
// restart, so a plan that crashes the worker cannot stop `muster up`.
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

// runOnce runs the program until it exits, and returns an error that describes the exit. The error is never nil, even for
// exit status 0.
func runOnce(ctx context.Context, program string, launch Launch, output *childOutput) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := command(ctx, program, CommandChild)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = nil, stopTimeout // when ctx ends, send "stop" (below), and kill only after the delay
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
	_ = lines.SetReadDeadline(time.Now().Add(time.Second)) // a surviving subprocess may hold the pipe open
	copying.Wait()
	return cmp.Or(err, errors.New("exit status 0"))
}
