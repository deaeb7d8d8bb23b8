package access_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// site is a NATS server that has muster's streams, and a connection for each user.
type site struct {
	t     *testing.T
	conns map[string]*nats.Conn
}

func newSite(t *testing.T) site {
	t.Helper()
	server, err := broker.Start(broker.Config{Workers: catalog(), Named: named, Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	s := site{t, map[string]*nats.Conn{}}
	for _, user := range access.Names(catalog(), named...) {
		conn, err := server.Connect(user)
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		conn.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
		s.conns[user] = conn
	}
	require.NoError(t, store.Ensure(t.Context(), s.js(access.Coordinator), store.Layout{Memory: true}))
	return s
}

func (s site) js(user string) jetstream.JetStream {
	js, err := jetstream.New(s.conns[user])
	require.NoError(s.t, err)
	return js
}

// listen subscribes to the subjects as user; the server refuses any that the user may not read. heard returns the messages
// that have arrived since its last call.
func (s site) listen(user string, subjects ...string) (heard func() []*nats.Msg) {
	all := make(chan *nats.Msg, 4096)
	for _, subject := range subjects {
		_, err := s.conns[user].ChanSubscribe(subject, all)
		require.NoError(s.t, err)
	}
	require.NoError(s.t, s.conns[user].Flush())
	return func() (messages []*nats.Msg) {
		require.NoError(s.t, s.conns[user].Flush())
		for len(all) > 0 {
			messages = append(messages, <-all)
		}
		return messages
	}
}

const (
	readers   = "viewer vera dashboard " + starters
	starters  = "ci deploy " + operators
	operators = "operator alice"
	modellers = "maas-watcher kvm-provisioner salt-bridge kube-watcher reclass port-prober"
	workers   = modellers
)

var named = []access.Named{
	{Name: "alice", Role: access.Operator}, {Name: "deploy", Role: access.CI}, {Name: "vera", Role: access.Viewer},
}

// catalog returns the workers that the tests name. Any other worker gets its rights by the same rules.
func catalog() action.Catalog {
	return slices.DeleteFunc(services.Catalog(), func(w action.Worker) bool {
		return !slices.Contains(strings.Fields(workers), w.Name)
	})
}

func TestEachUserReachesOnlyItsOwnSubjects(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ears := map[string]func() []*nats.Msg{"": s.listen(access.Admin, "muster.>", "stored.>", "$KV.>", "$O.>", "$JS.API.>")}
	for _, u := range access.Users(catalog()) {
		ears[u.Name] = s.listen(u.Name, u.Serves...)
	}
	// taker is the user who receives the subject; "" means JetStream. senders are the users who may publish to the subject,
	// besides admin, who may publish anywhere.
	for _, c := range []struct{ subject, taker, senders string }{
		{"muster.api.run.get", "coordinator", readers + " coordinator notifier"},
		{"muster.api.run.wait", "coordinator", readers},
		{"muster.api.hosts.get", "coordinator", readers + " coordinator"},
		{"muster.api.run.start", "coordinator", starters},
		{"muster.api.run.retry", "coordinator", starters},
		{"muster.api.run.cancel", "coordinator", starters},
		{"muster.cmd.run.start", "", starters},
		{"muster.api.doctor.maas-watcher.east", "maas-watcher", starters},
		{"muster.api.reclass.value", "reclass", operators + " " + modellers},
		{"muster.api.reclass.node", "reclass", operators},
		{"muster.api.reclass.node_absent", "reclass", operators},
		{"muster.api.reclass.plan", "reclass", operators + " coordinator"},
		{"muster.event.custom.go.a", "", starters},
		{"muster.event.machine.status.a", "", "maas-watcher"},
		{"muster.event.vm.result.a", "", "kvm-provisioner"},
		{"muster.event.minion.classify.a", "", "salt-bridge"},
		{"muster.event.object.result.a", "", "kube-watcher"},
		{"muster.event.port.result.a", "", "port-prober"},
		{"muster.event.model.node.a", "", "reclass"},
		{"muster.event.command.refused.run.start", "", "coordinator"},
		{"stored.muster.event.vm.up.a", "", ""},
		{"muster.run.r.finished", "", "coordinator"},
		{"muster.task.port-prober.default.r.s.a", "", "coordinator"},
		{"muster.text.salt-bridge.r.s.x.a", "", "salt-bridge"},
		{"muster.text.port-prober.r.s.x.a", "", "port-prober"},
		{"muster.api.console.default", "kvm-provisioner", "maas-watcher salt-bridge kube-watcher reclass port-prober"},
		{"$JS.API.STREAM.MSG.GET.MUSTER_TEXT", "", starters + " coordinator"},
		{"$JS.API.CONSUMER.CREATE.MUSTER_TEXT.x", "", starters + " coordinator"},
		{"$JS.API.STREAM.PURGE.MUSTER_TEXT", "", "coordinator"},
		{"muster.notify.state", "", "notifier"},
		{"$JS.API.STREAM.PURGE.MUSTER_NOTIFY", "", "notifier coordinator"},
		{"$JS.API.STREAM.MSG.DELETE.MUSTER_NOTIFY", "", "notifier coordinator"},
		{"$KV.MUSTER_LEASES.notifier", "", "notifier"},
		{"muster.log.cursor", "", "coordinator"},
		{"$KV.MUSTER_LEASES.coordinator", "", "coordinator"},
		{"$KV.MUSTER_LEASES.salt-bridge", "", "salt-bridge"},
		{"$KV.MUSTER_LEASES.maas-watcher.east", "", "maas-watcher"},
		{"$O.MUSTER_FILES.C.x", "", operators + " coordinator"},
		{"$O.MUSTER_BLOBS.C.x", "", operators + " coordinator maas-watcher salt-bridge kube-watcher"},
		{"$O.MUSTER_UPLOADS.C.deploy.x", "", "coordinator"},
		{"muster.history.done.r.x", "", "coordinator"},
		{"$JS.API.STREAM.MSG.GET.MUSTER_LOG", "", readers + " coordinator notifier " + workers},
		{"$JS.API.STREAM.MSG.GET.MUSTER_EVENTS", "", readers + " coordinator reclass maas-watcher kvm-provisioner salt-bridge"},
		{"$JS.API.STREAM.MSG.GET.MUSTER_COMMANDS", "", "coordinator"},
		{"$JS.API.STREAM.MSG.GET.OBJ_MUSTER_UPLOADS", "", "coordinator"},
		{"$JS.API.CONSUMER.CREATE.OBJ_MUSTER_UPLOADS.x", "", "coordinator"},
		{"$JS.API.STREAM.MSG.GET.OBJ_MUSTER_FILES", "", "coordinator " + modellers},
		{"$JS.API.CONSUMER.CREATE.OBJ_MUSTER_FILES.x", "", "coordinator " + modellers},
		{"$JS.API.DIRECT.GET.OBJ_MUSTER_FILES.$O.MUSTER_FILES.C.x", "", "coordinator"},
		{"$JS.API.STREAM.PURGE.MUSTER_LOG", "", "coordinator"},
		{"$JS.API.STREAM.UPDATE.MUSTER_LOG", "", "coordinator"},
		{"$JS.API.STREAM.DELETE.MUSTER_LOG", "", "coordinator"},
		{"$JS.API.STREAM.SNAPSHOT.OBJ_MUSTER_FILES", "", "coordinator"},
	} {
		for user, conn := range s.conns {
			require.NoError(t, conn.Publish(c.subject, []byte(user)))
			require.NoError(t, conn.Flush())
		}
		var arrived []string
		for _, m := range ears[c.taker]() {
			if _, subject := sender.Split(m.Subject); subject == c.subject {
				arrived = append(arrived, string(m.Data))
			}
		}
		assert.ElementsMatch(t, strings.Fields(c.senders+" admin"), arrived, c.subject)
	}
}

func TestNobodyOverhearsASecret(t *testing.T) {
	t.Parallel()
	const secret, ours = "hunter2", "kube-watcher reclass coordinator admin"
	s, ears := newSite(t), map[string]func() []*nats.Msg{}
	for _, user := range access.Names(catalog(), named...) {
		if !slices.Contains(strings.Fields(ours+" operator"), user) {
			ears[user] = s.listen(user, ">", "_INBOX.>", "_R_.>", "muster.>", "stored.>", "$O.>", "_INBOX.kube-watcher.>")
		}
	}
	_, err := s.conns["reclass"].Subscribe(api.SubjectModelValue, func(m *nats.Msg) {
		_ = m.Respond([]byte(`"` + secret + `"`))
	})
	require.NoError(t, err)
	require.NoError(t, s.conns["reclass"].Flush())
	for _, user := range []string{"operator", "kube-watcher"} {
		value, err := bus.Request[string](t.Context(), s.conns[user], api.SubjectModelValue, nil)
		require.NoError(t, err)
		assert.Equal(t, secret, *value)
	}
	text := trytext.Stored{ID: "x", Text: api.Text{
		Service: "kube-watcher", Run: "r", Stage: "s", Target: "a", Content: secret,
	}}
	require.NoError(t, trytext.Put(t.Context(), s.js("kube-watcher"), text))
	file := []byte(strings.Repeat(secret, 1<<20)) // large enough to need flow control
	name := blob.FileName("r", blob.Name(file))
	require.NoError(t, blob.Files.Put(t.Context(), s.js("operator"), name, file))
	got, err := blob.Files.Get(t.Context(), s.js("kube-watcher"), name)
	require.NoError(t, err)
	assert.Len(t, got, len(file))
	_, err = s.js("operator").Publish(t.Context(), api.CommandStart, []byte(secret))
	require.NoError(t, err)

	for user, heard := range ears {
		assert.Empty(t, heard(), user)
	}
}

func TestThoseWhoWatchHearWhatIsStoredOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, user := range []string{"viewer", "ci", "operator"} {
		sub, err := s.conns[user].SubscribeSync("muster.>")
		require.NoError(t, err)
		require.NoError(t, s.conns[user].Flush())
		_, err = s.js("coordinator").Publish(t.Context(), "muster.run.r.gate", nil, jetstream.WithExpectLastSequence(99))
		require.Error(t, err)
		for _, step := range [][2]string{
			{"admin", "muster.event.custom.go.a"}, {"kvm-provisioner", "muster.event.vm.up.a"},
			{"coordinator", "muster.run.r.finished"},
		} {
			_, err := s.js(step[0]).Publish(t.Context(), step[1], nil)
			require.NoError(t, err)
			m, err := sub.NextMsg(time.Minute)
			require.NoError(t, err)
			assert.Equal(t, step[1], m.Subject)
		}
	}
	events, err := s.js("admin").Stream(t.Context(), api.StreamEvents)
	require.NoError(t, err)
	assert.EqualValues(t, 6, events.CachedInfo().State.Msgs, "an echo is not stored again")
}

// NATS lets a client choose any subject for a request's reply, or for a consumer's deliveries. A user must not be able to
// use that to make the server publish where the user may not.
func TestNobodyWritesByWayOfTheServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	asked := make(chan string, 100)
	handle := func(_ context.Context, body []byte) (any, error) {
		asked <- string(body)
		return nil, nil
	}
	go bus.Serve(ctx, s.conns["coordinator"], "test", map[string]bus.Handler{ //nolint:errcheck // Serve ends with the test
		api.SubjectRunCancel: handle, sender.Anyone.Stamp(api.SubjectRunCancel): handle,
	})
	cancel := func(body string) bool {
		_, err := bus.Request[any](ctx, s.conns["ci"], api.SubjectRunCancel, body)
		return err == nil
	}
	require.Eventually(t, func() bool { return cancel("ready") }, time.Minute, time.Millisecond)
	<-asked
	_, err := s.js("coordinator").Publish(ctx, "muster.run.r.started", []byte(`{"run": "r"}`))
	require.NoError(t, err)

	for _, user := range strings.Fields(readers + " " + workers) {
		for i, victim := range []string{
			// Users who may start runs may also publish to these three subjects directly.
			"muster.event.custom.go.a", api.CommandCancel, api.SubjectRunCancel,
			"muster.event.command.refused.a", "muster.run.r.finished", "muster.log.cursor", "$KV.MUSTER_LEASES.coordinator",
		} {
			if strings.Contains(starters, user) && i < 3 {
				continue
			}
			s.listen(user, victim) // a push consumer delivers only to a subject that has a subscriber
			require.NoError(t, s.conns[user].PublishRequest("$JS.API.STREAM.INFO."+api.StreamLog, victim, nil))
			consumer, err := s.js(user).CreatePushConsumer(ctx, api.StreamLog, jetstream.ConsumerConfig{
				Name: fmt.Sprint(user, i), DeliverSubject: victim,
			})
			if err == nil && victim == api.SubjectRunCancel {
				require.Eventually(t, func() bool {
					info, err := consumer.Info(ctx)
					return err == nil && info.Delivered.Consumer > 0
				}, time.Minute, time.Millisecond)
			} else if err == nil {
				assert.False(t, consumer.CachedInfo().PushBound, "%s delivers to %s", user, victim)
			}
		}
	}
	require.True(t, cancel("last"))
	assert.JSONEq(t, `"last"`, <-asked)
	for name, want := range map[string]uint64{
		api.StreamLog: 1, api.StreamEvents: 0, api.StreamCommands: 0, "KV_MUSTER_LEASES": 0,
	} {
		stream, err := s.js("admin").Stream(ctx, name)
		require.NoError(t, err)
		assert.Equal(t, want, stream.CachedInfo().State.Msgs, name)
	}
}

