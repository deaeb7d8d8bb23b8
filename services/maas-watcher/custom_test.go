package maaswatcher_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

// storage describes a machine's storage, with one line for each thing in use. Sizes are in GB, and sda#2 is the second
// partition of sda.
func (s *site) storage(name string) (lines []string) {
	has, err := s.operator.Storage(s.t.Context(), s.machine(name))
	require.NoError(s.t, err)
	names := map[maas.Device]string{}
	add := func(name string, size uint64, f maas.Filesystem) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %.1f %s %s", name, float64(size)/1e9, f.Type, f.MountPoint)))
	}
	for _, disk := range has.Disks {
		if names[maas.Device{Disk: disk.ID}] = disk.Name; disk.Type != maas.Physical || disk.Filesystem.Type != "" {
			add(disk.Name, disk.Size, disk.Filesystem)
		}
		for i, p := range disk.Partitions {
			names[maas.Device{Disk: disk.ID, Partition: p.ID}] = fmt.Sprint(disk.Name, "#", i+1)
			add(fmt.Sprint(disk.Name, "#", i+1), p.Size, p.Filesystem)
		}
	}
	addGroup := func(name, kind string, members []maas.Member) {
		var all []string
		for _, member := range members {
			all = append(all, names[member.Device()])
		}
		lines = append(lines, fmt.Sprint(name, " is ", kind, " of ", slices.Sorted(slices.Values(all))))
	}
	for _, raid := range has.RAIDs {
		addGroup(raid.Name, raid.Level, raid.Members)
	}
	for _, group := range has.VolumeGroups {
		addGroup(group.Name, "lvm", group.Members)
	}
	return slices.Sorted(slices.Values(lines))
}

func disks(uefi bool, names string) maassim.Hardware {
	return maassim.Hardware{Disks: strings.Fields(names), DiskSize: 2e12, UEFI: uefi}
}

func customLayout(t *testing.T, text string) with { return with{"disk_layout": parse(t, text)} }

// formulaLayouts has the layouts that salt-formula-maas's README describes with the key `disk`. Its RAID 10 has a third
// disk here, because MAAS refuses one of two.
var formulaLayouts = map[string]struct {
	hardware     maassim.Hardware
	layout, want string
}{
	"a whole disk": {disks(false, "sdb sda"), `
type: flat
bootable_device: sda
disk: {sda: {type: physical, partition_schema: {part1: {size: 100%, type: ext4, mount: /}}}}`,
		"sda#1 2000.0 ext4 /"},

	"a bit of everything": {disks(false, "vdb vda vdc vdd vde vdf vdg"), `
type: custom
bootable_device: vda
disk:
  vda: {type: physical, partition_schema: {part1: {size: 10G, type: ext4, mount: /}, part2: {size: 2G}, part3: {size: 3G}}}
  vdc: {type: physical, partition_schema: {part1: {size: 100G}}}
  vdd: {type: physical, partition_schema: {part1: {size: 100G}}}
  raid0: {type: raid, level: 10, devices: [vde, vdf, vdg],
          partition_schema: {part1: {size: 10G}, part2: {size: 2G}, part3: {size: 3G}}}
  raid1: {type: raid, level: 1, partitions: [vdc-part1, vdd-part1]}
  volume_group2:
    type: lvm
    devices: [raid1]
    volume: {tmp: {size: 5G, type: ext4, mount: /tmp}, log: {size: 7G, type: ext4, mount: /var/log}}`,
		`vda#1 10.0 ext4 /, vda#2 2.0, vda#3 3.0, vdc#1 100.0 raid, vdd#1 100.0 raid,
		vde 2000.0 raid, vdf 2000.0 raid, vdg 2000.0 raid, raid0 is raid-10 of [vde vdf vdg], raid0 3000.0,
		raid0#1 10.0, raid0#2 2.0, raid0#3 3.0, raid1 is raid-1 of [vdc#1 vdd#1], raid1 100.0 lvm-pv,
		volume_group2 is lvm of [raid1], volume_group2-tmp 5.0 ext4 /tmp, volume_group2-log 7.0 ext4 /var/log`},

	"two mirrors of whole disks": {disks(true, "sda sdb sdc sdd"), `
type: custom
bootable_device: sda
disk:
  md0: {type: raid, level: 1, devices: [sda, sdb], partition_schema: {part1: {size: 230G, type: ext4, mount: /}}}
  md1: {type: raid, level: 1, devices: [sdc, sdd],
        partition_schema: {part1: {size: 1890G, type: ext4, mount: /var/lib/libvirt}}}`,
		`sda#1 0.5 fat32 /boot/efi, sda#2 1999.5 raid, sdb#1 2000.0 raid, sdc 2000.0 raid, sdd 2000.0 raid,
		md0 is raid-1 of [sda#2 sdb#1], md0 1999.5, md0#1 230.0 ext4 /,
		md1 is raid-1 of [sdc sdd], md1 2000.0, md1#1 1890.0 ext4 /var/lib/libvirt`},

	"volumes on mirrors": {disks(false, "sda sdb sdc sdd"), `
type: custom
disk:
  sda: &small {type: physical, partition_schema: {part1: {size: 239G}}}
  sdb: *small
  sdc: &large {type: physical, partition_schema: {part1: {size: 1990G}}}
  sdd: *large
  md0: {type: raid, level: 1, partitions: [sda-part1, sdb-part1]}
  md1: {type: raid, level: 1, partitions: [sdc-part1, sdd-part1]}
  vgssd: {type: lvm, devices: [md0], volume: {root: {size: 230G, type: ext4, mount: /}}}
  vghdd: {type: lvm, devices: [md1], volume: {libvirt: {size: 1800G, type: ext4, mount: /var/lib/libvirt}}}`,
		`sda#1 239.0 raid, sdb#1 239.0 raid, sdc#1 1990.0 raid, sdd#1 1990.0 raid,
		md0 is raid-1 of [sda#1 sdb#1], md0 239.0 lvm-pv, md1 is raid-1 of [sdc#1 sdd#1], md1 1990.0 lvm-pv,
		vgssd is lvm of [md0], vgssd-root 230.0 ext4 /, vghdd is lvm of [md1], vghdd-libvirt 1800.0 ext4 /var/lib/libvirt`},

	"a volume on a partition": {disks(true, "sda"), volumeOnPartition,
		`sda#1 0.5 fat32 /boot/efi, sda#2 50.0 lvm-pv, sda#3 10.0 ext4 /var/lib/libvirt/images,
		vg0 is lvm of [sda#2], vg0-root 40.0 ext4 /`},
}

