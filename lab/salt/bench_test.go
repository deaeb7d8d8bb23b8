package salt_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// BenchmarkKeyAcceptance measures the time from when a real master stores an accepted key until minion.registered is on
// the bus. The baseline is the time that Salt itself takes, from the accept request until it stores the key.
func BenchmarkKeyAcceptance(b *testing.B) {
	const keys = 21
	master := saltlab.Start(b)
	conn := startBridge(b, master).Conn
	events, err := conn.SubscribeSync(api.EventSubject(api.NounMinion, api.WhatRegistered, "*"))
	require.NoError(b, err)
	accept := func(id string) (bySalt, byMuster time.Duration) {
		master.AddPendingKeys(id)
		arrived := make(chan time.Time, 1)
		var msg *nats.Msg
		go func() {
			msg, _ = events.NextMsg(waitTimeout)
			arrived <- time.Now()
		}()
		asked := time.Now()
		_, err := master.Client.Accept(b.Context(), id)
		require.NoError(b, err)
		accepted, published := master.AcceptedAt(id), <-arrived
		require.NotNil(b, msg)
		require.Equal(b, api.EventSubject(api.NounMinion, api.WhatRegistered, id), msg.Subject)
		return accepted.Sub(asked), published.Sub(accepted)
	}
	accept("first") // once this returns, the bridge is connected

	var acceptances, publications []time.Duration
	for b.Loop() {
		for range keys {
			bySalt, byMuster := accept(fmt.Sprint("m", len(acceptances)))
			acceptances, publications = append(acceptances, bySalt), append(publications, byMuster)
		}
	}
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(median(publications), "median-ms-to-publish")
	b.ReportMetric(median(acceptances), "median-ms-for-salt-to-accept")
	b.ReportMetric(0, "ns/op")
}
