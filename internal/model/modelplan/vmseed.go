package modelplan

import (
	"slices"
	"strconv"
)

// minionInstall is the key, in a cluster or in a VM's entry, that says where Salt comes from. The formula ignores it.
const minionInstall = "minion_install"

// readSeed sets the parameters that configure ("seed") the new VM's Salt minion, pointing it at the hypervisor's Salt
// masters. The formula seeds a minion either through cloud-init or offline, by mounting the VM's disk. The plan uses
// cloud-init in both cases.
func (r vmReader) readSeed() {
	data, config := r.readCloudInit(), r.cluster.at("config")
	minion := params{}
	if masters := r.masters(); masters != nil {
		minion["master"] = masters
	}
	if data.holds("user_data", "salt_minion", "private_key") {
		minion["own_key"] = true
	}
	seed := r.inherited("seed")
	offline := seed.value == "qemu-nbd" || (seed.value != "cloud-init" && seed.flag(true))
	switch {
	case offline:
		r.with["minion"] = minion
		if config.exists() {
			minion["config"] = config.reference()
		}
		if seed.exists() {
			r.site.warnings.add("the plan does not mount a disk to seed a minion, so these VMs need cloud-init in their image",
				r.name)
		}
	case seed.value == "cloud-init":
		r.with["minion"] = minion
		if r.with["cloud_init"] == nil {
			r.with["cloud_init"] = params{"datasource": "configdrive"}
		}
	}
	if !offline && config.exists() {
		r.warnNotApplied("config")
	}
	r.readInstall(minion)
}

// readInstall sets minion.install, if the model asks for that. It is not derived from the model's own repositories: it goes
// into the cloud-init disk, so every VM that was made without it would then differ from the plan.
func (r vmReader) readInstall(minion params) {
	install := r.inherited(minionInstall)
	switch {
	case !install.exists():
	case r.with["minion"] == nil:
		r.warnNotApplied(minionInstall)
	default:
		from := params{}
		for _, entry := range install.entries() {
			// A version such as 3007 may be a number. One such as 3006.10 may not, because YAML reads it as 3006.1.
			if number, isWhole := entry.value.(int64); isWhole {
				entry.value = strconv.FormatInt(number, 10)
			}
			from.set(entry.name(), entry.text())
		}
		minion["install"] = from
	}
}

func (r vmReader) masters() (masters []string) {
	minion := r.pillar.at("salt", "minion")
	if !minion.at("masters").exists() {
		return minion.at("master", "host").texts()
	}
	for _, master := range minion.at("masters").items() {
		masters = append(masters, master.at("host").required().text())
	}
	return masters
}

// cloudInitLayers holds the cloud_init settings of a VM's cluster and of the VM itself. It is nil if cloud_init is
// disabled.
type cloudInitLayers []key

func (l cloudInitLayers) holds(path ...string) bool {
	return slices.ContainsFunc(l, func(k key) bool { return k.at(path...).exists() })
}

// readCloudInit sets the VM's user data and network data. It uses the configdrive datasource, as the formula does,
// because a site's existing images are known to read that format.
func (r vmReader) readCloudInit() cloudInitLayers {
	shared, own := r.cluster.at("cloud_init"), r.entry.at("cloud_init")
	if !own.at("enabled").or(shared.at("enabled")).flag(true) {
		return nil
	}
	disk := params{"datasource": "configdrive"}
	for _, part := range []string{"user_data", "network_data"} {
		if data := mergedReferences(shared.at(part), own.at(part)); data != nil {
			disk[part] = data
			r.with["cloud_init"] = disk
		}
	}
	for _, layer := range []key{shared, own} {
		r.warnUnknownKeys("cloud_init:", layer, "enabled", "user_data", "network_data")
	}
	return cloudInitLayers{shared, own}
}

// mergedReferences merges a VM's own value over its cluster's shared value. The result holds {model: ...} references
// instead of the values, because user data often contains secrets.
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
