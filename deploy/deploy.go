// Package deploy holds the files for installing muster. It embeds the one that `muster cluster` completes.
package deploy

import _ "embed" // for go:embed

// NATS is the configuration of each server of a cluster, without the variables that tell them apart.
//
//go:embed nats/nats.conf
var NATS string
