package maas_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// createdIDs maps the recorded id of each thing that a replay has created to the simulator's id for it. A key is spelt
// as in a path, such as "partition/54". The simulator's ids are large, so they occur nowhere else in its answers.
type createdIDs map[string]string

var (
	// creates gives the kind of thing that a request creates, by the end of its path.
	creates = map[string]string{
		"create_bond": "interfaces", "create_vlan": "interfaces", "create_bridge": "interfaces", "/partitions/": "partition",
		"/raids/": "raid", "/volume-groups/": "volume-group", "create_logical_volume": "blockdevices",
	}
	fieldKinds = map[string]string{
		"parent": "interfaces", "parents": "interfaces", "partitions": "partition", "block_devices": "blockdevices",
		"id": "blockdevices",
	}
	idInPath = regexp.MustCompile(`[a-z-]+/\d+`)
	longID   = regexp.MustCompile(`\b1\d{7}\b`)
)

func (c createdIDs) learn(t *testing.T, s step, answer []byte) {
	type ids struct {
		ID     int
		Device struct{ ID int } `json:"virtual_device"`
	}
	for end, kind := range creates {
		if s.Status == http.StatusOK && s.Request.Method == http.MethodPost && strings.HasSuffix(s.Request.Path, end) {
			recorded, simulated := decode[ids](t, s.Body), decode[ids](t, answer)
			c[fmt.Sprint(kind, "/", recorded.ID)] = strconv.Itoa(simulated.ID)
			c[fmt.Sprint("blockdevices/", recorded.Device.ID)] = strconv.Itoa(simulated.Device.ID)
		}
	}
}

func (c createdIDs) inRequest(path string, form url.Values) (string, url.Values) {
	for field, values := range form {
		for i, value := range values {
			if id := c[fieldKinds[field]+"/"+value]; id != "" {
				values[i] = id
			}
		}
	}
	return idInPath.ReplaceAllStringFunc(path, func(part string) string {
		if kind, _, _ := strings.Cut(part, "/"); c[part] != "" {
			return kind + "/" + c[part]
		}
		return part
	}), form
}

func (c createdIDs) asRecorded(answer []byte) []byte {
	return longID.ReplaceAllFunc(answer, func(id []byte) []byte {
		for key, simulated := range c {
			if _, recorded, _ := strings.Cut(key, "/"); simulated == string(id) {
				return []byte(recorded)
			}
		}
		return id
	})
}

// recordedMachine returns the simulated machine with the recording's ids.
func (b bench) recordedMachine() maas.Machine {
	text, err := json.Marshal(b.machine())
	require.NoError(b.t, err)
	return decode[maas.Machine](b.t, b.created.asRecorded(text))
}

func decodeAny[T any](t *testing.T, data []byte) any { return decode[T](t, data) }

// answerType returns a function that reads all that muster knows of the answer to a step, or nil for other calls.
func answerType(s step) func(*testing.T, []byte) any {
	type volume struct {
		ID, Size int
		Name     string
	}
	switch path, isList := s.Request.Path, s.Request.Method == http.MethodGet; {
	case strings.HasSuffix(path, "/vlans/"):
		return decodeAny[[]maas.VLAN]
	case strings.HasSuffix(path, "/raids/") && isList:
		return decodeAny[[]maas.RAID]
	case strings.HasSuffix(path, "/raids/"):
		return decodeAny[maas.RAID]
	case strings.HasSuffix(path, "/volume-groups/") && isList:
		return decodeAny[[]maas.VolumeGroup]
	case strings.HasSuffix(path, "/volume-groups/"):
		return decodeAny[maas.VolumeGroup]
	case strings.Contains(path, "/volume-group/"):
		return decodeAny[volume]
	case strings.Contains(path, "/partition"):
		return decodeAny[maas.Partition]
	case strings.Contains(path, "/blockdevices/"):
		return decodeAny[maas.Disk]
	}
	return nil
}

// follow replays a recording in which the machine is also deployed and released. It loads the machine only from the first
// step, and compares every later record. before may prepare a step, and returns false to leave it out.
func (b bench) follow(all []step, before func(step) bool) (compared int) {
	b.restore(all[0])
	b.send(stepNamed(b.t, "power", "update: to manual"))
	for _, s := range all[1:] {
		switch {
		case !before(s):
		case s.Request.Method == "":
			b.settle()
			b.compareRecord(s)
		case s.Case == "release": // the recorded machine was off, so it became Ready at once
			b.send(s)
		default:
			compared += b.replay([]step{s})
		}
	}
	return compared
}

