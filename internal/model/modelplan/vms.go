package modelplan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// baseStates are the Salt states that prepare a hypervisor for libvirt. A state is applied only if the node has the
// pillar of the same name, such as linux:network for linux.network.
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
				s.warnings.add("these clusters of salt:control are left out, because their engine is not virt", cluster.name())
				continue
			}
			for _, entry := range cluster.at("node").entries() {
				name := cmp.Or(entry.at("name").text(), entry.name()) + "." + cluster.at("domain").required().text()
				listed = append(listed, name)
				// Each hypervisor lists every VM of the cluster, but builds only the VMs that name it as their provider.
				if entry.at("provider").text() == node.Name {
					s.addVM(name, h, vm{s.key(node), cluster, entry})
				}
			}
		}
	}
	for _, name := range listed {
		if s.hosts[name] == nil {
			s.warnings.add("these VMs are left out, because their provider is not the full name of a hypervisor that lists them",
				name)
		}
	}
}

func (s *site) addHypervisor(node *reclass.Node, control key) *host {
	h := s.hosts[node.Name]
	if h == nil || !h.inMAAS {
		h = s.addHost(node.Name, control)
		s.warnings.add("these hypervisors are not in maas:region:machines, so they must be running already", node.Name)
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
	// The host only gets this address once the linux.network state has run, so the plan does not connect to it before
	// then.
	text, _ := s.key(node, "_param", "single_address").value.(string)
	if address, err := netip.ParseAddr(text); err == nil && slices.Contains(states, "linux.network") {
		h.address = address.String()
	}
	return h
}

// vm holds the parameters that describe one VM: its hypervisor's whole pillar, the salt:control:cluster:<name> that
// lists the VM, and the VM's entry under that cluster's `node` key.
type vm struct{ pillar, cluster, entry key }

func (s *site) addVM(name string, parent *host, v vm) {
	h := s.addHost(name, v.entry)
	h.parent, h.ignored = parent.name, parent.ignored
	if s.VMsBySalt {
		return // the salt.control state reads the VM's other settings itself
	}
	size := v.pillar.at("salt", "control", "size", v.entry.at("size").required().text())
	if !size.exists() {
		if size.name() != "" {
			v.entry.at("size").fail("salt:control:size has no %q", size.name())
		}
		return
	}
	r := vmReader{vm: v, site: s, name: name, with: params{}}
	h.with[stageVMs] = s.readAndValidate(vmspec.Present.Action(), v.entry, func() params {
		r.readHardware(size)
		r.readSeed()
		r.warnUnknownKeys("", v.entry, "name", "provider", "size", "image", "mac", "seed", "cloud_init", "rng", "enable_vnc",
			"loader", "machine", "cpu_mode", "cpuset", "autostart")
		r.warnUnknownKeys("", v.cluster, "engine", "domain", "node", "config", "seed", "cloud_init", "rng", "enable_vnc")
		return r.with
	})
	if h.with[stageVMs]["image"] == nil {
		s.warnings.add("these VMs have no image, so their first disk will be blank", name)
	}
	for _, images := range []string{"virt:images", "virt.images"} {
		if v.pillar.at(strings.Split(images, ":")...).exists() {
			r.warnNotApplied(images)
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

// inherited returns a setting from the VM's entry or, if it is absent there, from the VM's cluster.
func (v vm) inherited(name string) key { return v.entry.at(name).or(v.cluster.at(name)) }

// warnNotApplied warns that the plan does not apply one of the VM's settings.
func (r vmReader) warnNotApplied(what string) {
	r.site.warnings.add("the plan does not apply "+what+", which is set for", r.name)
}

// warnUnknownKeys calls warnNotApplied for each key of the map k that is not in known. prefix goes before the key's
// name.
func (r vmReader) warnUnknownKeys(prefix string, k key, known ...string) {
	for _, entry := range k.entries() {
		if entry.exists() && !slices.Contains(known, entry.name()) {
			r.warnNotApplied(prefix + entry.name())
		}
	}
}
