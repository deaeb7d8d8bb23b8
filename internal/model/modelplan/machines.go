package modelplan

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// defaultAttempts is salt-formula-maas's default for maas:region:timeout:attempts. The formula's default timeouts need
// no constants here, because the maas.* actions have the same defaults.
const defaultAttempts = 10

// maasSettings are the settings of maas:region that apply to all machines.
type maasSettings struct {
	readyTimeout, deployTimeout time.Duration
	attempts                    int
	ignoreDeployed              bool
}

// publicPowerKeys are the power settings whose values may appear in a plan. Any other setting could be a secret, so the
// plan holds a {model: ...} reference instead of its value.
var publicPowerKeys = []string{"power_type", "power_address", "power_user", "power_driver", "power_id", "power_boot_type"}

// passwordInURL matches an address that may contain a password: one with user:password@, as a virsh power address can
// have, or one with a query string.
var passwordInURL = regexp.MustCompile(`:[^/].*@|://.*:.*@|\?`)

func (s *site) readMachines() {
	region := s.findRegion()
	if !region.exists() {
		return
	}
	s.maas = maasSettings{
		readyTimeout:   seconds(region.at("timeout", "ready"), maasspec.Wait.Timeout),
		deployTimeout:  seconds(region.at("timeout", "deployed"), maasspec.Deploy.Timeout),
		attempts:       region.at("timeout", "attempts").number(defaultAttempts),
		ignoreDeployed: region.at("ignore_deployed_machines").flag(false),
	}
	byKey := map[string]*host{}
	for _, machine := range region.at("machines").entries() {
		s.listedMachines = append(s.listedMachines, machine.name())
		name := s.machineName(machine.name(), region)
		if other := s.others[name]; other != nil && s.Site != "" {
			s.warnings.add("these MAAS machines are left out, because their nodes belong to "+other.siteOrDomain()+
				" ("+howToJoin+")", name)
			continue
		}
		h := s.addHost(name, machine)
		h.inMAAS = true
		byKey[machine.name()] = h
		h.with[stageEnlist] = s.readAndValidate(maasspec.Enlist.Action(), machine, func() params { return enlistParams(machine) })
		h.with[stageDeploy] = params{}
		for _, name := range []string{"distro_series", "hwe_kernel"} {
			h.with[stageDeploy].set(name, machine.at(name).text())
		}
		configure := s.readAndValidate(maasspec.Configure.Action(), machine, func() params { return configureParams(machine) })
		if len(configure) > 0 {
			h.with[stageConfigure] = configure
		}
	}
	for _, name := range region.at("ignore_machines").texts() {
		if h := cmp.Or(byKey[name], s.hosts[name]); h != nil {
			h.ignored = true
		} else if !slices.Contains(s.listedMachines, name) {
			s.warnings.add("maas:region:ignore_machines names machines that the model does not have", name)
		}
	}
}

// findRegion returns the maas:region parameter that is enabled and lists machines. In a highly available MAAS, several
// nodes have such a parameter, and they must all list the same machines.
func (s *site) findRegion() (found key) {
	for _, node := range s.nodes {
		region := s.key(node, "maas", "region")
		switch {
		case len(region.at("machines").entries()) == 0 || !region.at("enabled").flag(true):
		case !found.exists():
			found = region
		case !reflect.DeepEqual(found.at("machines").value, region.at("machines").value):
			region.at("machines").fail("differs from the machines of node %s, and a generated plan supports only one MAAS; "+
				"if these are two sites, %s", found.node, howToPick)
		}
	}
	return found
}

// machineName turns a machine's short name in MAAS into its node's full name, which is also its minion ID.
func (s *site) machineName(name string, region key) string {
	if strings.Contains(name, ".") {
		return name
	}
	full := strings.TrimSuffix(name+"."+cmp.Or(region.at("domain").text(), domainOf(region.node)), ".")
	if s.member(full) != nil || s.others[full] != nil {
		return full
	}
	// The nodes may use a different DNS domain from MAAS, so look for a node with the same short name.
	var candidates []string
	for _, n := range s.members {
		if shortName(n.name) == name {
			candidates = append(candidates, n.name)
		}
	}
	for _, n := range s.others {
		if shortName(n.name) == name && n.builder != nil && s.member(n.builder.name) != nil {
			candidates = append(candidates, n.name)
		}
	}
	if len(candidates) > 1 {
		region.at("machines", name).fail("this machine could be any of %s; set maas:region:domain",
			strings.Join(slices.Sorted(slices.Values(candidates)), ", "))
	}
	if len(candidates) > 0 {
		return candidates[0]
	}
	return full
}

func enlistParams(machine key) params {
	p, power := params{}, params{}
	if macs := machine.at("interface", "mac").or(machine.at("pxe_interface_mac")).required().texts(); macs != nil {
		p["pxe_interface_mac"] = macs
	}
	p.set("architecture", machine.at("architecture").text())
	for _, setting := range machine.at("power_parameters").entries() {
		text, isText := setting.value.(string)
		switch {
		case !setting.exists():
		case isText && slices.Contains(publicPowerKeys, setting.name()) && !passwordInURL.MatchString(text):
			power[setting.name()] = text
		default:
			power[setting.name()] = setting.reference()
		}
	}
	if len(power) > 0 {
		p["power_parameters"] = power
	}
	return p
}

func seconds(k key, fallback time.Duration) time.Duration {
	n := k.number(int(fallback.Seconds()))
	if n == 0 {
		k.fail("must be at least 1 second")
	}
	return time.Duration(n) * time.Second
}
