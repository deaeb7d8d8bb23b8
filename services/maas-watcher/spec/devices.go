package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Device is a checked Disk, in the form in which it is built.
type Device struct {
	Name, Type string
	Level      int
	// Members names the devices and parts that a RAID or a volume group is made of.
	Members []string
	// Parts are the partitions or the logical volumes, in the order to create them. Only the last can lack a size.
	Parts []Part
}

// Part is a partition or a logical volume. Its name is DEVICE-KEY, such as sda-part1 or vg0-root.
type Part struct {
	Name string
	Volume
}

var (
	deviceName   = regexp.MustCompile(`^\w[\w.+-]{0,63}$`)
	partitionKey = regexp.MustCompile(`^part[1-9]\d{0,2}$`)
	filesystems  = []string{"ext2", "ext4", "xfs", "btrfs", "fat32", "vfat", "swap", "zfsroot"}
	// minMembers gives the fewest members that MAAS accepts for each RAID level.
	minMembers = map[int]int{0: 2, 1: 2, 5: 3, 6: 4, 10: 3}
)

// Devices returns the devices of a layout that sets Disk, each after those that it is made of. That includes the physical
// disks that are only named as members. bootDisk is the disk that the machine boots from unless the layout names one. An
// error says why no machine could have the layout.
func (d DiskLayout) Devices(bootDisk string) ([]Device, error) {
	disks, err := d.withRoot(bootDisk)
	if err != nil {
		return nil, err
	}
	devices := map[string]Device{}
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		if devices[name], err = disks[name].device(name); err != nil {
			return nil, fmt.Errorf("disk: %.64s: %w", name, err)
		}
	}
	owners, err := checkParts(devices)
	if err == nil {
		err = checkMembers(disks, devices, owners)
	}
	if err == nil {
		err = checkVolumeNames(disks, devices)
	}
	if err != nil {
		return nil, fmt.Errorf("disk: %w", err)
	}
	order, err := inOrder(devices, func(name string) (below []string) {
		for _, member := range devices[name].Members {
			below = append(below, cmp.Or(owners[member], member))
		}
		return below
	})
	if err != nil {
		return nil, fmt.Errorf("disk: %w", err)
	}
	var ordered []Device
	for _, name := range order {
		ordered = append(ordered, devices[name])
	}
	return ordered, nil
}

// withRoot returns d.Disk. If that has no root file system, withRoot adds the one that the type flat or lvm stands for.
func (d DiskLayout) withRoot(bootDisk string) (map[string]Disk, error) {
	root := strings.TrimPrefix(cmp.Or(d.RootDevice, d.BootableDevice, bootDisk), "/dev/")
	group := cmp.Or(d.VolumeGroup, "vgroot")
	_, groupTaken := d.Disk[group]
	switch hasRoot := slices.ContainsFunc(slices.Collect(maps.Values(d.Disk)), Disk.hasRoot); {
	case hasRoot && (d.RootDevice+d.VolumeGroup+d.VolumeName != "" || d.RootSize != 0 || d.VolumeSize != 0):
		return nil, errors.New("disk has the root file system, so the root_* and volume_* keys would have no effect")
	case hasRoot:
		return d.Disk, nil
	case d.Type == LayoutCustom, len(d.Disk[root].PartitionSchema) > 0, d.Type == LayoutLVM && groupTaken:
		return nil, errors.New("disk: nothing is mounted at /, so MAAS could not deploy the machine")
	}
	disks, partition := maps.Clone(d.Disk), Volume{Size: VolumeSize(d.RootSize), Type: "ext4", Mount: "/"}
	if d.Type == LayoutLVM {
		disks[group] = Disk{Type: LVM, Partitions: []string{root + "-part1"}, Volume: map[string]Volume{
			cmp.Or(d.VolumeName, "lvroot"): {Size: VolumeSize(d.VolumeSize), Type: "ext4", Mount: "/"},
		}}
		partition = Volume{Size: partition.Size}
	}
	disks[root] = Disk{Type: Physical, PartitionSchema: map[string]Volume{"part1": partition}}
	return disks, nil
}

func (d Disk) hasRoot() bool {
	volumes := slices.AppendSeq(slices.Collect(maps.Values(d.PartitionSchema)), maps.Values(d.Volume))
	return slices.ContainsFunc(volumes, func(v Volume) bool { return path.Clean(v.Mount) == "/" })
}

func (d Disk) device(name string) (device Device, err error) {
	device = Device{Name: name, Type: strings.ToLower(d.Type), Members: slices.Concat(d.Devices, d.Partitions)}
	if d.Level != nil {
		device.Level = *d.Level
	}
	switch kind, members := device.Type, len(device.Members); {
	case !deviceName.MatchString(name):
		err = errors.New("a name may have only letters, digits, dots, _, + and -")
	case kind != Physical && kind != RAID && kind != LVM:
		err = fmt.Errorf("type is %.40q, and must be physical, raid or lvm", d.Type)
	case kind == Physical && members > 0:
		err = errors.New("devices and partitions need type: raid or lvm; a disk's own partitions go under partition_schema")
	case kind != RAID && d.Level != nil:
		err = errors.New("level needs type: raid")
	case kind != LVM && len(d.Volume) > 0:
		err = errors.New("volume needs type: lvm")
	case kind == LVM && len(d.PartitionSchema) > 0:
		err = errors.New("a volume group can have no partition_schema; use volume")
	case kind == LVM && members == 0:
		err = errors.New("a volume group needs devices or partitions")
	case kind == RAID && (d.Level == nil || minMembers[device.Level] == 0):
		err = errors.New("a RAID needs a level: 0, 1, 5, 6 or 10")
	case kind == RAID && members < minMembers[device.Level]:
		err = fmt.Errorf("MAAS needs at least %d devices or partitions for RAID %d", minMembers[device.Level], device.Level)
	case kind == LVM:
		device.Parts, err = parts(name, d.Volume, deviceName, "a name of letters, digits, dots, _, + and -", restLast(d.Volume))
	default:
		device.Parts, err = parts(name, d.PartitionSchema, partitionKey, "part1, part2 or the like", byNumber)
	}
	return device, err
}

