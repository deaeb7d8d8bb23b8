package client_test

import (
	"context"
	"log"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/services/coordinator"
)

// exampleServer starts a NATS server and a coordinator in this process, in place of `muster up`.
func exampleServer() (conn *nats.Conn, stop func()) {
	host, err := embedded.StartInMemory(embedded.HostConfig{Catalog: services.Catalog(), Log: zerolog.Nop()})
	if err == nil {
		cfg := coordinator.Config{Catalog: services.Catalog(), Store: store.Layout{Memory: true}}
		err = host.Serve(context.Background(), host.Coordinator(cfg))
	}
	if err != nil {
		log.Panic(err)
	}
	return host.Conn, host.Close
}