const volumeOnPartition = `
type: custom
bootable_device: sda
disk:
  sda: {type: physical,
        partition_schema: {part1: {size: 50G}, part2: {size: 10G, type: ext4, mount: /var/lib/libvirt/images/}}}
  vg0: {type: lvm, partitions: [sda-part1], volume: {root: {size: 40G, type: ext4, mount: /}}}`

func items(list string) (all []string) {
	for item := range strings.SplitSeq(list, ",") {
		all = append(all, strings.TrimSpace(item))
	}
	return all
}

func TestTheFormulasLayoutsAreBuiltOnceWhereverTheWatcherIsKilled(t *testing.T) {
	for name, c := range formulaLayouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, params := newSite(t), customLayout(t, c.layout)
			built := s.survivesEveryKill(params, func(name string) { s.ready(name, c.hardware) }, s.storage)
			assert.ElementsMatch(t, items(c.want), built)
			s.succeeds(deploy("whole", nil))
			assert.Equal(t, "whole.maas: Deployed, and configured", s.succeeds(configure("whole", params)).Message)
		})
	}
}

func TestAFlatOrLVMLayoutCanHaveFurtherDisks(t *testing.T) {
	s := watched(t)
	s.ready(host, disks(false, "sda sdb"))
	const more = `, disk: {data: {type: lvm, devices: [sdb], volume: {
		a: {type: xfs, mount: /srv}, b: {size: 4GiB, type: swap, mount: swap}}}}}`
	for start, root := range map[string]string{
		"{type: flat, root_size: 100G": "sda#1 107.4 ext4 /",
		"{type: lvm, volume_name: os":  "sda#1 2000.0 lvm-pv, vgroot is lvm of [sda#1], vgroot-os 2000.0 ext4 /",
	} {
		s.succeeds(configure(host, customLayout(t, start+more)))
		const data = ", sdb 2000.0 lvm-pv, data is lvm of [sdb], data-a 1995.7 xfs /srv, data-b 4.3 swap none"
		assert.ElementsMatch(t, items(root+data), s.storage(host))
	}
}