func byNumber(a, b string) int {
	number := func(key string) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(key, "part")) // parts refuses a key without a number
		return n
	}
	return cmp.Or(number(a)-number(b), strings.Compare(a, b))
}

// restLast orders volumes by name, but puts a volume that takes the rest of its group last.
func restLast(volumes map[string]Volume) func(a, b string) int {
	return func(a, b string) int {
		return cmp.Or(cmp.Compare(min(volumes[b].Size, 1), min(volumes[a].Size, 1)), strings.Compare(a, b))
	}
}

func parts(device string, volumes map[string]Volume, validKey *regexp.Regexp, keyRule string, order func(a, b string) int,
) (all []Part, err error) {
	for i, key := range slices.SortedFunc(maps.Keys(volumes), order) {
		v := volumes[key]
		v.Type = strings.ToLower(v.Type)
		switch {
		case !validKey.MatchString(key):
			return nil, fmt.Errorf("the key %.64q must be %s", key, keyRule)
		case v.Size == 0 && i < len(volumes)-1:
			return nil, fmt.Errorf("%s takes all the space that is left, but another follows it; give it a size", key)
		case v.Type != "" && !slices.Contains(filesystems, v.Type):
			return nil, fmt.Errorf("%s: type is %.40q, and must be one of %s", key, v.Type, strings.Join(filesystems, ", "))
		case v.Mount == "":
		case v.Type == "":
			return nil, fmt.Errorf("%s: mount needs a type, such as ext4", key)
		case v.Type == "swap":
			v.Mount = "none" // MAAS stores this whatever it is sent
		case !path.IsAbs(v.Mount):
			return nil, fmt.Errorf("%s: mount is %.40q, and must start with /", key, v.Mount)
		default:
			v.Mount = path.Clean(strings.TrimSpace(v.Mount))
		}
		all = append(all, Part{Name: device + "-" + key, Volume: v})
	}
	return all, nil
}

// checkParts checks that names and mount points are unique. It returns the name of each part's device.
func checkParts(devices map[string]Device) (owners map[string]string, err error) {
	owners = map[string]string{}
	mounted := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		for _, part := range devices[name].Parts {
			if _, isDevice := devices[part.Name]; isDevice || owners[part.Name] != "" {
				return nil, fmt.Errorf("two things would be named %s", part.Name)
			}
			if other := mounted[part.Mount]; other != "" && path.IsAbs(part.Mount) {
				return nil, fmt.Errorf("%s and %s are both mounted at %s", other, part.Name, part.Mount)
			}
			owners[part.Name], mounted[part.Mount] = name, part.Name
		}
	}
	if mounted["/"] == "" {
		return nil, errors.New("no file system is mounted at /")
	}
	return owners, nil
}

// checkMembers checks that each member of a RAID or a volume group has no other use. It adds to devices the physical
// disks that are only named as members.
func checkMembers(disks map[string]Disk, devices map[string]Device, owners map[string]string) error {
	usedBy := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		for _, member := range devices[name].Members {
			whole, listed := devices[member]
			owner, isPart := devices[owners[member]]
			isFormatted := func(p Part) bool { return p.Name == member && p.Type != "" }
			switch {
			case usedBy[member] != "":
				return fmt.Errorf("%s is used twice, by %s and by %s", member, usedBy[member], name)
			case !isPart && slices.Contains(disks[name].Partitions, member):
				return fmt.Errorf("%s: no partition_schema has the partition %.64s", name, member)
			case slices.ContainsFunc(owner.Parts, isFormatted):
				return fmt.Errorf("%s: %s has a file system, so it cannot be a member too", name, member)
			case whole.Type == LVM:
				return fmt.Errorf("%s: %s is a volume group, so it cannot be a member; name one of its volumes", name, member)
			case len(whole.Parts) > 0:
				return fmt.Errorf("%s: %s has partitions, so it cannot be a member as a whole", name, member)
			case !isPart && !deviceName.MatchString(member):
				return fmt.Errorf("%s: %.64q is not the name of a device, such as sda", name, member)
			case !isPart && !listed:
				devices[member] = Device{Name: member, Type: Physical}
			}
			usedBy[member] = name
		}
	}
	return nil
}

// checkVolumeNames checks that no volume shares its name with a volume of another group, a disk or a RAID. MAAS shows a
// volume as GROUP-NAME, but requires NAME to be unique on the machine.
func checkVolumeNames(disks map[string]Disk, devices map[string]Device) error {
	takenBy := map[string]string{}
	for name, device := range devices {
		if device.Type != LVM {
			takenBy[name] = "a disk or a RAID"
		}
	}
	for _, group := range slices.Sorted(maps.Keys(disks)) {
		for _, name := range slices.Sorted(maps.Keys(disks[group].Volume)) {
			if other := takenBy[name]; other != "" {
				return fmt.Errorf("%s: the volume %s has the name of %s, which MAAS refuses; rename it", group, name, other)
			}
			takenBy[name] = "a volume of " + group
		}
	}
	return nil
}
