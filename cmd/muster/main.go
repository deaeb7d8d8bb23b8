// Command muster brings a site up, and rolls changes through it.
package main

import (
	"os"

	"github.com/muster-fleet/muster/internal/app/cli"
	"github.com/muster-fleet/muster/internal/app/reclasscli"
)

func main() {
	if reclasscli.Serves(os.Args[0]) {
		os.Exit(reclasscli.Run(os.Args[0], os.Args[1:], os.Stdout, os.Stderr, os.Getenv))
	}
	os.Exit(cli.Main(os.Args[1:]))
}