func TestSimulatorBuildsBondsVLANsAndBridgesAsRecorded(t *testing.T) {
	b := newBench(t)
	modes := func(m maas.Machine) (all []string) {
		for _, nic := range m.Interfaces {
			all = append(all, nic.Type+" "+nic.MAC+" "+nic.Links[0].Mode)
		}
		return all
	}
	assert.Equal(t, 39, b.follow(steps(t, "bond_vlan_bridge"), func(s step) bool {
		switch s.Case {
		case "bond: MTU above the VLAN's": // the recording leaves these two requests out
			for _, nic := range []string{"31", "33"} {
				b.ask(b.header(0), http.MethodPut, root+b.ids.Replace("nodes/fk4nme/interfaces/")+nic+"/", "", "vlan=4")
			}
		case "Deployed with bond, VLAN and bridges": // only this step shows the disks
			require.NoError(t, b.Restore(benchHost, maas.Machine{Disks: decode[maas.Machine](t, s.Whole).Disks}))
		case "after commissioning": // the simulator gives the interfaces new ids
			b.settle()
			assert.Equal(t, modes(decode[maas.Machine](t, s.record())), modes(b.machine()))
			return false
		case "afresh, after restore_networking_configuration":
			b.restore(s)
		}
		return true
	}))
}

func TestSimulatorBuildsCustomStorageAsRecorded(t *testing.T) {
	b, all := newBench(t), steps(t, "custom_storage")
	assert.Equal(t, len(all)-4, b.follow(all, func(s step) bool {
		if s.Whole != nil { // the recording's interfaces occur only here, so they are not compared
			b.settle()
			assert.Equal(t, storage(decode[maas.Machine](t, s.Whole)), storage(b.machine()))
		}
		return s.Whole == nil
	}))
}

func TestAModelWithCustomDisksGivesAPlanThatRehearses(t *testing.T) {
	t.Parallel()
	sh := musterlab.NewShell(t)
	model := filepath.Join("..", "model", "testdata", "custom-disks")
	plan := sh.Run("muster", "plan", "--model", model)
	require.Zero(t, plan.Code, plan.Err)
	report, code := sh.Report("rehearse", sh.File(plan.Out))
	require.Zero(t, code)
	changes := musterlab.Rows(report)["configure box01.north.example"].Changes
	assert.Equal(t, []any{"200GB", "/"}, []any{changes["create volume vg0-root"], changes["mount vg0-root"]})
}

func TestARehearsalHasTheInterfacesAndDisksThatThePlanNeeds(t *testing.T) {
	t.Parallel()
	sh := musterlab.NewShell(t)
	report, _ := sh.Report("rehearse", sh.File(`
targets:
  metal:
    - name: plain
      with:
        configure:
          interfaces: {a: {mac: "52:54:00:00:00:09", subnet: storage, vlan: 5002}}
          disk_layout: {type: lvm, disk: {sda: {type: physical, partition_schema: {part1: {size: 9T}}}}}
    - name: listed
      with:
        configure:
          interfaces:
            a: {mac: "52:54:00:00:00:01"}
            uplink: {type: bond, parents: [a, eno1], bond_mode: 802.3ad,
                     mode: static, ip: 192.0.2.9, subnet: pxe, gateway: 192.0.2.1}
            back: {type: vlan, parents: [uplink], subnet: storage}
    - kvm[01:03]
stages:
  - name: configure
    action: maas.configure
    targets: metal
    with:
      interfaces:
        bond0: {type: bond, parents: [eno0, ens1f1], bond_mode: 802.3ad, mtu: 9000}
        br0: {type: bridge, parents: [bond0], subnet: front, bridge_stp: false}
        bond0.100: {type: vlan, parents: [bond0], vid: 100}
        br-storage: {type: bridge, parents: [bond0.100], mode: static, subnet: storage}
        bond0.200: {type: vlan, parents: [bond0], vid: 200, mode: dhcp}
      disk_layout:
        type: custom
        disk:
          md0: {type: raid, level: 0, devices: [nvme0n1, nvme1n1]}
          vg0: {type: lvm, devices: [md0], volume: {root: {size: 30T, type: xfs, mount: /}, data: {size: 100%}}}
  - {name: deploy, action: maas.deploy, targets: metal}`))
	rows := musterlab.Rows(report)
	require.Len(t, rows, 10)
	for name, row := range rows {
		assert.Equal(t, api.Succeeded, row.Status, "%s: %s", name, row.Message)
	}
	assert.Contains(t, rows["configure kvm01"].Changes, "create br-storage")
}
