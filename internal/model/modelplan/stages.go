package modelplan

import (
	"reflect"
	"slices"
	"strings"
	"time"

	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// The names of the stages in which each host can have its own parameters.
const (
	stageEnlist    = "enlist"
	stageConfigure = "configure"
	stageDeploy    = "deploy"
	stageSystem    = "system"
	stageControl   = "control"
	stageVMs       = "vms"
)

// If the model declares nodes that have no file, the plan starts with stageGenerate, which writes those files. That
// stage runs on groupConfig, whose only target is the node that holds the declarations.
const (
	stageGenerate = "generate"
	groupConfig   = "config_node"
)

// The plan's groups of targets. Each host is in exactly one of them.
const (
	groupHypervisors = "hypervisors"
	groupExisting    = "existing_hypervisors" // hypervisors that MAAS does not deploy
	groupMachines    = "other_machines"
	groupVMs         = "vms"
)

var groupOrder = []string{groupHypervisors, groupExisting, groupMachines, groupVMs}

func (h *host) group() string {
	switch {
	case h.hypervisor && h.inMAAS:
		return groupHypervisors
	case h.hypervisor:
		return groupExisting
	case h.inMAAS:
		return groupMachines
	}
	return groupVMs
}

type stage struct {
	Name         string   `yaml:"name"`
	Action       string   `yaml:"action"`
	Targets      []string `yaml:"targets"`
	Ignore       []string `yaml:"ignore,omitempty"`
	With         params   `yaml:"with,omitempty"`
	Timeout      string   `yaml:"timeout,omitempty"`
	Retries      int      `yaml:"retries,omitempty"`
	IgnoreErrors bool     `yaml:"ignore_errors,omitempty"`

	comment string
	// needsHostParams makes the stage ignore the hosts that have no parameters of their own for this stage.
	needsHostParams bool
}

// allStages lists the stages for a site that has every kind of host.
func (s *site) allStages() []stage {
	var (
		machines    = []string{groupHypervisors, groupMachines}
		metal       = []string{groupHypervisors, groupExisting, groupMachines}
		hypervisors = []string{groupHypervisors, groupExisting}
		vms         = []string{groupVMs}
	)
	enlist, ready := params{}, params{"status": "Ready"}
	if s.maas.ignoreDeployed {
		enlist["ignore_deployed_machines"], ready["ignore_deployed_machines"] = true, true
	}
	return []stage{
		{Name: stageEnlist, Action: maasspec.Enlist.Name, Targets: machines, With: enlist,
			comment: "MAAS commissions and deploys the machines."},
		{Name: "ready", Action: maasspec.Wait.Name, Targets: machines, With: ready,
			Timeout: duration(s.maas.readyTimeout), Retries: s.maas.attempts},
		{Name: stageConfigure, Action: maasspec.Configure.Name, Targets: machines, needsHostParams: true},
		{Name: stageDeploy, Action: maasspec.Deploy.Name, Targets: machines,
			Timeout: duration(s.maas.deployTimeout), Retries: s.maas.attempts},

		{Name: "registered", Action: saltspec.Registered.Name, Targets: metal,
			comment: "The physical hosts' minions come up."},
		{Name: "reachable", Action: saltspec.Reachable.Name, Targets: metal},
		{Name: "refresh", Action: saltspec.Refresh.Name, Targets: metal},

		{Name: "minion", Action: saltspec.State.Name, Targets: hypervisors,
			With: params{"states": []string{"salt.minion"}, "resend": true}, Retries: 1, IgnoreErrors: true,
			comment: "Salt sets up the hypervisors. salt.minion restarts the minion, so its answer may be lost."},
		{Name: stageSystem, Action: saltspec.State.Name, Targets: hypervisors, needsHostParams: true},
		{Name: "libvirt", Action: saltspec.State.Name, Targets: hypervisors, With: params{"states": []string{"libvirt"}}},

		{Name: stageControl, Action: saltspec.State.Name, Targets: hypervisors, needsHostParams: true,
			comment: "The salt.control state creates the VMs of these hypervisors."},
		{Name: stageVMs, Action: vmspec.Present.Name, Targets: vms, needsHostParams: true,
			comment: "The VMs start, and their minions come up."},
		{Name: "vms-registered", Action: saltspec.Registered.Name, Targets: vms},
		{Name: "vms-reachable", Action: saltspec.Reachable.Name, Targets: vms},
		{Name: "last-refresh", Action: saltspec.Refresh.Name, Targets: []string{groupMachines, groupVMs}},
	}
}

// stages returns the plan's stages. It takes allStages, and drops the groups and the stages that have no hosts in this
// site.
func (s *site) stages(groups map[string][]*host) (stages []stage) {
	if s.declarers != nil {
		stages = append(stages, s.generateStage())
	}
	for _, st := range s.allStages() {
		st.Targets = slices.DeleteFunc(slices.Clone(st.Targets), func(group string) bool { return groups[group] == nil })
		var acting []*host
		for _, group := range st.Targets {
			for _, h := range groups[group] {
				if (h.ignored && st.Name != stageEnlist) || (st.needsHostParams && h.with[st.Name] == nil) {
					st.Ignore = append(st.Ignore, h.name)
					delete(h.with, st.Name)
				} else {
					acting = append(acting, h)
				}
			}
		}
		if acting != nil {
			st.moveSharedParams(acting)
			stages = append(stages, st)
		}
	}
	return stages
}

// generateStage returns the stage that writes the missing node files. It uses only the declarations of the nodes that
// declare this site.
func (s *site) generateStage() stage {
	st := stage{Name: stageGenerate, Action: modelspec.Generate.Name, Targets: []string{groupConfig},
		comment: "The declared nodes get their files, from which Salt makes their pillars."}
	if len(s.others) > 0 {
		st.With = params{"declared_by": s.declarers}
	}
	return st
}

// moveSharedParams finds the parameters that have the same value for every host. It sets each once on the stage, and
// removes it from the hosts.
func (st *stage) moveSharedParams(hosts []*host) {
	if st.With == nil {
		st.With = params{}
	}
	for name, value := range hosts[0].with[st.Name] {
		if slices.ContainsFunc(hosts, func(h *host) bool { return !reflect.DeepEqual(h.with[st.Name][name], value) }) {
			continue
		}
		st.With[name] = value
		for _, h := range hosts {
			delete(h.with[st.Name], name)
		}
	}
	for _, h := range hosts {
		if len(h.with[st.Name]) == 0 {
			delete(h.with, st.Name)
		}
	}
}

// duration formats d without trailing zero units: 15m instead of 15m0s, and 2h instead of 2h0m0s.
func duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
