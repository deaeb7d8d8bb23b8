package access_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// stamps holds the stamp of each user who may send commands.
var stamps = map[string]sender.Sender{
	"ci": {Name: "ci", Role: "ci"}, "deploy": {Name: "deploy", Role: "ci"},
	"operator": {Name: "operator", Role: "operator"}, "alice": {Name: "alice", Role: "operator"},
	"admin": {Name: "admin", Role: "operator"},
}

// serveApprovals answers approve requests as the coordinator does. Each answer is the request's subject, which is also
// sent to the channel.
func (s site) serveApprovals() <-chan string {
	asked := make(chan string, 1000)
	handle := func(ctx context.Context, _ []byte) (any, error) {
		asked <- bus.Subject(ctx)
		return bus.Subject(ctx), nil
	}
	go bus.Serve(s.t.Context(), s.conns["coordinator"], "test", map[string]bus.Handler{ //nolint:errcheck // ends with the test
		api.SubjectRunApprove: handle, sender.Anyone.Stamp(api.SubjectRunApprove): handle,
	})
	require.Eventually(s.t, func() bool {
		_, err := bus.Request[string](s.t.Context(), s.conns["ci"], api.SubjectRunApprove, nil)
		return err == nil
	}, time.Minute, time.Millisecond)
	<-asked
	return asked
}

// commands returns the subjects in the commands stream. It first stores a command of its own, which it leaves out, so
// that every earlier command has been stored.
func (s site) commands() (subjects []string) {
	ctx := s.t.Context()
	last, err := s.js("admin").Publish(ctx, "muster.cmd.last", nil)
	require.NoError(s.t, err)
	stream, err := s.js("admin").Stream(ctx, api.StreamCommands)
	require.NoError(s.t, err)
	for sequence := uint64(1); sequence < last.Sequence; sequence++ {
		m, err := stream.GetMsg(ctx, sequence)
		require.NoError(s.t, err)
		subjects = append(subjects, m.Subject)
	}
	return subjects
}

func TestEachCommandArrivesWithItsSendersNameAndRole(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.serveApprovals()
	var want []string
	for user, by := range stamps {
		arrived, err := bus.Request[string](t.Context(), s.conns[user], api.SubjectRunApprove, nil)
		require.NoError(t, err)
		assert.Equal(t, by.Stamp(api.SubjectRunApprove), *arrived)
		_, err = s.js(user).Publish(t.Context(), api.CommandApprove, nil)
		require.NoError(t, err)
		want = append(want, by.Stamp(api.CommandApprove))
	}
	assert.Equal(t, want, s.commands())
}

// Each user tries every way to choose a subject that NATS offers. Whatever arrives must have that user's own stamp.
func TestNobodyForgesANameOrARole(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"viewer", "vera", "dashboard", "ci", "deploy", "operator", "alice", "port-prober", "reclass"} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			asked := s.serveApprovals()
			// A user who can have this message delivered elsewhere has chosen its body.
			_, err := s.js("ci").Publish(t.Context(), "muster.event.custom.go.a", []byte(`{"run": "r"}`))
			require.NoError(t, err)
			_, err = s.js("coordinator").Publish(t.Context(), "muster.run.r.started", []byte(`{"run": "r"}`))
			require.NoError(t, err)

			victim, promoted := sender.Sender{Name: "bob", Role: "operator"}, sender.Sender{Name: user, Role: "operator"}
			for i, subject := range []string{
				api.CommandApprove, victim.Stamp(api.CommandApprove), promoted.Stamp(api.CommandApprove),
				api.SubjectRunApprove, victim.Stamp(api.SubjectRunApprove), promoted.Stamp(api.SubjectRunApprove),
				"muster.cmd.by.operator.bob.cmd.run.approve", "muster.cmd." + victim.Stamp(api.CommandApprove),
				"muster.cmd.*", "muster.cmd.>", "muster.cmd.$1", "muster.cmd.{{wildcard(1)}}", "muster.*.operator.bob.cmd.run.approve",
			} {
				s.tryToReach(user, subject, fmt.Sprint("c", i))
			}

			arrived := s.commands()
			_, err = bus.Request[string](t.Context(), s.conns["admin"], api.SubjectRunApprove, nil)
			require.NoError(t, err)
			for len(asked) > 0 {
				if subject := <-asked; subject != stamps["admin"].Stamp(api.SubjectRunApprove) {
					arrived = append(arrived, subject)
				}
			}
			own, maySend := stamps[user]
			assert.Equal(t, maySend, len(arrived) > 0, arrived)
			for _, subject := range arrived {
				// A message that a consumer delivers may keep its first subject, which is no command's.
				isReplay := subject == "muster.event.custom.go.a" || subject == "muster.run.r.started"
				by, _ := sender.Split(subject)
				assert.True(t, by == own || isReplay, "%s has sent %s", user, subject)
			}
		})
	}
}

