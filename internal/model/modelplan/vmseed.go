package modelplan

import "slices"

// readSeed has cloud-init point the VM's minion at its hypervisor's masters, whichever way the formula would seed it.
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
		if r.with["minion"] = minion; config.exists() {
			minion["config"] = config.reference()
		}
		if seed.exists() {
			r.site.warnings.add("the plan mounts no image to seed a minion, so cloud-init must be in the image of", r.name)
		}
	case seed.value == "cloud-init":
		if r.with["minion"] = minion; r.with["cloud_init"] == nil {
			r.with["cloud_init"] = params{"datasource": "configdrive"}
		}
	}
	if !offline && config.exists() {
		r.warn("config")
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

// layers are the cloud_init of a cluster and of its node, if they are in force.
type layers []key

func (l layers) holds(path ...string) bool {
	return slices.ContainsFunc(l, func(k key) bool { return k.at(path...).exists() })
}

// readCloudInit keeps the formula's layout of the disk, which is the one that a site's images are known to read.
func (r vmReader) readCloudInit() layers {
	shared, own := r.cluster.at("cloud_init"), r.entry.at("cloud_init")
	if !own.at("enabled").or(shared.at("enabled")).flag(true) {
		return nil
	}
	disk := params{"datasource": "configdrive"}
	for _, part := range []string{"user_data", "network_data"} {
		if data := mergedReferences(shared.at(part), own.at(part)); data != nil {
			disk[part], r.with["cloud_init"] = data, disk
		}
	}
	for _, layer := range []key{shared, own} {
		r.warnOfOthers("cloud_init:", layer, "enabled", "user_data", "network_data")
	}
	return layers{shared, own}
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
