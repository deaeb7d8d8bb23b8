package maas_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *maas.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := maas.NewClient(maas.Config{URL: server.URL, APIKey: "a:b:c"})
	require.NoError(t, err)
	return client
}

func playing(t *testing.T, name string) *maas.Client {
	body := recording(t, name)
	return clientOf(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
}

func replaying(t *testing.T, e exchange) *maas.Client {
	return clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		for key, value := range e.Headers {
			w.Header().Set(key, value)
		}
		w.WriteHeader(e.Status)
		_, _ = io.WriteString(w, e.Body)
	})
}

func named(t *testing.T, name string) exchange {
	all := exchanges(t)
	i := slices.IndexFunc(all, func(e exchange) bool { return e.Case == name })
	require.GreaterOrEqual(t, i, 0, name)
	return all[i]
}

func TestClientReadsMachines(t *testing.T) {
	machines, err := playing(t, "machines.json").Machines(t.Context(), maas.Selection{})
	require.NoError(t, err)
	raw := decode[[]map[string]any](t, recording(t, "machines.json"))
	require.Len(t, machines, 11)
	addresses := map[string]string{}
	for i, m := range machines {
		assert.Equal(t, raw[i]["status_name"], m.Status.String())
		assert.Equal(t, m.Hostname == "locked01", m.Locked)
		assert.True(t, m.Domain.Default)
		assert.NotEmpty(t, m.MACs())
		if m.Address() != "" {
			addresses[m.FQDN] = m.Address()
		}
	}
	assert.Equal(t, map[string]string{"deployed01.maas": "127.0.11.15", "locked01.maas": "127.0.11.17"}, addresses)

	m := decode[maas.Machine](t, recording(t, "machine_deployed.json"))
	assert.Equal(t, []string{"admin", "ubuntu", "jammy", "ga-22.04", "amd64/generic", "ipmi"},
		[]string{m.Owner, m.OS, m.DistroSeries, m.HWEKernel, m.Architecture, m.PowerType})
	assert.Equal(t, []string{"52:54:00:00:00:08", "52:54:00:01:00:08"}, m.MACs())
	pxe := maas.Subnet{ID: 1, Name: "pxe", CIDR: "127.0.8.0/22", Gateway: "127.0.8.1", VLAN: maas.VLAN{ID: 1}}
	assert.Equal(t, maas.Interface{
		ID: 63, Name: "eno1", Type: maas.Physical, MAC: "52:54:00:00:00:08", Tags: []string{}, VLAN: maas.VLAN{ID: 1},
		Links: []maas.Link{{ID: 131, Mode: maas.ModeAuto, Address: "127.0.11.15", Subnet: pxe}}, Parents: []string{},
	}, m.BootInterface)
	assert.Equal(t, []maas.Link{{ID: 132, Mode: maas.ModeLinkUp}}, m.Interfaces[1].Links)
	assert.Equal(t, maas.Disk{
		ID: 49, Name: "sda", Type: maas.Physical, Size: 480e9, PartitionTable: "GPT",
		Partitions: []maas.Partition{{
			ID: m.BootDisk.Partitions[0].ID, Size: 479991955456, Filesystem: maas.Filesystem{Type: "ext4", MountPoint: "/"},
		}},
	}, m.BootDisk)
	assert.Equal(t, []string{"sdb", "", "default", "default", pxe.Gateway},
		[]string{m.Disks[1].Name, m.Disks[1].PartitionTable, m.Zone.Name, m.Pool.Name, m.Gateways["ipv4"].Address})
}

