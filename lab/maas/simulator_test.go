package maas_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/internal/simclock"
)

const api = "/MAAS/api/2.0/"

// simulator is set up as the recorded MAAS was.
type simulator struct{ *maassim.MAAS }

func simulate(t *testing.T, clock clockwork.Clock) simulator {
	sim, err := maassim.New(maassim.Config{
		Clock: clock, Domains: []string{"maas"}, Architectures: []string{"amd64/generic"}, Series: []string{"focal", "jammy"},
	})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return simulator{sim}
}

func (s simulator) header(age time.Duration) string {
	key := strings.Split(s.APIKey, ":")
	return fmt.Sprintf(`OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", oauth_consumer_key="%s", `+
		`oauth_token="%s", oauth_signature="&%s", oauth_nonce="%s", oauth_timestamp="%d"`,
		key[0], key[1], key[2], rand.Text(), time.Now().Add(-age).Unix())
}

func (s simulator) ask(header, method, url, kind, body string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Authorization", header)
	r.Header.Set("Content-Type", cmp.Or(kind, "application/x-www-form-urlencoded"))
	s.ServeHTTP(w, r)
	return w
}

func sameBody(t *testing.T, want, got, what string) {
	t.Helper()
	if strings.HasPrefix(want, "{") {
		assert.JSONEq(t, want, got, what)
	} else {
		assert.Equal(t, want, got, what)
	}
}

func TestSimulatorFollowsTheOpMatrix(t *testing.T) {
	matrix := decode[map[string]struct {
		Status maas.Status
		Ops    map[string]struct {
			HTTP       int
			Body       string
			After      string `json:"status_after"`
			InResponse string `json:"status_in_response"`
		}
	}](t, recording(t, "op_matrix.json"))
	sim, cells := simulate(t, clockwork.NewFakeClock()), 0
	for statusName, row := range matrix {
		assert.Equal(t, statusName, row.Status.String())
		for op, want := range row.Ops {
			cells++
			name, what := fmt.Sprint("m", cells), op+" from "+statusName
			require.NoError(t, sim.Add(maassim.Machine{Name: name, Status: row.Status}))
			m, _ := sim.Look(name)
			url := api + "machines/" + m.SystemID + "/?op=" + op
			if op == "allocate" {
				url = api + "machines/?op=allocate&system_id=" + m.SystemID
			}
			got := sim.ask(sim.header(0), http.MethodPost, url, "", "")
			require.Equal(t, want.HTTP, got.Code, what)
			if got.Code == http.StatusOK {
				assert.Equal(t, want.InResponse, decode[map[string]any](t, got.Body.Bytes())["status_name"], what)
			} else {
				sameBody(t, strings.ReplaceAll(want.Body, "<system_id>", m.SystemID), got.Body.String(), what)
			}
			m, _ = sim.Look(name)
			assert.Equal(t, want.After, m.Status.String(), what)
		}
	}
	assert.Equal(t, 23*9, cells)
}

// unsimulated are the cases, by a part of their name, that need what the simulator lacks and muster does not use.
var unsimulated = []string{
	"non-admin", "another admin", "op- path form", "create, JSON body", "allocate by name", "unknown kernel",
	"installation log as text", "annotation", "link_subnet", "set_storage_layout",
}

// replayer plays exchanges.json to a simulator that holds the recorded machines.
type replayer struct {
	simulator
	t     *testing.T
	names map[string]string // by recorded system id
}

func TestSimulatorGivesTheRecordedAnswers(t *testing.T) {
	r := replayer{simulate(t, clockwork.NewFakeClock()), t, map[string]string{"pwr3q6": "nobmc01", "f8qrys": "work01"}}
	for _, m := range decode[[]maas.Machine](t, recording(t, "machines.json")) {
		r.names[m.SystemID] = m.Hostname
		require.NoError(t, r.Add(maassim.Machine{Name: m.Hostname, Status: m.Status, MACs: m.MACs(), Locked: m.Locked}))
	}
	require.NoError(t, r.Add(maassim.Machine{Name: "work01", Status: maas.Ready}))
	r.Inject("nobmc01", maassim.DeadBMC, maassim.Always)
	r.Inject("nobmc02", maassim.DeadBMC, maassim.Always)
	r.Inject("dup02", maassim.Conflict, maassim.Always)

	// The first three brought machines into the statuses that machines.json shows.
	var played int
	for _, e := range exchanges(t)[3:] {
		switch {
		case slices.ContainsFunc(unsimulated, func(part string) bool { return strings.Contains(e.Case, part) }):
		case strings.HasPrefix(e.Case, "release while powered"):
			r.release(e)
		default:
			played++
			r.compare(e, r.play(e))
		}
	}
	t.Logf("played %d exchanges", played)
	assert.Greater(t, played, 70)
}

