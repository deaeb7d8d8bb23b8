package modelplan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/reclass"
)

// What salt-formula-salt gives a VM whose profiles are not defined.
const (
	defaultDiskMiB = 8192
	defaultBridge  = "br0"
)

// baseStates prepare a hypervisor for libvirt. Each is applied if the node has the pillar of the same name.
var baseStates = []string{"linux.system", "linux.network", "ntp", "rsyslog"}

func (s *site) readHypervisors() {
	var listed []string
	for _, node := range s.nodes {
		control := s.key(node, "salt", "control")
		if !control.at("enabled").flag(false) || !control.has("virt_enabled") {
			continue
		}
		h := s.addHypervisor(node, control)
		for _, cluster := range control.at("cluster").entries() {
			if cluster.at("engine").text() != "virt" {
				s.warnings.add("clusters of salt:control are left out, because their engine is not virt", cluster.name())
				continue
			}
			for _, entry := range cluster.at("node").entries() {
				name := cmp.Or(entry.at("name").text(), entry.name()) + "." + cluster.at("domain").required().text()
				// Every hypervisor lists the VMs of all, and builds its own.
				if listed = append(listed, name); entry.at("provider").text() == node.Name {
					s.addVM(name, h, vm{s.key(node), cluster, entry})
				}
			}
		}
	}
	for _, name := range listed {
		if s.hosts[name] == nil {
			s.warnings.add("VMs are left out, because their provider is not the full name of a hypervisor that lists them", name)
		}
	}
}

func (s *site) addHypervisor(node *reclass.Node, control key) *host {
	h := s.hosts[node.Name]
	if h == nil || !h.inMAAS {
		h = s.addHost(node.Name, control)
		s.warnings.add("hypervisors that are not in maas:region:machines must be running already", node.Name)
	}
	h.hypervisor = true
	var states []string
	for _, state := range baseStates {
		if s.key(node, strings.Split(state, ".")...).exists() {
			states = append(states, state)
		}
	}
	if states != nil {
		h.with[stageSystem] = params{"states": states}
	}
	// The host has this address once linux.network has run, and the plan first connects to it after that.
	text, _ := s.key(node, "_param", "single_address").value.(string)
	if address, err := netip.ParseAddr(text); err == nil && slices.Contains(states, "linux.network") {
		h.address = address.String()
	}
	return h
}

// vm is an entry of salt:control:cluster:*:node, as its hypervisor sees it.
type vm struct{ pillar, cluster, entry key }

func (s *site) addVM(name string, parent *host, v vm) {
	h := s.addHost(name, v.entry)
	h.parent, h.ignored = parent.name, parent.ignored
	size := v.pillar.at("salt", "control", "size", v.entry.at("size").required().text())
	if !size.exists() {
		if size.name() != "" {
			v.entry.at("size").fail("salt:control:size has no %q", size.name())
		}
		return
	}
	h.with[stageVMs] = s.check(action.VMPresent.Action(), v.entry, func() params {
		p := params{"cpu": size.at("cpu").required().number(0), "memory": mebibytes(size.at("ram").required(), 0)}
		p.set("image", v.entry.at("image").text())
		s.readDisks(name, s.profile(v, "disk", size.at("disk_profile")), p)
		p["nics"] = s.readNICs(name, s.profile(v, "nic", size.at("net_profile")), v.entry.at("mac"))
		v.readSeed(p)
		return p
	})
	if h.with[stageVMs]["image"] == nil {
		s.warnings.add("no image, so a blank first disk for", name)
	}
	s.warnOfUnused(name, v.entry, "img_dest", "loader", "machine", "cpu_mode", "cpuset", "backend")
	for _, k := range []key{v.entry, v.cluster} {
		s.warnOfUnused(name, k, "cloud_init:network_data", "rng", "enable_vnc")
	}
}