// statusesOf returns the statuses that a machine went through, oldest first.
func statusesOf(events []maas.Event, hostname string) (statuses []maas.Status) {
	for _, e := range slices.Backward(events) {
		if status, changed := e.NewStatus(); changed && e.Hostname == hostname {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

func TestClientReadsEvents(t *testing.T) {
	for name, count := range map[string]int{"debug": 59, "info": 10, "empty": 0, "bmc_unreachable": 12} {
		events, err := playing(t, "events_"+name+".json").EventsAfter(t.Context(), 0)
		require.NoError(t, err)
		require.Len(t, events, count)
		for _, e := range events {
			_, changed := e.NewStatus()
			assert.Equal(t, e.Type == maas.StatusChanged, changed, e)
			assert.WithinDuration(t, time.Date(2026, 12, 25, 11, 11, 0, 0, time.UTC), e.Time(), 5*time.Minute)
		}
	}
	last, err := playing(t, "events_debug.json").LastEventID(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 605, last)
}

func TestClientReadsResults(t *testing.T) {
	for name, want := range map[string][2]string{
		"results_commissioning_failed.json": {"20-maas-01-install-lldpd", "E: Unable to fetch some archives\n"},
		"results_installation_failed.json":  {"/tmp/install.log", named(t, "installation log as text").Body},
	} {
		scripts, err := playing(t, name).FailedScripts(t.Context(), "abc123", maas.InstallationResults)
		require.NoError(t, err)
		require.Len(t, scripts, 1)
		assert.Equal(t, want, [2]string{scripts[0].Name, string(scripts[0].Output)})
	}
	none := replaying(t, named(t, "installation log when there is none"))
	scripts, err := none.FailedScripts(t.Context(), "abc123", maas.InstallationResults)
	require.NoError(t, err)
	assert.Empty(t, scripts)

	user, err := replaying(t, named(t, "whoami")).WhoAmI(t.Context())
	require.NoError(t, err)
	assert.Equal(t, maas.User{Name: "admin", Admin: true}, user)
	found, err := playing(t, "version.json").Describe(t.Context())
	require.NoError(t, err)
	assert.Contains(t, found, "MAAS 3.4.10 at")
}

func TestClientReadsEveryError(t *testing.T) {
	var read int
	for _, e := range exchanges(t) {
		if e.Status < http.StatusBadRequest {
			continue
		}
		read++
		var answer *maas.Error
		require.ErrorAs(t, replaying(t, e).Commission(t.Context(), "abc123", false), &answer, e.Case)
		assert.NotEmpty(t, answer.Message, e.Case)
		assert.NotRegexp(t, "[\n{<]|Authorization Error", answer.Message, e.Case)
		conflict := e.Case == "create, BMC address already used"
		assert.Equal(t, conflict, answer.RetryAfter == 5*time.Second, e.Case)
		assert.Equal(t, e.Status != http.StatusUnauthorized && !conflict, answer.Refused(), e.Case)
		assert.Equal(t, strings.HasSuffix(e.Case, "no rack reaches the BMC"), answer.BMCUnreachable(), e.Case)
		assert.Equal(t, e.Case == "create, dotted hostname", answer.UnknownDomain(), e.Case)
		assert.Equal(t, e.Case == "timestamp 400 s old", strings.Contains(answer.Message, "clock"), e.Case)
	}
	assert.Greater(t, read, 50)
}

func TestClientSendsWhatMAASAccepted(t *testing.T) {
	var method, path string
	var form url.Values
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		method, path, form = r.Method, r.URL.RequestURI(), r.PostForm
		_, _ = io.WriteString(w, "{}")
	})
	matches := func(name string, err error) {
		require.NoError(t, err)
		want := named(t, name).Request
		wantForm, err := url.ParseQuery(want.Body)
		require.NoError(t, err)
		assert.Equal(t, []any{want.Method, want.URL, wantForm}, []any{method, path, form}, name)
	}
	ctx := t.Context()
	matches("deploy straight from Ready",
		client.Deploy(ctx, "7tyd3g", maas.Image{DistroSeries: "jammy", UserData: "#cloud-config\n"}))
	matches("release while powered on", client.Release(ctx, "f8qrys"))
	matches("link_subnet static, force",
		client.Link(ctx, "yh63gd", 258, maas.LinkRequest{Mode: maas.ModeStatic, Subnet: "pxe", Address: "127.0.9.50"}))
	matches("set_storage_layout lvm", client.SetLayout(ctx, "yh63gd",
		maas.Layout{Type: maas.LayoutLVM, VolumeGroup: "vg1", VolumeName: "root", VolumeSize: 8 << 30}))
	matches("commission, no rack reaches the BMC", client.Commission(ctx, "pwr3q6", false))
	matches("override_failed_testing, wrong state", client.OverrideFailedTesting(ctx, "qgtsbd"))
	matches("update power address",
		client.Update(ctx, "f8qrys", maas.Description{Power: map[string]any{"power_address": "127.1.9.9"}}))
	matches("create, no rack reaches the BMC", client.Create(ctx, maas.Description{
		Hostname: "nobmc01", Architecture: "amd64/generic", MACs: []string{"52:54:00:00:00:3b"}, PowerType: "ipmi",
		Power: map[string]any{"power_address": "127.1.0.60", "power_user": "bmc", "power_pass": "example"},
	}))
}

func TestClientSendsTheRecordedSettings(t *testing.T) {
	var sent []any
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		sent = []any{r.Method, r.URL.RequestURI(), r.PostForm}
		_, _ = io.WriteString(w, "{}")
	})
	matches := func(file, name string, err error) {
		require.NoError(t, err)
		want := stepNamed(t, file, name)
		assert.Equal(t, []any{want.Request.Method, root + want.Request.Path, want.form()}, sent, name)
	}
	ctx, id := t.Context(), "racw7p"
	matches("power", "update: two flags", client.Update(ctx, id, maas.Description{
		PowerType: "ipmi", Power: map[string]any{"workaround_flags": []any{"authcap", "idzero"}},
	}))
	matches("interfaces", "update: name and tags",
		client.UpdateInterface(ctx, id, 2, maas.InterfaceUpdate{Name: "eth0", Tags: []string{"pxe", "fast", "third"}}))
	matches("interfaces", "update: vlan", client.UpdateInterface(ctx, id, 3, maas.InterfaceUpdate{VLAN: 4}))
	matches("interfaces", "link: static, default route",
		client.Link(ctx, id, 2, maas.LinkRequest{Mode: maas.ModeStatic, Subnet: "pxe", Address: "192.0.2.70", Default: true}))
	matches("layouts", "flat, root_device sdb", client.SetLayout(ctx, id, maas.Layout{Type: maas.LayoutFlat, RootDisk: 2}))
	matches("layouts", "set_boot_disk", client.SetBootDisk(ctx, id, 2))
	id = "fk4nme"
	matches("bond_vlan_bridge", "bond: again, with vlan", client.CreateInterface(ctx, id, maas.NewInterface{
		Type: maas.Bond, Parents: []int{28, 30}, InterfaceUpdate: maas.InterfaceUpdate{Name: "bond0", VLAN: 2},
	}))
	matches("bond_vlan_bridge", "vlan: create, with a name", client.CreateInterface(ctx, id, maas.NewInterface{
		Type: maas.Tagged, Parents: []int{42}, InterfaceUpdate: maas.InterfaceUpdate{Name: "storage0", VLAN: 3},
	}))
	matches("bond_vlan_bridge", "bridge: ovs, on a NIC", client.CreateInterface(ctx, id, maas.NewInterface{
		Type: maas.Bridge, Parents: []int{31},
		InterfaceUpdate: maas.InterfaceUpdate{Name: "br-ex", Params: maas.Params{"bridge_type": "ovs"}},
	}))
	const deletion = "clear: delete the bond, which has children"
	matches("bond_vlan_bridge", deletion, client.DeleteInterface(ctx, id, maas.Interface{ID: 42, Type: maas.Bond}))
	require.Error(t, client.DeleteInterface(ctx, id, maas.Interface{ID: 28, Type: maas.Physical}))
	matches("bond_vlan_bridge", deletion, nil) // nothing more was sent

	const custom = "custom_storage"
	id = "maaqhg"
	matches(custom, "clear: blank layout", client.SetLayout(ctx, id, maas.Layout{Type: maas.LayoutBlank}))
	matches(custom, "partition: EFI on sda", client.CreatePartition(ctx, id, 35, maas.EFISize, true))
	matches(custom, "partition: no size", client.CreatePartition(ctx, id, 36, 0, false))
	matches(custom, "raid: raid-1 of two partitions",
		client.CreateRAID(ctx, id, "md0", 1, []maas.Device{{Disk: 35, Partition: 56}, {Disk: 36, Partition: 57}}))
	matches(custom, "volume group: on md0", client.CreateVolumeGroup(ctx, id, "vg0", []maas.Device{{Disk: 41}}))
	matches(custom, "logical volume: root", client.CreateVolume(ctx, id, 12, "root", 40<<30))
	matches(custom, "format: volume", client.Format(ctx, id, maas.Device{Disk: 43}, "ext4"))
	matches(custom, "mount: partition", client.Mount(ctx, id, maas.Device{Disk: 35, Partition: 54}, maas.EFIMountPoint))
	id = "racw7p"
	matches("erasing", "erase again", client.Erase(ctx, id, maas.Erasure{Quick: true}))
}