// release compares no answer: the recording had the power state set by hand.
func (r replayer) release(e exchange) {
	id := r.translate("f8qrys")
	r.ask(r.header(0), http.MethodPost, api+"machines/"+id+"/?op=abort", "", "")
	require.Equal(r.t, e.Status, r.play(e).Code)
}

func (r replayer) translate(text string) string {
	for id, name := range r.names {
		m, exists := r.Look(name)
		if !exists && name == "work01" {
			m, exists = r.Look("nobmc02")
		}
		if exists {
			text = strings.ReplaceAll(text, id, m.SystemID)
		}
	}
	return text
}

func (r replayer) play(e exchange) *httptest.ResponseRecorder {
	header, key := r.header(0), strings.Split(r.APIKey, ":")
	ask := func() *httptest.ResponseRecorder {
		return r.ask(header, e.Request.Method, r.translate(e.Request.URL), e.Request.ContentType, r.translate(e.Request.Body))
	}
	switch e.Case {
	case "no Authorization header, list", "no Authorization header, one machine":
		header = ""
	case "unknown consumer key":
		header = strings.Replace(header, key[0], "x", 1)
	case "unknown token key":
		header = strings.Replace(header, key[1], "x", 1)
	case "timestamp 400 s old":
		header = r.header(400 * time.Second)
	case "timestamp 1 h ahead":
		header = r.header(-time.Hour)
	case "nonce used twice":
		ask()
	}
	return ask()
}

func (r replayer) compare(e exchange, got *httptest.ResponseRecorder) {
	t, what := r.t, e.Case+": "+e.Request.URL
	if !assert.Equal(t, e.Status, got.Code, what) {
		return
	}
	assert.Equal(t, e.Headers["Retry-After"], got.Header().Get("Retry-After"), what)
	switch {
	case e.Excerpt != nil:
		r.compareExcerpt(e, got.Body.Bytes(), what)
	case e.Status == http.StatusOK: // the simulator leaves out the fields that nobody reads
		recorded := decode[map[string]any](t, []byte(e.Body))
		for field, value := range decode[map[string]any](t, got.Body.Bytes()) {
			assert.Equal(t, recorded[field], value, what)
		}
	case strings.HasPrefix(e.Headers["Content-Type"], "text/html"): // the wording is not MAAS's own
	case e.Case == "create, bad power type": // the simulator does not know each driver's parameters
		assert.Equal(t, decode[map[string]any](t, []byte(e.Body))["power_type"],
			decode[map[string]any](t, got.Body.Bytes())["power_type"])
	default:
		sameBody(t, r.translate(e.Body), got.Body.String(), what)
	}
}

func (r replayer) compareExcerpt(e exchange, body []byte, what string) {
	want := decode[map[string]any](r.t, e.Excerpt)
	if hostnames, isList := want["hostnames"]; isList {
		got := []any{}
		for _, m := range decode[[]maas.Machine](r.t, body) {
			got = append(got, m.Hostname)
		}
		assert.Equal(r.t, hostnames, got, what)
		return
	}
	got := decode[map[string]any](r.t, body)
	for _, field := range []string{"hostname", "status", "status_name", "status_message", "owner", "locked"} {
		assert.Equal(r.t, want[field], got[field], "%s of %s", field, what)
	}
}

func TestSimulatedMachinesTakeTheRecordedPaths(t *testing.T) {
	recorded, err := playing(t, "events_debug.json").EventsAfter(t.Context(), 0)
	require.NoError(t, err)
	clock := simclock.Start(t.Context())
	sim := simulate(t, clock)
	client, err := maas.NewClient(maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	require.NoError(t, err)
	settle := func(name string) maas.Machine {
		for {
			if m, _ := sim.Look(name); !m.Status.Busy() {
				return m
			}
			<-clock.After(time.Second)
		}
	}
	machines := decode[[]maas.Machine](t, recording(t, "machines.json"))
	for name, fault := range map[string]maassim.Fault{
		"deployed01": 0, "failedcomm01": maassim.FailCommissioning,
		"failedtest01": maassim.FailTesting, "faileddeploy01": maassim.FailDeployment,
	} {
		want := machines[slices.IndexFunc(machines, func(m maas.Machine) bool { return m.Hostname == name })]
		sim.Inject(name, fault, 1)
		require.NoError(t, client.Create(t.Context(), maas.Description{
			Hostname: name, Architecture: "amd64/generic", MACs: want.MACs(),
		}))
		if m := settle(name); m.Status == maas.Ready {
			require.NoError(t, client.Deploy(t.Context(), m.SystemID, maas.Image{}))
		}
		m := settle(name)
		events, _, err := client.History(t.Context(), m.SystemID)
		require.NoError(t, err)
		assert.Equal(t, statusesOf(recorded, name), statusesOf(events, name), name)
		assert.Equal(t, []string{want.StatusMessage, want.Owner}, []string{m.StatusMessage, m.Owner}, name)
	}
}