// profile returns a disk or NIC profile. As in the formula, one that is not defined gets the default hardware.
func (s *site) profile(v vm, kind string, name key) key {
	profile := v.pillar.at("virt", kind, cmp.Or(name.text(), "default"))
	if !profile.exists() && profile.name() != "default" {
		s.warnings.add("the default hardware stands in for profiles that virt:"+kind+" does not define", profile.name())
	}
	return profile
}

func (s *site) readDisks(name string, profile key, p params) {
	var disks []params
	for _, item := range profile.items() {
		for _, disk := range item.entries() {
			if len(disks) == 0 {
				p.set("image", disk.at("image").text())
			} else {
				s.warnOfUnused(name, disk, "image")
			}
			if cmp.Or(disk.at("format").text(), "qcow2") != "qcow2" || cmp.Or(disk.at("model").text(), "virtio") != "virtio" {
				s.warnings.add("the plan makes qcow2 disks on virtio, whatever the profile says, for", name)
			}
			disks = append(disks, params{"name": disk.name(), "size": mebibytes(disk.at("size"), defaultDiskMiB)})
		}
	}
	if disks != nil {
		p["disks"] = disks
	}
}

// readNICs keeps the order of a list. A map has none that the formula keeps, so it goes by name: eth0, eth1, eth10.
func (s *site) readNICs(name string, profile, macs key) (nics []params) {
	if !profile.exists() {
		nic := params{"bridge": defaultBridge}
		nic.set("mac", macs.at("eth0").text())
		return []params{nic}
	}
	entries := profile.items()
	if profile.isMap() {
		entries = slices.SortedFunc(slices.Values(profile.entries()), func(a, b key) int {
			const digits = "0123456789"
			x, y := a.name(), b.name()
			return cmp.Or(cmp.Compare(strings.TrimRight(x, digits), strings.TrimRight(y, digits)), len(x)-len(y), cmp.Compare(x, y))
		})
	}
	nics = []params{}
	for _, entry := range entries {
		nic := params{}
		nic.set("bridge", entry.at("bridge").text())
		nic.set("network", entry.at("network").text())
		if kind := entry.at("type").text(); len(nic) == 0 && (kind == "bridge" || kind == "network") {
			nic.set(kind, entry.at("source").text())
		}
		if model := entry.at("model").text(); model != "virtio" {
			nic.set("model", model)
		}
		nic.set("mac", macs.at(cmp.Or(entry.at("name").text(), entry.name())).text())
		s.warnOfUnused(name, entry, "virtualport")
		nics = append(nics, nic)
	}
	return nics
}

// readSeed has cloud-init point the VM's minion at its hypervisor's masters, whichever way the formula would seed it.
func (v vm) readSeed(p params) {
	if seed := v.entry.at("seed").or(v.cluster.at("seed")).value; seed != false && seed != "false" {
		minion := v.pillar.at("salt", "minion")
		masters := minion.at("master", "host").texts()
		if minion.at("masters").exists() {
			masters = nil
			for _, master := range minion.at("masters").items() {
				masters = append(masters, master.at("host").required().text())
			}
		}
		if p["minion"] = (params{}); masters != nil {
			p["minion"] = params{"master": masters}
		}
	}
	shared, own := v.cluster.at("cloud_init"), v.entry.at("cloud_init")
	data := mergedReferences(shared.at("user_data"), own.at("user_data"))
	if data != nil && own.at("enabled").or(shared.at("enabled")).flag(true) {
		p["cloud_init"] = params{"user_data": data}
	}
}

// mergedReferences lays one value over another without showing either, as user data often holds secrets.
func mergedReferences(shared, own key) params {
	if !shared.isMap() || !own.isMap() {
		if winner := own.or(shared); winner.exists() {
			return winner.reference()
		}
		return nil
	}
	merged := params{}
	for _, entry := range slices.Concat(shared.entries(), own.entries()) {
		if value := mergedReferences(shared.at(entry.name()), own.at(entry.name())); value != nil {
			merged[entry.name()] = value
		}
	}
	return merged
}

func mebibytes(k key, otherwise int) string {
	return (action.Size(k.number(otherwise)) * action.MiB).String()
}