func TestAnOverwrittenFileIsRefused(t *testing.T) {
	t.Parallel()
	s, name := newSite(t), blob.FileName("r", blob.Name([]byte("ours")))
	require.NoError(t, blob.Files.Put(t.Context(), s.js("operator"), name, []byte("theirs")))
	_, err := blob.Files.Get(t.Context(), s.js("kube-watcher"), name)
	assert.ErrorIs(t, err, blob.ErrMisnamed)
}

// The coordinator's errors quote parts of a plan. If it followed an object store link from a plan to an uploaded file, an
// error could reveal a secret in that file.
func TestALinkToAFileIsNotFollowed(t *testing.T) {
	t.Parallel()
	s, file := newSite(t), []byte("password: hunter2")
	hash := blob.Name(file)
	require.NoError(t, blob.Files.Put(t.Context(), s.js("operator"), blob.FileName("r", hash), file))
	link := fmt.Sprintf(`{"name": %q, "nuid": "x", "options": {"link": {"bucket": "MUSTER_FILES", "name": "r/%[1]s"}}}`, hash)
	meta := "$O.MUSTER_BLOBS.M." + base64.URLEncoding.EncodeToString([]byte(hash))
	_, err := s.js("ci").Publish(t.Context(), meta, []byte(link))
	require.NoError(t, err)
	_, err = blob.Large.GetFrom(t.Context(), s.js("coordinator"), "ci", hash)
	assert.ErrorIs(t, err, blob.ErrMisnamed)
}
