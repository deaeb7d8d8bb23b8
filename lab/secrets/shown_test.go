package secrets_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// scrubbed is the start of a backend's message that repeats secrets, after muster has replaced the secrets with ***.
const scrubbed = "echo ***"

// search collects everything that a muster server shows, so that the test can search it for secrets.
type search struct {
	t     *testing.T
	urls  map[string]string // by user
	env   string            // a further variable for the commands that run starts
	tasks *nats.Subscription
	// shown holds the collected text, keyed by where it was seen. logins lists the keys under which the marks type holds
	// the NATS users' passwords.
	shown  map[string]string
	logins []string
}

// watch starts a search. Call it before any run starts, because a finished run's tasks are soon purged.
func watch(t *testing.T, m *marks, server *musterlab.Shell) *search {
	s := &search{t: t, urls: map[string]string{}, shown: map[string]string{}}
	for _, user := range access.Names(services.Catalog()) {
		printed := server.Run("muster", "env", "--user", user)
		require.Zero(t, printed.Code, printed.Err)
		s.urls[user] = strings.Split(printed.Out, "'")[1]
		address, err := url.Parse(s.urls[user])
		require.NoError(t, err)
		password, _ := address.User.Password()
		m.given("login of "+user, password)
		s.logins = append(s.logins, "login of "+user)
	}
	admin := s.connect(access.Admin)
	var err error
	s.tasks, err = admin.SubscribeSync("muster.task.>")
	require.NoError(t, err)
	require.NoError(t, admin.Flush())
	return s
}

func (s *search) connect(user string) *nats.Conn {
	conn, err := bus.Connect(s.urls[user], "search")
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	return conn
}

func (s *search) keep(what, text string) string {
	require.NotEmpty(s.t, text, what)
	s.shown[what] += text + "\n"
	return text
}

// run runs muster as a user, and returns all that it printed.
func (s *search) run(user string, code int, args ...string) string {
	s.t.Helper()
	ended := musterlab.NewShell(s.t, "NATS_URL="+s.urls[user], "MUSTER_LOG_LEVEL=debug", s.env).Run("muster", args...)
	require.Equal(s.t, code, ended.Code, "%v: %s%s", args, ended.Out, ended.Err)
	s.keep("muster "+args[0], ended.Out+ended.Err)
	return ended.Out + ended.Err
}

func get(t *testing.T, address, password string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	request.SetBasicAuth("anyone", password)
	answer, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, answer.StatusCode, "%s: %s", address, body)
	return string(body)
}

// readRun reads a run in every way that is open to a viewer, and returns the rows of its report.
func (s *search) readRun(id, web, webPassword string) map[string]api.Target {
	s.run(access.Viewer, 0, "status", id)
	s.run(access.Viewer, 0, "why", id)
	s.run(access.Viewer, 0, "why", id, "--json")
	var report api.Report
	printed := s.run(access.Viewer, 0, "status", id, "--json")
	require.NoError(s.t, json.NewDecoder(strings.NewReader(printed)).Decode(&report))
	pages := []string{"/", "/data/runs", "/data/fleet", "/data/run?run=" + id}
	rows := musterlab.Rows(report)
	for _, row := range rows {
		pages = append(pages, "/data/history?run="+id+"&host="+url.QueryEscape(row.Name))
	}
	for _, page := range pages {
		s.keep("the dashboard", get(s.t, web+page, webPassword))
	}
	viewer := s.connect(access.Viewer)
	for _, subject := range []string{api.SubjectRunGet, api.SubjectRunTargets, api.SubjectRunWait, api.SubjectRunWhy} {
		answer, err := bus.Request[json.RawMessage](s.t.Context(), viewer, subject, api.RunRequest{Run: id})
		require.NoError(s.t, err)
		s.keep(subject, string(*answer))
	}
	return rows
}

// readBus reads more than a viewer can: every message in every stream except the uploaded files, and the services'
// statistics.
func (s *search) readBus() {
	ctx := s.t.Context()
	js, err := jetstream.New(s.connect(access.Admin))
	require.NoError(s.t, err)
	streams := js.StreamNames(ctx)
	for name := range streams.Name() {
		stream, err := js.Stream(ctx, name)
		require.NoError(s.t, err)
		state := stream.CachedInfo().State
		holdsFiles := name == "OBJ_"+api.BucketFiles || name == "OBJ_"+api.BucketUploads
		for at := max(state.FirstSeq, 1); at <= state.LastSeq && !holdsFiles; at++ {
			msg, err := stream.GetMsg(ctx, at)
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				continue
			}
			require.NoError(s.t, err)
			text := s.keep(name, fmt.Sprintln(msg.Subject, msg.Header, string(msg.Data)))
			if strings.HasPrefix(msg.Subject, api.EventSubject(api.NounMachine, api.WhatStatus, "")) {
				s.keep("the facts", text)
			}
		}
	}
	require.NoError(s.t, streams.Err())
	s.drain("the tasks", s.tasks)

	operator := s.connect(access.Operator)
	answers, err := operator.SubscribeSync(operator.NewInbox())
	require.NoError(s.t, err)
	for _, subject := range []string{"$SRV.INFO", "$SRV.STATS"} {
		require.NoError(s.t, operator.PublishRequest(subject, answers.Subject, nil))
	}
	s.drain("the services' figures", answers)
}

// drain collects messages until no more arrive. It fails the test if there is none.
func (s *search) drain(what string, sub *nats.Subscription) {
	msg, err := sub.NextMsg(time.Minute)
	require.NoError(s.t, err, what)
	for ; err == nil; msg, err = sub.NextMsg(500 * time.Millisecond) {
		s.keep(what, fmt.Sprintln(msg.Subject, string(msg.Data)))
	}
}
