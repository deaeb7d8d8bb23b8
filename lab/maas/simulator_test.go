package maas_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/process/simclock"
)

const root = "/MAAS/api/2.0/"

// simulator is a simulated MAAS, configured like the MAAS that was recorded.
type simulator struct{ *maassim.MAAS }

func simulate(t *testing.T, clock clockwork.Clock) simulator {
	sim, err := maassim.New(maassim.Config{
		Clock: clock, Domains: []string{"maas"}, Architectures: []string{"amd64/generic"}, Series: []string{"focal", "jammy"},
		Subnets: []maas.Subnet{{ID: 1, Name: "pxe", CIDR: "127.0.8.0/22", Gateway: "127.0.8.1"}},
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
			m, _ := sim.Record(name)
			url := root + "machines/" + m.SystemID + "/?op=" + op
			if op == "allocate" {
				url = root + "machines/?op=allocate&system_id=" + m.SystemID
			}
			got := sim.ask(sim.header(0), http.MethodPost, url, "", "")
			require.Equal(t, want.HTTP, got.Code, what)
			if got.Code == http.StatusOK {
				assert.Equal(t, want.InResponse, decode[map[string]any](t, got.Body.Bytes())["status_name"], what)
			} else {
				sameBody(t, strings.ReplaceAll(want.Body, "<system_id>", m.SystemID), got.Body.String(), what)
			}
			m, _ = sim.Record(name)
			assert.Equal(t, want.After, m.Status.String(), what)
		}
	}
	assert.Equal(t, 23*9, cells)
}

// unsimulated lists the recorded cases that are skipped. They need features that the simulator lacks and muster does
// not use.
var unsimulated = []string{"create, JSON body", "allocate by name, not Ready", "set annotation"}

// replayer sends the requests in exchanges.json to a simulator that has the recorded machines.
type replayer struct {
	simulator
	t     *testing.T
	names map[string]string // hostnames, by recorded system id
}

func TestSimulatorGivesTheRecordedAnswers(t *testing.T) {
	clock := clockwork.NewFakeClock()
	r := replayer{simulate(t, clock), t, map[string]string{
		"pwr3q6": "nobmc01", "f8qrys": "work01", "yh63gd": "n091", "mkabb8": "n092",
	}}
	for _, m := range decode[[]maas.Machine](t, recording(t, "machines.json")) {
		r.names[m.SystemID] = m.Hostname
		// These machines start as Ready. The first three exchanges move them to the statuses that machines.json shows.
		if m.Hostname == "allocated01" || m.Hostname == "deployed01" || m.Hostname == "faileddeploy01" {
			m.Status = maas.Ready
		}
		r.add(maassim.Machine{Name: m.Hostname, Status: m.Status, MACs: m.MACs()})
	}
	r.add(maassim.Machine{Name: "work01", Status: maas.Ready})
	r.Inject("nobmc01", maassim.DeadBMC, maassim.Always)
	r.Inject("nobmc02", maassim.DeadBMC, maassim.Always)
	r.Inject("dup02", maassim.Conflict, maassim.Always)
	r.Inject("faileddeploy01", maassim.FailDeployment, 1)
	r.Inject("commissioning01", maassim.HangCommissioning, 1)
	r.Inject("deploying01", maassim.HangDeploying, 1)

	all, played := exchanges(t), 0
	for _, e := range all {
		switch e.Case {
		case "installation log as text":
			r.post("yhkyqk", "deploy")
			clock.Advance(time.Hour)
			require.Eventually(t, func() bool {
				return r.status("deployed01") == maas.Deployed && r.status("faileddeploy01") == maas.FailedDeployment
			}, time.Minute, time.Millisecond)
		case "link_subnet static, force":
			r.add(maassim.Machine{Name: "n091", Status: maas.Ready})
			r.add(maassim.Machine{Name: "n092", Status: maas.Ready})
		case "set_storage_layout while Deploying":
			r.post("yh63gd", "deploy")
		}
		switch {
		case slices.Contains(unsimulated, e.Case):
			continue
		case strings.HasPrefix(e.Case, "release while powered"):
			r.release(e)
		default:
			r.compare(e, r.play(e))
		}
		played++
	}
	t.Logf("played %d of %d exchanges", played, len(all))
	assert.Equal(t, len(all)-len(unsimulated), played)
}

