package sender_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

func TestAnyLocalNameSurvivesAStamp(t *testing.T) {
	for _, name := range []string{"alice", "a.smith", `CORP\a smith`, "a@corp.example", "*", ">", "100%", "é"} {
		want := sender.Sender{Name: name, Role: sender.Operator}
		stamped := want.Stamp(api.CommandCancel)
		assert.True(t, server.IsValidPublishSubject(stamped), stamped)
		got, subject := sender.Split(stamped)
		assert.Equal(t, want, got)
		assert.Equal(t, api.CommandCancel, subject)
	}
}

func TestAMissingStampGivesFullRightsOnlyInASharedAccount(t *testing.T) {
	shared, apart := sender.Rules{}, sender.Rules{Required: true}
	by, err := shared.OfRequest(api.SubjectRunApprove)
	require.NoError(t, err)
	assert.Zero(t, by)
	assert.Zero(t, shared.OfCommand(api.CommandApprove))
	_, err = apart.OfRequest(api.SubjectRunApprove)
	assert.ErrorIs(t, err, &api.Error{Code: api.CodeNotAllowed})
	assert.Equal(t, sender.Sender{Role: sender.CI}, apart.OfCommand(api.CommandApprove))
}

// olderUsers has the shape of a users.conf from before commands were stamped.
const olderUsers = `accounts {
  MUSTER {
    users: [{user: coordinator, password: p, permissions: {publish: ["$JS.API.>"], subscribe: ["_INBOX.>", "muster.api.run.*"]}}]
    exports: [{service: "muster.cmd.>"}]
  }
  ci {
    users: [{user: ci, password: p, permissions: {publish: ["muster.cmd.>"], subscribe: ["_INBOX.>", "muster.>"]}}]
    imports: [{service: {account: MUSTER, subject: "muster.cmd.>"}}]
  }
}`

func TestTheServersConfigurationIsRecognised(t *testing.T) {
	for name, c := range map[string]struct {
		config string
		stamps bool
		err    error
	}{
		"current": {config: access.Config(nil, func(string) string { return "p" }), stamps: true},
		"older":   {config: olderUsers, err: sender.ErrOldUsers},
		"shared":  {config: `accounts {MUSTER {users: [{user: coordinator, password: p}, {user: ci, password: p}]}}`},
		"open":    {config: "max_payload: 1MB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := &server.Options{DontListen: true, NoSigs: true}
			require.NoError(t, options.ProcessConfigString(c.config))
			s, err := server.NewServer(options)
			require.NoError(t, err)
			s.Start()
			defer s.Shutdown()
			require.True(t, s.ReadyForConnections(time.Minute))
			connect := func(user string) *nats.Conn {
				conn, err := bus.Connect("", user, nats.InProcessServer(s), nats.UserInfo(user, "p"))
				require.NoError(t, err)
				t.Cleanup(conn.Close)
				return conn
			}
			stamps, err := sender.Stamps(t.Context(), connect(access.Coordinator))
			assert.Equal(t, c.err, err)
			assert.Equal(t, c.stamps, stamps)
			assert.Equal(t, c.err, sender.CheckUsers(connect(access.CI)))
		})
	}
}
