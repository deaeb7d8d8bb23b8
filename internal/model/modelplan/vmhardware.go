package modelplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// salt-formula-salt's defaults for a VM's hardware.
const (
	defaultDiskMiB     = 8192
	defaultBridge      = "br0"
	defaultRNGBytes    = 1234
	defaultRNGPeriodMS = 2000
)

func (r vmReader) readHardware(size key) {
	r.with["cpu"], r.with["memory"] = size.at("cpu").required().number(0), mebibytes(size.at("ram").required(), 0)
	r.with.set("image", r.entry.at("image").text())
	r.readDisks(r.profile("disk", size.at("disk_profile")))
	r.readNICs(r.profile("nic", size.at("net_profile")))
	r.warnUnknownKeys("", size, "cpu", "ram", "disk_profile", "net_profile")

	r.with.set("machine", r.entry.at("machine").text())
	if mode := r.entry.at("cpu_mode").text(); mode == "custom" {
		r.warnNotApplied("cpu_mode: custom")
	} else {
		r.with.set("cpu_mode", mode)
	}
	if cpus := r.entry.at("cpuset"); cpus.exists() {
		r.with["cpuset"] = fmt.Sprint(cpus.value) // YAML reads a single CPU, such as 3, as a number
	}
	if !r.entry.at("autostart").flag(true) {
		r.with["autostart"] = false
	}
	if r.inherited("enable_vnc").flag(false) {
		r.with["vnc"] = true
	}
	r.readLoader(r.entry.at("loader"))
	r.readRNG(r.inherited("rng"))
}

func (r vmReader) readLoader(loader key) {
	if !loader.at("path").exists() {
		if loader.exists() {
			r.warnNotApplied("a loader without a path")
		}
		return
	}
	r.with["loader"] = loader.at("path").text()
	if loader.at("type").text() == "pflash" {
		r.with["firmware"] = "efi"
	}
	if readonly := loader.at("readonly").value; readonly == false || readonly == "no" {
		r.warnNotApplied("loader:readonly")
	}
	r.warnUnknownKeys("loader:", loader, "path", "type", "readonly")
}

func (r vmReader) readRNG(rng key) {
	if !rng.isMap() {
		if !rng.flag(true) {
			r.with["rng"] = params{"enabled": false}
		}
		return
	}
	if cmp.Or(rng.at("model").text(), "random") != "random" {
		r.warnNotApplied("rng:model")
		return
	}
	device := params{}
	device.set("backend", rng.at("backend").text())
	if rate := rng.at("rate"); rate.exists() {
		device["bytes"] = rate.at("bytes").number(defaultRNGBytes)
		device["period_ms"] = rate.at("period").number(defaultRNGPeriodMS)
		r.warnUnknownKeys("rng:rate:", rate, "bytes", "period")
	}
	if len(device) > 0 {
		r.with["rng"] = device
	}
	r.warnUnknownKeys("rng:", rng, "backend", "model", "rate")
}

// profile returns a disk or NIC profile from virt:<kind>. If the profile is not defined, the result is absent and the
// VM gets the default hardware, as it does with the formula.
func (r vmReader) profile(kind string, name key) key {
	profile := r.pillar.at("virt", kind, cmp.Or(name.text(), "default"))
	if !profile.exists() && profile.name() != "default" {
		r.site.warnings.add("virt:"+kind+" does not define these profiles, so their VMs get the default hardware",
			profile.name())
	}
	return profile
}

// disksOf returns the disks of a profile, which is a list of maps from a disk's name to its settings.
func disksOf(profile key) (disks []key) {
	for _, item := range profile.items() {
		disks = append(disks, item.entries()...)
	}
	return disks
}

func (r vmReader) readDisks(profile key) {
	var disks []params
	for _, entry := range disksOf(profile) {
		disk := params{"name": entry.name(), "size": mebibytes(entry.at("size"), defaultDiskMiB)}
		// In the parameters of vm.present, the first disk's image is a top-level key. Any other disk's image is a key of
		// that disk.
		withImage := disk
		if len(disks) == 0 {
			withImage = r.with
		}
		withImage.set("image", entry.at("image").text())
		if format := entry.at("format").text(); format == "raw" && withImage["image"] == nil {
			disk["format"] = format
		} else if cmp.Or(format, "qcow2") != "qcow2" {
			r.warnNotApplied("the disk format " + format)
		}
		if bus := entry.at("model").text(); bus != "virtio" {
			disk.set("bus", bus)
		}
		r.warnUnknownKeys("a disk's ", entry, "size", "image", "format", "model")
		disks = append(disks, disk)
	}
	if disks != nil {
		r.with["disks"] = disks
	}
}

func (r vmReader) readNICs(profile key) {
	nics, macs, names := []params{}, r.entry.at("mac"), []string{}
	add := func(name string, nic params) {
		nic.set("mac", macs.at(name).text())
		nics, names = append(nics, nic), append(names, name)
	}
	if !profile.exists() {
		add("eth0", params{"bridge": defaultBridge})
	}
	for _, entry := range nicOrder(profile) {
		nic := params{}
		nic.set("bridge", entry.at("bridge").text())
		nic.set("network", entry.at("network").text())
		if kind := cmp.Or(entry.at("type").text(), "bridge"); len(nic) == 0 && kind == "bridge" {
			nic[kind] = cmp.Or(entry.at("source").text(), defaultBridge)
		} else if len(nic) == 0 && kind == "network" {
			nic.set(kind, entry.at("source").text())
		}
		if model := entry.at("model").text(); model != "virtio" {
			nic.set("model", model)
		}
		nic.set("virtualport", entry.at("virtualport", "type").text())
		r.warnUnknownKeys("a NIC's ", entry, "name", "bridge", "network", "type", "source", "model", "virtualport")
		r.warnUnknownKeys("virtualport:", entry.at("virtualport"), "type")
		add(cmp.Or(entry.at("name").text(), entry.name()), nic)
	}
	r.with["nics"] = nics
	r.warnUnknownKeys("mac:", macs, names...)
}

// nicOrder returns a profile's NICs in order. A list keeps its order. The formula does not keep the order of a map, so
// a map is sorted by name and then by number: eth0, eth2, eth10.
func nicOrder(profile key) []key {
	if !profile.isMap() {
		nics := profile.items()
		for i, item := range nics {
			// An item is either a NIC's settings, or a map from the NIC's name to its settings.
			if entries := item.entries(); len(entries) == 1 && entries[0].isMap() && entries[0].name() != "virtualport" {
				nics[i] = entries[0]
			}
		}
		return nics
	}
	return slices.SortedFunc(slices.Values(profile.entries()), func(a, b key) int {
		const digits = "0123456789"
		x, y := a.name(), b.name()
		return cmp.Or(cmp.Compare(strings.TrimRight(x, digits), strings.TrimRight(y, digits)), len(x)-len(y), cmp.Compare(x, y))
	})
}

func mebibytes(k key, fallback int) string {
	return (action.Size(k.number(fallback)) * action.MiB).String()
}