func (r replayer) add(m maassim.Machine) { require.NoError(r.t, r.Add(m)) }

func (r replayer) status(name string) maas.Status {
	m, _ := r.Record(name)
	return m.Status
}

func (r replayer) post(recordedID, op string) {
	r.ask(r.header(0), http.MethodPost, root+"machines/"+r.translate(recordedID)+"/?op="+op, "", "")
}

// release checks only the HTTP status, because the machine's power state was set manually for the recording.
func (r replayer) release(e exchange) {
	r.post("f8qrys", "abort")
	require.Equal(r.t, e.Status, r.play(e).Code)
}

var recordedNIC = regexp.MustCompile(`\w+/interfaces/\d+`)

func (r replayer) translate(text string) string {
	for id, name := range r.names {
		m, exists := r.Record(name)
		if !exists && name == "work01" {
			m, exists = r.Record("nobmc02")
		}
		if exists {
			text = recordedNIC.ReplaceAllStringFunc(text, func(path string) string {
				if !strings.HasPrefix(path, id) {
					return path
				}
				return fmt.Sprint(id, "/interfaces/", m.BootInterface.ID)
			})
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
	case "list as a non-admin", "commission as non-admin":
		r.SetUser(maas.User{Name: "tenant"})
	case "mark_broken, owned by another admin", "deploy a machine allocated to another admin":
		r.SetUser(maas.User{Name: "another", Admin: true})
	}
	defer r.SetUser(maas.User{Name: maassim.User, Admin: true})
	return ask()
}

func (r replayer) compare(e exchange, got *httptest.ResponseRecorder) {
	t, what := r.t, e.Case+": "+e.Request.URL
	if !assert.Equal(t, e.Status, got.Code, what) {
		return
	}
	assert.Equal(t, e.Headers["Retry-After"], got.Header().Get("Retry-After"), what)
	switch {
	case string(e.Excerpt) == `"the interface object"`:
		assert.Equal(t, "127.0.9.50", decode[maas.Interface](t, got.Body.Bytes()).Links[0].Address, what)
	case e.Case == "installation log as text": // both logs have made-up text
		assert.Regexp(t, "^curtin: Installation started.\ncurtin: Installation failed", got.Body.String())
	case e.Excerpt != nil:
		r.compareExcerpt(e, got.Body.Bytes(), what)
	case e.Status == http.StatusOK: // the simulator leaves out the fields that nobody reads
		recorded := decode[map[string]any](t, []byte(e.Body))
		for field, value := range decode[map[string]any](t, got.Body.Bytes()) {
			assert.Equal(t, recorded[field], value, what)
		}
	case strings.HasPrefix(e.Headers["Content-Type"], "text/html"): // MAAS itself did not write this text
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

func TestACursorLosesEventsInTheSimulatorAsItDoesInMAAS(t *testing.T) {
	clock := clockwork.NewFakeClock()
	sim := simulate(t, clock)
	client, err := maas.NewClient(maas.Config{URL: sim.URL, APIKey: sim.APIKey})
	require.NoError(t, err)
	after := func(id int64) []maas.Event {
		events, err := client.EventsAfter(t.Context(), id)
		require.NoError(t, err)
		return events
	}
	sim.Inject("slow", maassim.LateEvents, maassim.Always)
	for i, name := range []string{"slow", "quick"} {
		macs := []string{fmt.Sprint("52:54:00:00:00:0", i)}
		require.NoError(t, client.Create(t.Context(), maas.Description{
			Hostname: name, Architecture: "amd64/generic", MACs: macs,
		}))
	}
	page := after(0)
	clock.Advance(5 * time.Second)
	assert.Empty(t, statusesOf(slices.Concat(page, after(page[0].ID)), "slow"))
	assert.Equal(t, []maas.Status{maas.Commissioning}, statusesOf(after(0), "slow"))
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
			if m, _ := sim.Record(name); !m.Status.Busy() {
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
