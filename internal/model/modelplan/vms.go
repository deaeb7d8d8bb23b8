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
		var own []vm
		for _, cluster := range control.at("cluster").entries() {
			if cluster.at("engine").text() != "virt" {
				s.warnings.add("these clusters of salt:control are left out, because their engine is not virt", cluster.name())
				continue
			}
			for _, entry := range cluster.at("node").entries() {
				name := cmp.Or(entry.at("name").text(), entry.name()) + "." + cluster.at("domain").required().text()
				listed = append(listed, name)
				provider := entry.at("provider").text()
				if !slices.Contains(s.listedVMs[provider], name) {
					s.listedVMs[provider] = append(s.listedVMs[provider], name)
				}
				// Each hypervisor lists every VM of the cluster, but builds only the VMs that name it as their provider.
				if provider == node.Name {
					own = append(own, vm{name, s.key(node), cluster, entry})
				}
			}
		}
		if s.leavesVMsToSalt(own) {
			h.with[stageControl] = params{"states": []string{"salt.control"}}
		}
		for _, v := range own {
			s.addVM(h, v)
		}
	}
	for _, name := range listed {
		if s.hosts[name] == nil {
			s.warnings.add("these VMs are left out, because their provider is not the full name of a hypervisor that lists them",
				name)
		}
	}
}

// leavesVMsToSalt reports whether the salt.control state is to create a hypervisor's VMs. The state creates all of
// them, so one VM that needs it decides for the others.
func (s *site) leavesVMsToSalt(vms []vm) bool {
	if s.VMs != VMsAuto {
		return s.VMs == VMsBySalt
	}
	if !slices.ContainsFunc(vms, vm.needsSalt) {
		return false
	}
	for _, v := range vms {
		if v.needsSalt() {
			s.warnings.add("the salt.control state creates these VMs, because only Salt can fetch an image that is a path "+
				"or a URL such as salt://", v.name)
		} else {
			s.warnings.add("the salt.control state also creates these VMs, because it creates all VMs of a hypervisor", v.name)
		}
	}
	return true
}

func (s *site) addHypervisor(node *reclass.Node, control key) *host {
	h := s.hosts[node.Name]
	if h == nil || !h.inMAAS {
		h = s.addHost(node.Name, control)
		if !s.isBuiltElsewhere(node.Name) {
			s.warnings.add("these hypervisors are not in maas:region:machines, so they must be running already", node.Name)
		}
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
type vm struct {
	name                   string
	pillar, cluster, entry key
}

// size returns the VM's entry in salt:control:size.
func (v vm) size() key { return v.pillar.at("salt", "control", "size", v.entry.at("size").text()) }

// needsSalt reports whether any of the VM's disks has an image that vm.present cannot download.
func (v vm) needsSalt() bool {
	images := []key{v.entry.at("image")}
	for i, disk := range disksOf(v.pillar.at("virt", "disk", cmp.Or(v.size().at("disk_profile").text(), "default"))) {
		if i == 0 {
			images[0] = disk.at("image").or(images[0])
		} else {
			images = append(images, disk.at("image"))
		}
	}
	return slices.ContainsFunc(images, func(image key) bool {
		url := strings.ToLower(image.text())
		return url != "" && !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://")
	})
}

func (s *site) addVM(parent *host, v vm) {
	h := s.addHost(v.name, v.entry)
	h.parent, h.ignored = parent.name, parent.ignored
	v.entry.at("size").required()
	size := v.size()
	if !size.exists() {
		if size.name() != "" {
			v.entry.at("size").fail("salt:control:size has no %q", size.name())
		}
		return
	}
	r := vmReader{vm: v, site: s, with: params{}}
	if parent.with[stageControl] != nil {
		if v.inherited(minionInstall).exists() {
			r.warnNotApplied(minionInstall)
		}
		return // the salt.control state reads the VM's other settings itself
	}
	h.with[stageVMs] = s.readAndValidate(vmspec.Present.Action(), v.entry, func() params {
		r.readHardware(size)
		r.readSeed()
		r.warnUnknownKeys("", v.entry, "name", "provider", "size", "image", "mac", "seed", "cloud_init", "rng", "enable_vnc",
			"loader", "machine", "cpu_mode", "cpuset", "autostart", minionInstall)
		r.warnUnknownKeys("", v.cluster, "engine", "domain", "node", "config", "seed", "cloud_init", "rng", "enable_vnc",
			minionInstall)
		return r.with
	})
	if h.with[stageVMs]["image"] == nil {
		s.warnings.add("these VMs have no image, so their first disk will be blank", v.name)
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