func TestALayoutThatTheMachineCannotHaveIsRefusedBeforeAnyWrite(t *testing.T) {
	s := watched(t)
	s.ready(host, disks(false, "sda sdb sdc"))
	const root = "type: ext4, mount: /"
	for _, c := range [][2]string{
		{`vg: {type: lvm, devices: [sda, sdx], volume: {r: {` + root + `}}}`, "no disk sdx; its disks are: sda, sdb, sdc"},
		{`sda: {type: physical, partition_schema: {part1: {size: 2T, ` + root + `}}}`, "sda-part1 (2000GB) does not fit"},
		{`vg: {type: lvm, devices: [sda, sdb], volume: {r: {size: 4T, ` + root + `}}}`, "vg has only 3.999 TB left"},
		{`sdb: {type: physical, partition_schema: {part1: {` + root + `}}}`,
			"boots from sda, on which the layout puts nothing"},
		{`sdc: {type: raid, level: 0, devices: [sda, sdb], partition_schema: {part1: {` + root + `}}}`,
			"name of a physical disk"},
		{`vg: {type: lvm, devices: [sda], volume: {sdc: {` + root + `}}}`, "sdc is the name of a physical disk"},
		{`md: {type: raid, level: 5, devices: [sda, sdb, sdc], partition_schema: {part1: {size: 4T, ` + root + `}}}`,
			"does not fit"},
	} {
		params := customLayout(t, "{disk: {"+c[0]+"}}")
		params["interface"] = with{"ip": "192.0.2.9", "subnet": "front"}
		s.fails(configure(host, params), "mismatch", c[1])
	}
	s.untouched(host)
}

// MAAS shows a volume as GROUP-NAME, but it is NAME that must be unique among the machine's block devices.
func TestTheSimulatorRefusesAVolumeNameThatAnotherGroupHas(t *testing.T) {
	s := watched(t)
	s.ready(host, disks(false, "sda sdb"))
	s.succeeds(configure(host, customLayout(t, `disk: {
		a: {type: lvm, devices: [sda], volume: {b: {type: ext4, mount: /}}}, b: {type: lvm, devices: [sdb]}}`)))
	m := s.machine(host)
	has, err := s.operator.Storage(t.Context(), m)
	require.NoError(t, err)
	for _, name := range []string{"b", "sda"} {
		require.ErrorContains(t, s.operator.CreateVolume(t.Context(), m.SystemID, has.VolumeGroups[1].ID, name, 0),
			"already exists")
	}
}

func TestADeployedMachineKeepsItsDisksAndInterfaces(t *testing.T) {
	s := bondSite(t)
	s.start()
	s.ready(host, fourPorts)
	s.succeeds(deploy(host, nil))
	s.fails(configure(host, customLayout(t, volumeOnPartition)), "mismatch", "is Deployed, and its settings differ")
	s.fails(configure(host, parse(t, bonded)), "mismatch", "is Deployed, and its settings differ")
	assert.Equal(t, maassim.Counts{Writes: maassim.Writes{Deployed: 1}}, s.maas.Counts(host))
}

func TestAPartitionThatALateRequestDoublesDoesNotStay(t *testing.T) {
	s := newSite(t)
	s.ready(host, disks(true, "sda"))
	var partitions atomic.Int64
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/partitions/") {
			switch m := s.machine(host); partitions.Add(1) {
			case 2: // this request is held up
				return nil, context.DeadlineExceeded
			case 3: // and arrives just before its repeat
				assert.NoError(t, s.operator.CreatePartition(t.Context(), m.SystemID, m.BootDisk.ID, 50e9, false))
			}
		}
		return send(r)
	})
	s.start()
	s.succeeds(configure(host, customLayout(t, volumeOnPartition)))
	assert.ElementsMatch(t, items(formulaLayouts["a volume on a partition"].want), s.storage(host))
}

func TestALayoutIsNotJudgedWhileMAASDoesNotListItsGroups(t *testing.T) {
	s := newSite(t)
	s.ready(host, disks(true, "sda"))
	var unanswered atomic.Int64
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/volume-groups/") && unanswered.Add(-1) >= 0 {
			return nil, context.DeadlineExceeded
		}
		return send(r)
	})
	s.start()
	s.succeeds(configure(host, customLayout(t, volumeOnPartition)))
	unanswered.Store(2)
	assert.False(t, s.succeeds(configure(host, customLayout(t, volumeOnPartition))).Changed)
}

func TestAPartitionThatMAASDoesNotKeepIsAskedForOnce(t *testing.T) {
	s := newSite(t)
	s.ready(host, disks(true, "sda"))
	var once sync.Once
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/partitions/") {
			once.Do(func() { s.maas.Inject(host, maassim.DropWrite, maassim.Always) })
		}
		return send(r)
	})
	s.start()
	s.fails(configure(host, customLayout(t, volumeOnPartition)), "mismatch",
		"accepted the request to create partition sda-efi")
	s.accepted(host, maassim.Writes{Other: 2})
}