func TestClientFindsTheBMCAccountInRecordedResults(t *testing.T) {
	results := stepNamed(t, "filters_and_results", "list of results").Body
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(results) })
	for user, want := range map[string]bool{"maas": true, "admin": false, "": false} {
		made, err := client.MadeBMCUser(t.Context(), "racw7p", user)
		require.NoError(t, err)
		assert.Equal(t, want, made, user)
	}
}

func TestClientFindsTheTimeZoneInRecordedResults(t *testing.T) {
	results, events := string(recording(t, "results_commissioning_failed.json")), recording(t, "events_debug.json")
	for local, ahead := range map[string]time.Duration{"11:09:56": 0, "03:09:56": -8 * time.Hour} {
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/results/") {
				_, _ = io.WriteString(w, "["+strings.ReplaceAll(results, "11:09:56", local)+"]")
			} else {
				_, _ = w.Write(events)
			}
		})
		history, _, err := client.History(t.Context(), "abc123")
		require.NoError(t, err)
		written, err := time.Parse(maas.EventTime, history[0].Created)
		require.NoError(t, err)
		assert.Equal(t, ahead, written.Sub(history[0].Time()))
	}
}

func TestClientFindsABondedMachineOnItsBootNetwork(t *testing.T) {
	m := decode[maas.Machine](t, stepNamed(t, "bond_vlan_bridge", "Deployed with bond, VLAN and bridges").Whole)
	require.Equal(t, []string{"198.51.100.60", "192.0.2.60"}, m.Addresses)
	assert.Equal(t, "192.0.2.60", m.Address())
	m.Gateways = nil
	assert.Equal(t, "192.0.2.60", m.Address(), "it needs no default route")
}
