// Package seed builds the disk from which cloud-init takes a VM's name and settings.
package seed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const cloudConfig = "#cloud-config\n"

// Guest is whom a disk is for.
type Guest struct {
	Name, Instance string
	Key            Key
}

// Build returns the disk of a VM. The same arguments give the same bytes, and must do so in every later version:
// that is how the disk of a VM that exists is compared with the plan.
func Build(g Guest, p spec.PresentParams) (image []byte, err error) {
	var given spec.CloudInit
	if p.CloudInit != nil {
		given = *p.CloudInit
	}
	if given.UserData == nil {
		given.UserData = map[string]any{} // NoCloud needs the file
	}
	var d directory
	if minion := minionConfig(g, p.Minion); given.Datasource == "configdrive" {
		d.add("meta_data.json", "", map[string]any{"uuid": g.Instance, "name": g.Name, "hostname": g.Name})
		d.add("network_data.json", "", d.parse("network_data", given.NetworkData))
		d.add("user_data", cloudConfig, given.UserData)
		if minion != nil {
			d.add("vendor_data.json", "", map[string]any{"cloud-init": d.render(cloudConfig, minion)})
		}
		image = iso("config-2", []string{"openstack", "latest"}, d.files)
	} else {
		d.add("meta-data", "", map[string]any{"instance-id": g.Instance, "local-hostname": g.Name})
		d.add("network-config", "", given.NetworkConfig)
		d.add("user-data", cloudConfig, given.UserData)
		d.add("vendor-data", cloudConfig, minion)
		image = iso("cidata", nil, d.files)
	}
	copy(image[:KeySpace], g.Key.private)
	return image, d.err
}

// minionConfig goes in the vendor data, which cloud-init lays under user data of any kind, even a script.
func minionConfig(g Guest, minion *spec.Minion) any {
	if minion == nil {
		return nil
	}
	conf := map[string]any{"rejected_retry": true} // or it would exit while the master holds an earlier VM's key
	if len(minion.Master) == 1 {
		conf["master"] = minion.Master[0]
	} else if len(minion.Master) > 1 {
		conf["master"] = minion.Master
	}
	settings, _ := minion.Config.(map[string]any)
	maps.Copy(conf, settings)
	conf["id"] = cmp.Or(minion.ID, g.Name)
	module := map[string]any{"conf": conf}
	if g.Key != (Key{}) {
		// Left to itself, cloud-init puts the keys where Salt does not look, unless the minion has run before.
		module["pki_dir"], module["private_key"], module["public_key"] = "/etc/salt/pki/minion", g.Key.private, g.Key.public
	}
	return map[string]any{"salt_minion": module}
}

// directory gathers a disk's files, and the faults in them.
type directory struct {
	files []file
	err   error
}

func (d *directory) add(name, header string, content any) {
	if content != nil {
		d.files = append(d.files, file{name, d.render(header, content)})
	}
}

// render writes a map as JSON, which is YAML in which no string, such as "no" or "0644", can be taken for anything else.
// Text loses only what an editor on Windows adds, which would hide its first line from cloud-init or break a script.
func (d *directory) render(header string, content any) string {
	if text, ok := content.(string); ok {
		return strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	}
	data, err := json.MarshalIndent(content, "", "  ")
	d.err = errors.Join(d.err, err)
	return header + string(data) + "\n"
}

// parse reads text as JSON or YAML, since cloud-init drops a whole config drive if one file on it is not JSON.
func (d *directory) parse(key string, content any) any {
	if _, isText := content.(string); !isText {
		return content
	}
	text := []byte(d.render("", content))
	if json.Valid(text) {
		return json.RawMessage(text)
	}
	var value any
	err := yaml.Unmarshal(text, &value)
	if err == nil {
		text, err = json.Marshal(value)
	}
	if err != nil {
		d.err = errors.Join(d.err, fmt.Errorf("%s is neither JSON nor YAML: %w", key, err))
		return nil
	}
	return json.RawMessage(text)
}