// randomLayout returns a layout for the disks sda to sdd, and how each mounted file system must end a line of site.storage.
// Few names and sizes occur, so that two layouts often agree in part.
func randomLayout(dice *rand.Rand) (params with, mounts []string) {
	type piece struct {
		name   string
		volume with // nil for a whole device
		gb     int
	}
	var free []piece
	all := with{}
	split := func(device, key, prefix string, gb, n int) {
		volumes := with{}
		for i := 1; i <= n; i++ {
			p := piece{fmt.Sprint(device, "-", prefix, i), with{}, gb / (4 + dice.IntN(2))}
			if i < n || dice.IntN(2) == 0 {
				p.volume["size"] = fmt.Sprint(p.gb, "G")
			}
			volumes[fmt.Sprint(prefix, i)], free = p.volume, append(free, p)
		}
		all[device].(with)[key] = volumes
	}
	for _, name := range []string{"sda", "sdb", "sdc", "sdd"} {
		if all[name] = (with{"type": "physical"}); dice.IntN(3) == 0 {
			free = append(free, piece{name: name, gb: 1900})
		} else {
			split(name, "partition_schema", "part", 1900, 1+dice.IntN(2))
		}
	}
	boot := strings.Split(free[0].name, "-")[0] // the first group uses it
	for i := 0; i < 3 && len(free) > 0; i++ {
		n := 1 + dice.IntN(min(len(free), 4))
		name, gb, group := fmt.Sprint("group", i), 1900, with{"type": "lvm"}
		var members []string
		for _, p := range free[:n] {
			members, gb = append(members, p.name), min(gb, p.gb)
		}
		all[name], group["devices"], free = group, members, free[n:]
		if n > 1 && dice.IntN(2) == 0 {
			group["type"], group["level"] = "raid", []int{0, 1, 5, 10, 6}[dice.IntN(map[int]int{2: 2, 3: 4, 4: 5}[n])]
			split(name, "partition_schema", "part", gb, 1+dice.IntN(2))
		} else {
			split(name, "volume", fmt.Sprint("v", i), gb, 1+dice.IntN(2))
		}
		dice.Shuffle(len(free), func(a, b int) { free[a], free[b] = free[b], free[a] })
	}
	for _, p := range free {
		if p.volume != nil {
			fstype, at := []string{"ext4", "xfs"}[dice.IntN(2)], "/"+strings.Repeat("a", len(mounts))
			p.volume["type"], p.volume["mount"] = fstype, at
			size := ""
			if p.volume["size"] != nil {
				size = fmt.Sprint(" ", p.gb, ".0")
			}
			mounts = append(mounts, size+" "+fstype+" "+at)
		}
	}
	return with{"disk_layout": with{"type": "custom", "bootable_device": boot, "disk": all}}, mounts
}

func TestAnyStorageLeadsToAnyLayout(t *testing.T) {
	t.Parallel()
	const machines = 16
	s, dice := newSite(t), rand.New(rand.NewPCG(20, 0))
	var earlier, wanted, fresh []bustest.Try
	var mounts [][]string
	for i := range machines {
		hardware := disks(dice.IntN(2) == 0, []string{"sda sdb sdc sdd", "sdc sdb sda sdd"}[dice.IntN(2)])
		s.ready(fmt.Sprint("used", i), hardware)
		s.ready(fmt.Sprint("new", i), hardware)
		old, _ := randomLayout(dice)
		params, mounted := randomLayout(dice)
		if i%4 == 0 {
			old = params
		}
		earlier, mounts = append(earlier, configure(fmt.Sprint("used", i), old)), append(mounts, mounted)
		wanted = append(wanted, configure(fmt.Sprint("used", i), params))
		fresh = append(fresh, configure(fmt.Sprint("new", i), params))
	}
	for _, try := range s.killDuring(earlier, func(int) int { return 1 + dice.IntN(12) }) {
		try.Close()
	}
	s.start()
	all := func(tries []bustest.Try) (changed bool) {
		var open []*bustest.Opened
		for _, try := range tries {
			open = append(open, s.Open(within(forever, try)))
		}
		for i, try := range open {
			result := try.Result()
			require.Equal(t, api.Succeeded, result.Status, "%s: %v", result.Message, tries[i].With)
			changed = changed || result.Changed
		}
		return changed
	}
	all(slices.Concat(wanted, fresh))
	assert.False(t, all(wanted), "a second run changes nothing")
	for i, try := range wanted {
		has := s.storage(try.Target)
		assert.Equal(t, s.storage(fresh[i].Target), has)
		assert.Zero(t, s.maas.Counts(try.Target).Refused)
		for _, mount := range mounts[i] {
			assert.Contains(t, strings.Join(has, "\n")+"\n", mount+"\n")
		}
	}
	// Each machine now has a whole layout. Give it its neighbour's.
	for i := range wanted {
		wanted[i].With = fresh[(i+1)%machines].With
	}
	all(wanted)
	assert.False(t, all(wanted))
}
