package worker

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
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

// serveAsChild serves for the muster process that started this program. That process reads the log, and takes a fatal
// entry to mean that a restart would not help.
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
	if line, _ := input.ReadBytes('\n'); json.Unmarshal(line, &launch) != nil {
		return errors.New("the command child is only for muster to run; to serve, give no command")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		for {
			if _, err := input.ReadBytes('\n'); err != nil {
				// muster has died. Its successor takes the lease over at once, so this process must not act any more.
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
	return serve(ctx, Config{
		Conn: conn, Backend: launch.Backend, Settings: launch.Settings, Secrets: launch.Secrets, Allow: policy.Check,
		Holder: launch.Holder, Log: log.Level(launch.LogLevel),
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
