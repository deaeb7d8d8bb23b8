package worker

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/service/outside"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/bus"
)

// serveAsChild runs the worker as a child of the muster process that started this program. The parent reads the child's
// log. A fatal entry tells the parent that restarting the child would not help.
func serveAsChild(declared action.Worker, serve Serve) {
	log := zerolog.New(os.Stderr)
	if err := runChild(declared, serve, log); err != nil {
		log.WithLevel(zerolog.FatalLevel).Msg(err.Error())
		os.Exit(2)
	}
}

func runChild(declared action.Worker, serve Serve, log zerolog.Logger) error {
	var launch outside.Launch
	input := bufio.NewReader(os.Stdin)
	if line, _ := input.ReadBytes('\n'); json.Unmarshal(line, &launch) != nil || launch.Server == "" {
		return errors.New("only muster may run the command `child`; to start the worker yourself, run it without a command")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() { // any further line from the parent asks the worker to stop
		for {
			if _, err := input.ReadBytes('\n'); err != nil {
				// The parent has died. The next muster process takes over this worker's lease without waiting, so this process and
				// its subprocesses must stop now. Kill the whole process group, which muster created for this program alone.
				_ = syscall.Kill(0, syscall.SIGKILL)
				os.Exit(1)
			}
			stop()
		}
	}()
	policy, err := allow.FromLists(launch.Allow)
	if err != nil {
		return err
	}
	conn, err := connectToParent(declared.Name, launch)
	if err != nil {
		return err
	}
	defer conn.Close()
	return callServe(ctx, serve, Config{
		Conn: conn, Backend: launch.Backend, Settings: launch.Settings, Secrets: launch.Secrets, Allow: policy.Check,
		Holder: launch.Holder, Log: log.Level(launch.LogLevel), Declaration: &declared,
		onRun: func() { fmt.Fprintln(os.Stderr, "\n"+outside.ServingLine) },
	})
}

func connectToParent(name string, launch outside.Launch) (*nats.Conn, error) {
	if launch.Certificate == nil {
		return bus.Connect(launch.Server, name)
	}
	leaf, err := x509.ParseCertificate(launch.Certificate)
	if err != nil {
		return nil, err
	}
	pinned := x509.NewCertPool()
	pinned.AddCert(leaf)
	return bus.Connect(launch.Server, name, nats.Secure(&tls.Config{RootCAs: pinned, ServerName: launch.ServerName}))
}
