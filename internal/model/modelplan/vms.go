package modelplan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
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
	if s.VMsBySalt {
		return // the rest of its pillar is for the formula to read
	}
	size := v.pillar.at("salt", "control", "size", v.entry.at("size").required().text())
	if !size.exists() {
		if size.name() != "" {
			v.entry.at("size").fail("salt:control:size has no %q", size.name())
		}
		return
	}
	r := vmReader{vm: v, site: s, name: name, with: params{}}
	h.with[stageVMs] = s.check(vmspec.Present.Action(), v.entry, func() params {
		r.readHardware(size)
		r.readSeed()
		r.warnOfOthers("", v.entry, "name", "provider", "size", "image", "mac", "seed", "cloud_init", "rng", "enable_vnc",
			"loader", "machine", "cpu_mode", "cpuset", "autostart")
		r.warnOfOthers("", v.cluster, "engine", "domain", "node", "config", "seed", "cloud_init", "rng", "enable_vnc")
		return r.with
	})
	if h.with[stageVMs]["image"] == nil {
		s.warnings.add("no image, so a blank first disk for", name)
	}
	for _, images := range []string{"virt:images", "virt.images"} {
		if v.pillar.at(strings.Split(images, ":")...).exists() {
			r.warn(images)
		}
	}
}

// vmReader turns a VM's pillar into the parameters of vm.present.
type vmReader struct {
	vm
	site *site
	name string
	with params
}

// inherited returns a key of the VM, else that of its cluster.
func (v vm) inherited(name string) key { return v.entry.at(name).or(v.cluster.at(name)) }

func (r vmReader) warn(what string) {
	r.site.warnings.add("the plan does not apply "+what+", which is set for", r.name)
}

// warnOfOthers names each key of a map that is not among those that are read.
func (r vmReader) warnOfOthers(prefix string, k key, read ...string) {
	for _, entry := range k.entries() {
		if entry.exists() && !slices.Contains(read, entry.name()) {
			r.warn(prefix + entry.name())
		}
	}
}
