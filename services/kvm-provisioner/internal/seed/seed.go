// Package seed builds a VM's cloud-init disk, from which the guest reads its host name and settings at first boot.
package seed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const (
	cloudConfig = "#cloud-config\n"
	pkiDir      = "/etc/salt/pki/minion"
)

// Guest identifies the VM that a disk is built for. Instance is cloud-init's instance id.
type Guest struct {
	Name, Instance string
	Keys           Keys
}

// Build returns the content of a VM's cloud-init disk. The same arguments must give the same bytes in every version of
// muster, because an existing VM's disk is compared with the plan byte by byte.
func Build(g Guest, p spec.PresentParams) (image []byte, err error) {
	var given spec.CloudInit
	if p.CloudInit != nil {
		given = *p.CloudInit
	}
	if given.UserData == nil {
		given.UserData = map[string]any{} // NoCloud requires a user-data file, even an empty one
	}
	var d directory
	vendor := d.vendorData(g, p.Minion)
	if given.Datasource == "configdrive" {
		d.add("meta_data.json", "", map[string]any{"uuid": g.Instance, "name": g.Name, "hostname": g.Name})
		d.add("network_data.json", "", d.parse("network_data", given.NetworkData))
		d.add("user_data", cloudConfig, given.UserData)
		if vendor != nil {
			d.add("vendor_data.json", "", map[string]any{"cloud-init": vendor})
		}
		image = iso("config-2", []string{"openstack", "latest"}, d.files)
	} else {
		d.add("meta-data", "", map[string]any{"instance-id": g.Instance, "local-hostname": g.Name})
		d.add("network-config", "", given.NetworkConfig)
		d.add("user-data", cloudConfig, given.UserData)
		d.add("vendor-data", "", vendor)
		image = iso("cidata", nil, d.files)
	}
	copy(image[:hostKeyOffset], g.Keys.Minion.private)
	copy(image[hostKeyOffset:KeySpace], g.Keys.Host.private)
	return image, d.err
}

// vendorData returns the text of muster's own settings, or nil if there are none. They go in the vendor data, because
// cloud-init combines vendor data with any kind of user data, even a script.
func (d *directory) vendorData(g Guest, minion *spec.Minion) any {
	modules := map[string]any{}
	if minion != nil {
		modules["salt_minion"] = minionConfig(g, minion)
	}
	if key := g.Keys.Host; key != (HostKey{}) {
		modules["ssh_keys"] = map[string]any{"ed25519_private": key.private, "ed25519_public": key.public + "\n"}
	}
	if len(modules) == 0 {
		return nil
	}
	config := d.render(cloudConfig, modules)
	if minion == nil || minion.Install == nil {
		return config
	}
	return d.render("#cloud-config-archive\n", []map[string]string{
		{"type": "text/cloud-boothook", "filename": "muster-salt", "content": installHook(g, minion)},
		{"type": "text/cloud-config", "content": config},
	})
}

// minionConfig returns the settings for cloud-init's salt_minion module.
func minionConfig(g Guest, minion *spec.Minion) map[string]any {
	// Without rejected_retry, the minion would exit if the master still has the key of an earlier VM with this name.
	conf := map[string]any{"rejected_retry": true}
	if len(minion.Master) == 1 {
		conf["master"] = minion.Master[0]
	} else if len(minion.Master) > 1 {
		conf["master"] = minion.Master
	}
	settings, _ := minion.Config.(map[string]any)
	maps.Copy(conf, settings)
	conf["id"] = cmp.Or(minion.ID, g.Name)
	module := map[string]any{"conf": conf}
	if key := g.Keys.Minion; key != (Key{}) {
		// Without pki_dir, cloud-init writes the keys to a directory that Salt ignores, unless the minion has run before.
		module["pki_dir"], module["private_key"], module["public_key"] = pkiDir, key.private, key.public
	}
	return module
}

// directory collects a disk's files, and the errors from encoding them.
type directory struct {
	files []file
	err   error
}

func (d *directory) add(name, header string, content any) {
	if content != nil {
		d.files = append(d.files, file{name, d.render(header, content)})
	}
}

// render returns the text of a file. A map is written as JSON after the header. JSON is valid YAML, and quotes strings
// such as "no" and "0644" that YAML would read as other types.
//
// A string is written unchanged, except that a byte order mark is removed and CRLF becomes LF. Either of these could
// stop cloud-init from recognising the first line, or break a script.
func (d *directory) render(header string, content any) string {
	if text, ok := content.(string); ok {
		return strings.ReplaceAll(textfile.Decode(text), "\r\n", "\n")
	}
	data, err := json.MarshalIndent(content, "", "  ")
	d.err = errors.Join(d.err, err)
	return header + string(data) + "\n"
}

// parse converts JSON or YAML text to JSON, and returns other content unchanged. cloud-init ignores the whole config
// drive if one of its .json files is not valid JSON.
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
