package maas_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
)

// step is one entry of a recording in configure/. A step without a request only records the machine's state.
type step struct {
	Case    string
	Request struct {
		Method, Path, User string
		Form               map[string]any
	}
	Status  int
	Body    json.RawMessage
	Summary json.RawMessage `json:"body_is_a_machine_with"`
	After   json.RawMessage `json:"machine_after"`
	Whole   json.RawMessage `json:"machine"`
}

func steps(t *testing.T, file string) []step {
	return decode[[]step](t, recording(t, "configure/"+file+".json"))
}

func stepNamed(t *testing.T, file, name string) step {
	all := steps(t, file)
	i := slices.IndexFunc(all, func(s step) bool { return s.Case == name })
	require.GreaterOrEqual(t, i, 0, name)
	return all[i]
}

func (s step) form() url.Values {
	form := url.Values{}
	for key, value := range s.Request.Form {
		values, isList := value.([]any)
		if !isList {
			values = []any{value}
		}
		for _, value := range values {
			form.Add(key, maas.FormValue(value))
		}
	}
	return form
}

// record returns the machine as it was recorded after the step, or nil if it was not recorded.
func (s step) record() json.RawMessage {
	if s.Whole != nil {
		return s.Whole
	}
	return s.After
}

// unused matches the API calls that muster never makes. They are not replayed; their recorded results are copied into
// the simulator instead.
var unused = []string{
	"op=set_default_gateway", "op=clear_default_gateways", "op=disconnect", "GET nodes/fk4nme/interfaces/",
}

// bench is a simulator with one machine, configured like the MAAS that these recordings came from.
type bench struct {
	simulator
	t       *testing.T
	clock   *clockwork.FakeClock
	ids     *strings.Replacer // replaces the recorded system ids with the simulated machine's
	created createdIDs
}

const benchHost = "base01"

func newBench(t *testing.T) bench {
	clock := clockwork.NewFakeClock()
	sim, err := maassim.New(maassim.Config{
		Clock: clock,
		Subnets: []maas.Subnet{
			{ID: 1, Name: "pxe", CIDR: "192.0.2.0/24", Gateway: "192.0.2.1", VLAN: maas.VLAN{ID: 2}},
			{ID: 2, Name: "storage", CIDR: "198.51.100.0/24", Gateway: "198.51.100.1", VLAN: maas.VLAN{ID: 3, Tag: 100}},
			{ID: 3, Name: "data", CIDR: "203.0.113.0/24", Gateway: "203.0.113.1", VLAN: maas.VLAN{ID: 4, Fabric: 1}},
		},
		DynamicRanges: []maas.Range{{Start: netip.MustParseAddr("192.0.2.180"), End: netip.MustParseAddr("192.0.2.250")}},
	})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	require.NoError(t, sim.Add(maassim.Machine{
		Name: benchHost, Status: maas.Ready, Zone: "west", Pool: "infra", Tags: []string{"kvm", "ssd"},
	}))
	b := bench{simulator: simulator{sim}, t: t, clock: clock, created: createdIDs{}}
	id := b.machine().SystemID
	b.ids = strings.NewReplacer("racw7p", id, "d4sbbx", id, "maaqhg", id,
		"fk4nme (net01)", id+" ("+benchHost+")", "fk4nme", id)
	return b
}

func (b bench) machine() maas.Machine {
	m, _ := b.Record(benchHost)
	return m
}

// settle advances the clock until the machine has no operation in progress.
func (b bench) settle() {
	require.Eventually(b.t, func() bool {
		b.clock.Advance(time.Hour)
		return !b.machine().Status.Busy()
	}, time.Minute, time.Millisecond)
}

// replay sends each step's request to the simulator, and compares the result with the recording. It returns how many
// requests it compared.
func (b bench) replay(steps []step) (compared int) {
	for _, s := range steps {
		call := s.Request.Method + " " + s.Request.Path
		if s.Request.Method == "" || slices.ContainsFunc(unused, func(part string) bool { return strings.Contains(call, part) }) {
			b.restore(s)
			continue
		}
		b.compareAnswer(s, b.send(s))
		b.compareRecord(s)
		compared++
	}
	return compared
}

func (b bench) restore(s step) {
	if s.record() != nil {
		require.NoError(b.t, b.Restore(benchHost, decode[maas.Machine](b.t, s.record())))
	}
}

// send sends a step's request, and returns the answer with the recording's ids.
func (b bench) send(s step) []byte {
	b.SetUser(maas.User{Name: cmp.Or(s.Request.User, maassim.User), Admin: s.Request.User == ""})
	path, form := b.created.inRequest(b.ids.Replace(s.Request.Path), s.form())
	got := b.ask(b.header(0), s.Request.Method, root+path, "", form.Encode())
	require.Equal(b.t, s.Status, got.Code, "%s: %s", s.Case, got.Body)
	b.created.learn(b.t, s, got.Body.Bytes())
	return b.created.asRecorded(got.Body.Bytes())
}

