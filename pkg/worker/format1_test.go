package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

const fingerprint = "00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff:00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff"

// These are tasks exactly as a coordinator wrote them in format 1. Do not update them when the format changes.
const (
	format1WithKey = `{"v":1,"id":"5f2c9a41-7","run":"job","stage":"minions","action":"salt.registered","try":1,` +
		`"target":"ctl01","parent":"kvm01","fingerprint":"` + fingerprint + `","with":[{"replace_key":true}],` +
		`"files":"job","started":"2026-03-14T09:26:53Z",` +
		`"opened":"2026-03-14T09:26:53Z","deadline":"2026-03-14T09:41:53Z","limit":900000000000}`
	format1WithoutKey = `{"v":1,"id":"5f2c9a41-8","run":"job","stage":"minions","action":"salt.registered","try":1,` +
		`"target":"ctl02","parent":"kvm01","with":[{"replace_key":true}],` +
		`"files":"job","started":"2026-03-14T09:26:53Z",` +
		`"opened":"2026-03-14T09:26:53Z","deadline":"2026-03-14T09:41:53Z","limit":900000000000}`
)

func TestAFingerprintOfFormat1BecomesAnInput(t *testing.T) {
	b := bustest.Start(t)
	b.Clock = clockwork.NewFakeClockAt(time.Date(2026, 3, 14, 9, 27, 0, 0, time.UTC))
	for target, message := range map[string]string{"ctl01": format1WithKey, "ctl02": format1WithoutKey} {
		_, err := b.JS.Publish(t.Context(), "muster.task.salt-bridge.default.job.minions."+target, []byte(message))
		require.NoError(t, err)
	}

	type keyParams struct {
		ReplaceKey bool `json:"replace_key"`
	}
	bridge := action.Service{Name: "salt-bridge", Noun: api.NounMinion}
	w := worker.New(b.Worker(), bridge)
	worker.Handle(w, action.Spec[keyParams]{Name: "salt.registered", Service: bridge}, time.Second,
		func(_ context.Context, task *worker.Task, p keyParams) error {
			task.Say("inputs %v, parent %s, replace_key %t, last %t", task.Inputs, task.Parent, p.ReplaceKey, task.Last())
			return nil
		})
	b.Go(w.Run)

	for target, inputs := range map[string]string{"ctl01": "map[fingerprint:" + fingerprint + "]", "ctl02": "map[]"} {
		subject := api.EventSubject(bridge.Noun, api.WhatResult, target)
		got, _ := bustest.Await(b, subject, 0, func(api.Outcome) bool { return true })
		assert.Equal(t, result(api.Succeeded, "", "inputs "+inputs+", parent kvm01, replace_key true, last false"), got.Result)
	}
}