// tryToReach has a user publish to a subject, and then ask the server to publish there in each way that it can.
func (s site) tryToReach(user, subject, consumerName string) {
	conn, ctx := s.conns[user], s.t.Context()
	headers := nats.Header{
		"Nats-Request-Info": {`{"acc": "bob", "user": "bob"}`}, "Nats-Subject": {subject}, "Nats-Trace-Dest": {subject},
	}
	for _, m := range []*nats.Msg{
		{Subject: subject, Reply: conn.NewInbox()},
		{Subject: subject, Reply: conn.NewInbox(), Header: headers},
		{Subject: api.CommandApprove, Reply: subject, Header: headers},
		{Subject: api.CommandApprove, Header: nats.Header{"Nats-Schedule": {"@every 1s"}, "Nats-Schedule-Target": {subject}}},
		{Subject: "$JS.API.STREAM.INFO." + api.StreamLog, Reply: subject},
		{Subject: sender.WhoAmI, Reply: subject},
	} {
		require.NoError(s.t, conn.PublishMsg(m))
	}
	if !strings.ContainsAny(subject, "*>") {
		s.listen(user, subject) // a push consumer delivers only to a subject that has a subscriber
	}
	for _, stream := range []string{api.StreamLog, api.StreamEvents} {
		if stream == api.StreamEvents && user == "port-prober" {
			continue // it may not read events, and the request would only time out
		}
		_, _ = s.js(user).CreatePushConsumer(ctx, stream, jetstream.ConsumerConfig{
			Name: "push-" + consumerName, DeliverSubject: subject, AckPolicy: jetstream.AckNonePolicy,
		})
		_, err := s.js(user).CreateConsumer(ctx, stream, jetstream.ConsumerConfig{Name: consumerName})
		require.NoError(s.t, err)
		require.NoError(s.t, conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+stream+"."+consumerName, subject, nil))
	}
	require.NoError(s.t, conn.Flush())
}

// A stored command has another user's stamp, so nobody may read one back and have the server deliver it again.
func TestNobodyReadsOrErasesAStoredCommand(t *testing.T) {
	t.Parallel()
	for _, u := range access.Users(catalog(), named...) {
		for _, subject := range u.Sends {
			if u.Name != access.Coordinator && strings.Contains(subject, api.StreamCommands) {
				assert.Equal(t, "$JS.API.STREAM.INFO."+api.StreamCommands, subject, u.Name)
			}
		}
	}
	s := newSite(t)
	_, err := s.js("alice").Publish(t.Context(), api.CommandCancel, nil)
	require.NoError(t, err)
	_, err = s.js("ci").PublishMsg(t.Context(), &nats.Msg{Subject: api.CommandCancel, Header: nats.Header{"Nats-Rollup": {"all"}}})
	require.Error(t, err)
	assert.Equal(t, []string{stamps["alice"].Stamp(api.CommandCancel)}, s.commands())
}

func TestANameIsRefused(t *testing.T) {
	t.Parallel()
	for why, names := range map[string]string{
		"cannot be a user's name": `Alice a.b a@example a* > $G SYS MUSTER ../a a"b 1a -a é ` + strings.Repeat("a", 41),
		"muster itself uses":      "viewer ci operator admin system coordinator dashboard sys muster",
		"a user and a worker":     "reclass port-prober",
		"exists already":          "alice",
	} {
		for name := range strings.FieldsSeq(names) {
			users := []access.Named{named[0], {Name: name, Role: access.Viewer}}
			assert.ErrorContains(t, access.Check(catalog(), users), why, name)
		}
	}
	assert.ErrorContains(t, access.Check(nil, []access.Named{{Name: "bob", Role: access.Admin}}), "operator, ci or viewer")
	assert.NoError(t, access.Check(catalog(), []access.Named{{Name: "bob_smith-2", Role: access.CI}}))
}