func (b bench) compareAnswer(s step, got []byte) {
	var text string
	switch t := b.t; {
	case s.Summary != nil:
		want := decode[map[string]any](t, s.Summary)["status_name"]
		assert.Equal(t, want, decode[map[string]any](t, got)["status_name"], s.Case)
	case s.Status == http.StatusOK && strings.Contains(s.Request.Path, "/interfaces/"):
		assert.Equal(t, outline(decode[maas.Interface](t, s.Body)), outline(decode[maas.Interface](t, got)), s.Case)
	case json.Unmarshal(s.Body, &text) == nil:
		assert.Equal(t, b.ids.Replace(text), string(got), s.Case)
	case s.Status == http.StatusOK && answerType(s) != nil:
		assert.Equal(t, answerType(s)(t, s.Body), answerType(s)(t, got), s.Case)
	default:
		assert.JSONEq(t, b.ids.Replace(string(s.Body)), string(got), s.Case)
	}
}

func (b bench) compareRecord(s step) {
	if s.record() == nil {
		return
	}
	t, want, got := b.t, decode[maas.Machine](b.t, s.record()), b.recordedMachine()
	fields := decode[map[string]any](t, s.record())
	for field, has := range map[string]any{
		"status_name": got.Status.String(), "power_type": got.PowerType, "distro_series": got.DistroSeries,
	} {
		assert.Equal(t, cmp.Or(fields[field], has), has, "%s of %s", field, s.Case)
	}
	if want.Interfaces != nil {
		assert.Equal(t, network(want), network(got), s.Case)
	}
	if want.Disks != nil {
		assert.Equal(t, storage(want), storage(got), s.Case)
	}
}

// outline formats an interface for comparison. It leaves out the link ids, which the simulator numbers differently.
func outline(nic maas.Interface) string {
	text := fmt.Sprint(nic.ID, nic.Name, nic.Type, nic.MAC, nic.Tags, nic.VLAN, nic.Parents, nic.Params)
	for _, link := range nic.Links {
		text += fmt.Sprint(" ", link.Mode, " ", link.Address, " ", link.Subnet.Name)
	}
	return text
}

func network(m maas.Machine) (lines []string) {
	route := m.Gateways["ipv4"]
	for _, nic := range m.Interfaces {
		lines = append(lines, outline(nic))
		for _, link := range nic.Links {
			if link.ID == route.LinkID {
				lines = append(lines, "default route")
			}
			if link.Address != "" { // otherwise MAAS and the simulator each show a different DHCP lease
				lines = append(lines, fmt.Sprint(m.Addresses))
			}
		}
	}
	return append(lines, route.Address)
}

func storage(m maas.Machine) (lines []string) {
	for _, d := range m.Disks {
		lines = append(lines, fmt.Sprint(d.Name, d.Type, d.Size, d.Free, d.PartitionTable, d.Filesystem))
		for _, p := range d.Partitions {
			lines = append(lines, fmt.Sprint(p.Size, p.Bootable, p.Filesystem))
		}
	}
	return append(lines, m.BootDisk.Name)
}

func TestSimulatorSetsPowerAsRecorded(t *testing.T) {
	b := newBench(t)
	b.ask(b.header(0), http.MethodPut, root+b.ids.Replace("machines/racw7p/"), "",
		"power_parameters_power_address=198.18.1.1&power_parameters_power_user=admin&power_parameters_power_pass=invented")
	assert.Equal(t, 18, b.replay(steps(t, "power")))
}

func TestSimulatorSetsInterfacesAsRecorded(t *testing.T) {
	assert.Equal(t, 13, newBench(t).replay(steps(t, "interfaces")))
}

func TestSimulatorLaysOutDisksAsRecorded(t *testing.T) {
	assert.Equal(t, 12, newBench(t).replay(steps(t, "layouts")))
}

func TestSimulatorFiltersAsRecorded(t *testing.T) {
	filters := slices.DeleteFunc(steps(t, "filters_and_results"), func(s step) bool { return s.Case != "filter" })
	assert.Equal(t, 5, newBench(t).replay(filters))
}

func TestSimulatorErasesAsRecorded(t *testing.T) {
	b := newBench(t)
	b.Inject(benchHost, maassim.FailErasing, 1)
	for _, s := range steps(t, "erasing") {
		switch s.Case {
		case "erase, which will fail":
			b.send(stepNamed(t, "bond_vlan_bridge", "deploy"))
			b.settle()
			b.replay([]step{s})
		case "failed", "erased":
			b.settle()
			b.compareRecord(s)
			assert.Equal(t, decode[maas.Machine](t, s.After).StatusMessage, b.machine().StatusMessage)
		case "events":
			s.Request.Path = strings.TrimSuffix(s.Request.Path, "&after=555")
			type page struct{ Events []maas.Event }
			want := statusesOf(decode[page](t, s.Body).Events, benchHost)
			got := statusesOf(decode[page](t, b.send(s)).Events, benchHost)
			assert.Equal(t, append([]maas.Status{maas.Allocated, maas.Deploying, maas.Deployed}, want...), got)
		default:
			b.replay([]step{s})
		}
	}
}
