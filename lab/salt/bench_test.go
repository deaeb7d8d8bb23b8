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

// BenchmarkKeyAcceptance measures the time from asking a real master to accept a key until minion.registered is on the
// bus. The baseline is how long the master itself takes to answer that request.
func BenchmarkKeyAcceptance(b *testing.B) {
	const keys = 21
	master := saltlab.Start(b)
	conn := startBridge(b, master).Conn
	events, err := conn.SubscribeSync(api.EventSubject(api.NounMinion, api.WhatRegistered, "*"))
	require.NoError(b, err)
	accept := func(id string) (answered, published time.Duration) {
		master.PresentKeys(id)
		arrived := make(chan time.Time, 1)
		var msg *nats.Msg
		go func() {
			msg, _ = events.NextMsg(patience)
			arrived <- time.Now()
		}()
		began := time.Now()
		_, err := master.Client.Accept(b.Context(), id)
		require.NoError(b, err)
		answered, published = time.Since(began), (<-arrived).Sub(began)
		require.NotNil(b, msg)
		require.Equal(b, api.EventSubject(api.NounMinion, api.WhatRegistered, id), msg.Subject)
		return answered, published
	}
	accept("first") // the bridge is connected once this is through

	var answers, publications []time.Duration
	for b.Loop() {
		for range keys {
			answered, published := accept(fmt.Sprint("m", len(answers)))
			answers, publications = append(answers, answered), append(publications, published)
		}
	}
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(median(publications), "ms-published/median")
	b.ReportMetric(median(answers), "ms-salt-answered/median")
	b.ReportMetric(0, "ns/op")
}
