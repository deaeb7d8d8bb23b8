// Command muster brings a site up, and says as early as it can be certain whether enough of it came up.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/muster-fleet/muster/internal/cli"
	"github.com/muster-fleet/muster/internal/reclasscli"
)

func main() {
	if reclasscli.Serves(os.Args[0]) {
		os.Exit(reclasscli.Run(os.Args[0], os.Args[1:], os.Stdout, os.Stderr, os.Getenv))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Run(ctx, os.Args[1:], cli.IO{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, LookupEnv: os.LookupEnv}))
}
